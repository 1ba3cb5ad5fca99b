"""Training of a shape space, and its validation against baseline methods."""

import warnings
from collections.abc import Callable
from typing import NotRequired, TypedDict

import numpy as np
from sklearn.decomposition import PCA, KernelPCA
from sklearn.neighbors import KNeighborsClassifier

from platewise import InputError, SettingError, require_extra
from platewise.models import Inputs, Trained, choose_device

from .._shared.morphometry import PUBLISHED_DIVISORS
from .cells import read_shapes
from .latent import LatentSpace
from .settings import LatentSettings

MIN_TRAINING_CELLS = 50
MAX_COMPARED_CELLS = 3000
"""The maximum number of cells for fitting kernel PCA and UMAP, and for validating any method."""
NEIGHBOR_COUNT = 15

type Transform = Callable[[np.ndarray], np.ndarray]


class MethodMetrics(TypedDict):
    """The validation results of one method on held-out cells."""

    error: float
    mean: np.ndarray
    sd: np.ndarray
    neighbour_accuracy: NotRequired[float]


def train_latent(settings: LatentSettings, inputs: Inputs) -> Trained:
    """Train the adversarial autoencoder. With ``start_from``, reuse that model's columns and scaling."""
    choose_device(settings.device)
    if "umap" in settings.compare:
        require_extra("umap", "umap", "The comparison with UMAP")
    from .network import fit_autoencoder

    base_model = settings.starting_model()
    if base_model and settings.columns:
        raise SettingError(
            f"columns cannot be set with start_from={settings.start_from}, because fine-tuning uses the "
            "columns of that model. Omit columns."
        )
    columns = base_model.trained.preprocessing["columns"] if base_model else settings.columns
    cells = read_shapes(inputs, columns, settings.compartment, patterns=not base_model)
    if cells.columns and not base_model:
        cells = cells.drop_constant_columns()
    cells = cells.select_usable_cells()
    labels = cells.get_labels(settings.label).to_numpy() if settings.label else None
    is_held_out, holdout_unit = cells.select_held_out_cells(settings.holdout, settings.holdout_wells)
    is_training = ~is_held_out
    if is_training.sum() < MIN_TRAINING_CELLS or cells.values.shape[1] < 2:
        raise InputError(
            f"The training data has {is_training.sum()} cells and {cells.values.shape[1]} non-constant "
            f"columns. Provide at least {MIN_TRAINING_CELLS} cells and 2 columns."
        )

    if base_model:
        arrays = dict(base_model.trained.arrays)
    else:
        arrays = _fit_scaling(cells.values[is_training], is_published=not columns)
    scaled = (cells.values - arrays["offset"]) / arrays["divisor"]
    # Clip outliers, which would dominate the squared error and the bounds.
    low, high = np.quantile(scaled[is_training], [0.001, 0.999], axis=0)
    training = scaled[is_training].clip(low - 0.5, high + 0.5)
    lower, upper = arrays["bounds"]
    arrays["bounds"] = np.array([np.minimum(lower, training.min(0)), np.maximum(upper, training.max(0))])
    settings = settings.model_copy(update={"columns": cells.columns})
    arrays |= fit_autoencoder(training, settings, "aae", inputs.workspace)
    space = LatentSpace(Trained(arrays=arrays))

    validation: dict[str, object] = {
        "training_cells": len(training),
        "held_out_cells": int(is_held_out.sum()),
        "held_out": holdout_unit,
    }
    summary = f"A 2-D space of {scaled.shape[1]} columns from {len(training):,} cells"
    if is_held_out.any():
        rng = np.random.default_rng(0)
        train_rows = rng.permutation(np.flatnonzero(is_training))[: 10 * MAX_COMPARED_CELLS]
        test_rows = rng.permutation(np.flatnonzero(is_held_out))[:MAX_COMPARED_CELLS]
        transforms: dict[str, tuple[Transform, Transform]] = {"aae": (space.encode, space.decode)}
        transforms |= {
            name: _fit_baseline(name, rng.permutation(training), settings) for name in settings.compare
        }
        methods = {
            name: _compute_metrics(encode, decode, scaled, labels, train_rows, test_rows)
            for name, (encode, decode) in transforms.items()
        }
        is_valid = space.compute_bound_violation(space.encode(scaled[test_rows])) <= 0
        validation |= {"methods": methods, "valid_share": is_valid.mean()}
        errors = ", ".join(f"{name.upper()} {metrics['error']:.4f}" for name, metrics in methods.items())
        summary += f". Reconstruction error on held-out {holdout_unit}: {errors}."
    else:
        summary += ", with none held out."
    return Trained(
        arrays=arrays, preprocessing={"columns": cells.columns}, validation=validation, summary=summary
    )


def _fit_scaling(values: np.ndarray, *, is_published: bool) -> dict[str, np.ndarray]:
    """Scale the 13 measures by the paper's divisors, so that errors are comparable, and others by range."""
    if is_published:
        low, high = np.zeros_like(PUBLISHED_DIVISORS), PUBLISHED_DIVISORS
    else:
        low, high = np.quantile(values, [0.001, 0.999], axis=0)
    bounds = np.zeros((2, len(high)))  # the caller extends them to the training cells
    return {"offset": low, "divisor": np.where(high > low, high - low, 1), "bounds": bounds}


def _fit_baseline(name: str, scaled: np.ndarray, settings: LatentSettings) -> tuple[Transform, Transform]:
    """Fit the method `name` to shuffled cells, and return its transform and inverse transform."""
    if name in ("ae", "vae"):
        from .network import fit_autoencoder

        settings = settings.model_copy(update={"start_from": None})
        space = LatentSpace(
            Trained(arrays=fit_autoencoder(scaled, settings, "ae" if name == "ae" else "vae"))
        )
        return space.encode, space.decode
    if name == "pca":
        estimator = PCA(2, random_state=0).fit(scaled)
    elif name == "kernel-pca":
        gamma = 0.1 / scaled.var(axis=0).sum()
        estimator = KernelPCA(
            2, kernel="rbf", gamma=gamma, fit_inverse_transform=True, alpha=1e-4, random_state=0
        )
        estimator.fit(scaled[:MAX_COMPARED_CELLS])
    else:
        from umap import UMAP  # type: ignore[attr-defined]

        # Users cannot act on the deprecation warnings that umap-learn raises internally.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            estimator = UMAP(random_state=settings.seed, n_jobs=1)  # type: ignore[no-untyped-call]
            estimator.fit(scaled[:MAX_COMPARED_CELLS])  # type: ignore[no-untyped-call]
    return estimator.transform, estimator.inverse_transform


def _compute_metrics(
    encode: Transform,
    decode: Transform,
    scaled: np.ndarray,
    labels: np.ndarray | None,
    train_rows: np.ndarray,
    test_rows: np.ndarray,
) -> MethodMetrics:
    latent = encode(scaled[test_rows])
    metrics: MethodMetrics = {
        "error": abs(decode(latent) - scaled[test_rows]).mean(),
        "mean": latent.mean(0),
        "sd": latent.std(0),
    }
    if labels is not None:
        has_label = np.not_equal(labels, np.array(None))
        train_rows, is_scored = train_rows[has_label[train_rows]], has_label[test_rows]
        if len(train_rows) >= NEIGHBOR_COUNT and is_scored.any():
            knn = KNeighborsClassifier(NEIGHBOR_COUNT).fit(encode(scaled[train_rows]), labels[train_rows])
            metrics["neighbour_accuracy"] = knn.score(latent[is_scored], labels[test_rows][is_scored])
    return metrics
