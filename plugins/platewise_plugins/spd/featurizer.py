"""The featurizer ``covariance``, and the check that decides whether it runs on a GPU."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import override

import numpy as np

from platewise import Featurizer, Fit, Frame, Layout, Objects, SettingError
from platewise.models import select_cell_compartments

from .backends import gpu_count, running_on, targets
from .covariances import object_covariances
from .geometry import to_vectors
from .kernels import MAX_SIZE
from .matrices import logm

log = logging.getLogger(__name__)

QUANTITIES = ("Intensity", "Gradient", "Laplacian")


class Covariance(Featurizer):
    """The covariance of each object's intensities and derivatives, as a log-Euclidean vector."""

    name = "covariance"
    uses_gpu = True

    channels: tuple[str, ...] | None = None
    """The channels to measure. By default, all stains."""
    compartments: tuple[str, ...] | None = None
    """The compartments to measure. By default, Cells, or all compartments if none has that name."""
    derivatives: bool = True
    """Whether to add each channel's gradient magnitude and Laplacian as features."""

    @override
    def verify(self, layout: Layout) -> None:
        feature_count = len(self._list_features(layout))
        if not 1 <= feature_count <= MAX_SIZE:
            raise SettingError(
                f"covariance supports 1 to {MAX_SIZE} features, but the selected channels yield "
                f"{feature_count}. Select channels with --set covariance.channels=A,B, or set "
                "covariance.derivatives=false."
            )

    @override
    def columns(self, layout: Layout) -> Mapping[str, Sequence[str]]:
        pairs = combinations_with_replacement(self._list_features(layout), 2)
        names = [f"Covariance_{first}{second}_{a}_{b}" for (a, first), (b, second) in pairs]
        return dict.fromkeys(select_cell_compartments(layout, self.compartments), names)

    @override
    def measure(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        images = [frame.images[name] for name in frame.layout.select_channels(self.channels)]
        ridge = frame.camera_max**-2.0 / 12  # the variance of quantization to camera counts
        with running_on(select_verified_target()):
            return {
                name: _compute_descriptors(images, frame.objects(name), ridge, self.derivatives)
                for name in select_cell_compartments(frame.layout, self.compartments)
            }

    @override
    def aggregate(self, values: np.ndarray) -> np.ndarray:
        # The mean of the vectors is the vector of the log-Euclidean mean of the covariances.
        valid_rows = values[~np.isnan(values).any(axis=1)]
        if not len(valid_rows):
            return np.full(values.shape[1], np.nan)
        mean: np.ndarray = valid_rows.mean(axis=0, dtype=np.float64)
        return mean

    def _list_features(self, layout: Layout) -> list[tuple[str, str]]:
        quantities = QUANTITIES if self.derivatives else QUANTITIES[:1]
        return [(name, quantity) for name in layout.select_channels(self.channels) for quantity in quantities]


@cache
def select_verified_target() -> str:
    """Return the target for `running_on`, after checking any GPU against the CPU.

    The check runs once per process, on a small random field. If the kernels cannot start on the GPU, or its
    results differ from the CPU's by more than 1e-9, the cause is logged as a warning.

    Returns
    -------
    str
        ``"cuda"`` if there is a GPU and it passes the check, and otherwise the fastest CPU target.
    """
    if not gpu_count():
        return targets()[0]
    images = list(np.random.default_rng(0).random((5, 96, 100), np.float32))
    objects = Objects(np.arange(80).reshape(8, 10).repeat(12, axis=0).repeat(10, axis=1))
    expected = _compute_descriptors(images, objects, 1e-9, True)
    try:
        with running_on("cuda"):
            if np.allclose(_compute_descriptors(images, objects, 1e-9, True), expected, rtol=0, atol=1e-9):
                return "cuda"
        cause = "its results differ from the CPU's"
    except RuntimeError as error:
        cause = str(error)
    log.warning("The SPD kernels run on the CPU, because the GPU failed its check: %s.", cause)
    return targets()[0]


def _compute_descriptors(
    images: Sequence[np.ndarray], objects: Objects, ridge: float, derivatives: bool
) -> np.ndarray:
    """Return each object's vector. `ridge` keeps a saturated channel or a tiny object positive definite."""
    covariances = object_covariances(images, objects, derivatives=derivatives)
    vectors: np.ndarray = to_vectors(logm(covariances + ridge * np.eye(covariances.shape[-1]), floor=ridge))
    return vectors
