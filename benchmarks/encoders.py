"""Compare classical, covariance and learned profiles of BBBC013 by control separation and by speed.

    python benchmarks/encoders.py [separation speed images maps transfer] --results RESULTS
                                  --morphogenie MODEL [--autoencoder MODEL] [--zoom FACTOR]

RESULTS is the --out of a default run of the plate with its plate map. docs/encoders.md has the commands that
train the models. Everything is fitted on the controls of rows A to D, and tested on those of rows E to H.
"""

import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import polars as pl
import torch
from common import print_table, select_parts
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import trustworthiness
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

import platewise
from platewise.execution.cluster import ClusterSettings, connect_cluster
from platewise.models import CellApplySettings, Inputs, find_frames, load_backbone, load_model, umap_of
from platewise_plugins.morphogenie.fidelity import (
    build_backbone_distance,
    build_feature_distance,
    compute_fidelity,
)
from platewise_plugins.morphogenie.genie import TrainedNetworks
from platewise_plugins.morphogenie.interpretation import compute_heat_map
from platewise_plugins.morphogenie.ranking import rank_latents

WELL, CONTROL = "Metadata_Well", "Metadata_Control"
IS_TEST = pl.col(WELL).str.contains("^[E-H]")
DINO_SETTINGS = {"pretrained.size": 56, "pretrained.precision": "bfloat16"}


def get_model_settings(models: Namespace) -> dict:
    return {"morphogenie.model": models.morphogenie, "autoencoder.model": models.autoencoder, **DINO_SETTINGS}


def get_control_wells(results: platewise.PlateResults) -> pl.DataFrame:
    return results.wells().filter(pl.col(CONTROL).is_not_null())


def read_control_cells(results: platewise.PlateResults) -> pl.DataFrame:
    wells = get_control_wells(results)
    cells = pl.concat(results.cells(well) for well in wells[WELL]).filter("Metadata_QC_Used")
    return cells.join(wells[WELL, CONTROL], WELL, maintain_order="left")


def get_row_masks(table: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the positive controls and of the test rows."""
    return (table[CONTROL] == "positive").to_numpy(), table.select(IS_TEST).to_series().to_numpy()


def score_profile(cells: pl.DataFrame, wells: pl.DataFrame, names: list[str]) -> list[float]:
    """Return the cell AUC of a tree and of logistic regression, and the well Z' along the control axis."""
    is_positive, is_test = get_row_masks(cells)
    scaler = StandardScaler().fit(cells.select(names).to_numpy()[~is_test])
    values = np.nan_to_num(scaler.transform(cells.select(names).to_numpy())).clip(-10, 10)
    tree = rank_latents(values, is_positive.astype(int), cells[WELL].to_numpy(), is_test)
    linear = LogisticRegression(C=0.1, max_iter=300).fit(values[~is_test], is_positive[~is_test])
    linear_auc = roc_auc_score(is_positive[is_test], linear.decision_function(values[is_test]))

    is_positive, is_test = get_row_masks(wells)
    values = np.nan_to_num(scaler.transform(wells.select(names).to_numpy()))
    projections = values @ (
        values[is_positive & ~is_test].mean(axis=0) - values[~is_positive & ~is_test].mean(axis=0)
    )
    high, low = projections[is_positive & is_test], projections[~is_positive & is_test]
    return [
        tree.auc,
        linear_auc,
        float(1 - 3 * (high.std(ddof=1) + low.std(ddof=1)) / abs(high.mean() - low.mean())),
    ]


def benchmark_separation(results: platewise.PlateResults, models: Namespace) -> None:
    """Print how well each profile separates the positive from the negative controls."""
    settings = {"featurizers": "covariance,hierarchy", "encoders": "morphogenie,autoencoder,pretrained"}
    with tempfile.TemporaryDirectory() as out:
        options = {"platemap": Path(out, "map.csv"), "wells": list(get_control_wells(results)[WELL])}
        get_control_wells(results)[WELL, CONTROL].write_csv(options["platemap"])
        platewise.run(
            results.plate.location,
            out=out,
            settings=settings | get_model_settings(models),
            workers=1,
            **options,
        )
        (learned,) = platewise.find_results(out)
        tables = {
            source: (read_control_cells(source), get_control_wells(source)) for source in (results, learned)
        }
    rows = []
    for name in ("Classical", "Covariance", "Hierarchy", "MorphoGenie", "Autoencoder", "Pretrained"):
        cells, wells = tables[results if name == "Classical" else learned]
        features = [
            c
            for c in platewise.select_feature_columns(wells.columns)
            if name == "Classical" or f"_{name}_" in c
        ]
        rows.append([name, len(features), *score_profile(cells, wells, features)])
    title = f"{len(cells.filter(~IS_TEST)):,} cells to fit, {len(cells.filter(IS_TEST)):,} to test"
    print_table(["Profile", "Features", "Tree AUC", "Logistic AUC", "Z' of wells"], rows, title=title)


def benchmark_speed(results: platewise.PlateResults, models: Namespace) -> None:
    """Print the throughput of each step, from the second of two runs on one worker."""
    torch.set_num_threads(1)
    wells, rows = list(get_control_wells(results)[WELL]), []

    def measure_cell_rates(settings: dict, wells: list[str]) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as output_directory:
            settings = settings | get_model_settings(models)
            for overwrite in (False, True):
                summary = platewise.run(
                    results.plate.location,
                    out=output_directory,
                    settings=settings,
                    wells=wells,
                    overwrite=overwrite,
                    **cluster_options,
                )
            (record,), (plate_results,) = summary.plates.values(), platewise.find_results(output_directory)
            count = sum(len(plate_results.cells(well)) for well in wells)
        return {step: count / seconds for step, seconds in record["step_seconds"].items()}

    with connect_cluster(ClusterSettings(workers=1), uses_gpu=False, max_task_count=1) as client:
        cluster_options = {"scheduler": client.scheduler.address}
        steps = {"featurizers": "defaults,covariance,hierarchy", "encoders": "morphogenie,autoencoder"}
        rates = measure_cell_rates(steps, wells[:12])
        rates |= {
            k: v
            for k, v in measure_cell_rates({"featurizers": (), "encoders": "pretrained"}, wells[:1]).items()
            if "pretrained" in k
        }
    defaults = platewise.load_recipe().choices.featurizers
    rows.append(["Classical", 1 / sum(1 / rates[f"featurizer.{name}"] for name in defaults), None, None])
    rows += [[name.title(), rates[f"featurizer.{name}"], None, None] for name in ("covariance", "hierarchy")]
    for step in platewise.load_recipe(
        None, get_model_settings(models) | {"encoders": "morphogenie,autoencoder,pretrained"}
    ).steps("encoder"):
        network_rate, step_rate = measure_network_rate(step), rates[f"encoder.{step.name}"]
        rows.append([step.name.title(), step_rate, network_rate, f"{step_rate / network_rate:.0%}"])
    print_table(["Profile", "Cells per second in run", "Network alone", "Ratio"], rows)


def measure_network_rate(step: platewise.Encoder) -> float:
    """Return the cells per second of the network alone, at its best batch size."""
    rates = []
    for count in (8, 32) if step.name == "pretrained" else (32, 64, 128, 256, 512):
        images = torch.rand(count, 2, *[step.size if step.name == "pretrained" else 32] * 2)
        seconds = []
        with torch.inference_mode(), torch.autocast("cpu", enabled=step.precision == "bfloat16"):
            for _ in range(5):
                start_time = time.perf_counter()
                if step.name == "pretrained":
                    load_backbone(step.model, "cpu").compute_features(images.flatten(0, 1))
                else:
                    step.network(images, images[:, :1])
                seconds.append(time.perf_counter() - start_time)
        rates.append(count / np.median(seconds[1:]))
    return max(rates)


def crop_control_cells(results: platewise.PlateResults, model: str) -> tuple[TrainedNetworks, np.ndarray]:
    saved = load_model(model)
    sources = find_frames(Inputs((results.folder,), platewise.load_recipe()), segmented=True)
    trained, crop_settings, crops, wells = saved.trained, CellApplySettings(), [], get_control_wells(results)
    for source in (source for source in sources if source.site.well in wells[WELL]):
        frame = source.read()
        batches = crop_settings.cut(trained, frame, crop_settings.choose_levels(trained, []))
        site_crops = np.vstack([batch for batch, _ in batches])
        crops.append(site_crops[np.isin(frame.objects("Cells").ids, source.used_cells(frame))])
    return TrainedNetworks.from_arrays(saved.model, 2, trained.arrays, "auto"), (
        np.vstack(crops) * 255
    ).round() / 255


def benchmark_images(results: platewise.PlateResults, models: Namespace) -> None:
    """Compare decoder and GAN images with held-out cells, and print the top latent's effect on GFP."""
    (networks, crops), cells = crop_control_cells(results, models.morphogenie), read_control_cells(results)
    is_positive, is_test = get_row_masks(cells)
    latents = networks.encode(crops)
    ranking = rank_latents(latents, is_positive.astype(int), cells[WELL].to_numpy(), is_test)
    top_latent = int(ranking.importances.argmax())
    importance = ranking.importances[top_latent]
    print(f"AUC {ranking.auc:.3f} on {ranking.test_description}; latent {top_latent}: {importance:.0%}")

    @np.errstate(invalid="ignore", divide="ignore")
    def compute_nuclear_ratio(cells: np.ndarray) -> float:
        """Return the median ratio of nuclear to cytoplasmic GFP."""
        dna, gfp = np.square(cells).transpose(1, 0, 2, 3)
        nucleus = dna > 0.4 * dna.max((1, 2), keepdims=True)
        cytoplasm = ~nucleus & (cells.max(axis=1) > 0.08)
        return float(np.nanmedian(gfp.mean((1, 2), where=nucleus) / gfp.mean((1, 2), where=cytoplasm)))

    sample = np.random.default_rng(0).permutation(np.flatnonzero(is_test))
    traversals = np.array(
        [networks.traverse_latents(latent, np.arange(-2, 3))[top_latent] for latent in latents[sample[:50]]]
    )
    real = [
        compute_nuclear_ratio(crops[is_test & (cells[CONTROL] == kind).to_numpy()])
        for kind in ("negative", "positive")
    ]
    header = [*(f"{offset:+}" for offset in range(-2, 3)), "Real negative", "Real positive"]
    print_table(
        header,
        [[*map(compute_nuclear_ratio, traversals.swapaxes(0, 1)), *real]],
        title="Ratio of nuclear to cytoplasmic GFP",
    )

    first, second = (crops[sample[n : n + 256]] for n in (0, 256))
    measure_feature_distance = build_feature_distance(first)
    measure_backbone_distance = build_backbone_distance(first, load_backbone())
    backbone_metrics = compute_fidelity(networks, first, measure_backbone_distance)
    rows = [
        [name, *metrics.values(), backbone_metrics[name]["frechet"]]
        for name, metrics in compute_fidelity(networks, first, measure_feature_distance).items()
    ]
    rows.append(
        ["other real cells", None, None, measure_feature_distance(second), measure_backbone_distance(second)]
    )
    print_table(["Images", "MSE", "SSIM", "Frechet, 35 features", "Frechet, DINOv2"], rows)


def benchmark_maps(results: platewise.PlateResults, models: Namespace) -> None:
    """Compare `umap_of` with umap-learn, and heat maps of few cells with one of 50 other cells."""
    from umap import UMAP

    networks, crops = crop_control_cells(results, models.morphogenie)
    latents = networks.encode(np.random.default_rng(0).permutation(crops)[:3000])
    methods = umap_of, UMAP(init="pca", random_state=0, n_jobs=1).fit_transform
    rows = [
        [name, *(trustworthiness(values, method(values), n_neighbors=15) for method in methods)]
        for name, values in (
            ("Latents of 3,000 cells", latents),
            ("scikit-learn's digits", load_digits().data),
        )
    ]
    print_table(["Trustworthiness", "platewise", "umap-learn"], rows)
    reference = compute_heat_map(networks, latents[-50:]).ravel()
    rows = [
        [count, np.corrcoef(compute_heat_map(networks, latents[:count]).ravel(), reference)[0, 1]]
        for count in (12, 50)
    ]
    print_table(["Traversed cells", "Correlation with the heat map of 50 others"], rows)


def benchmark_transfer(results: platewise.PlateResults, models: Namespace) -> None:
    """Print how well a model's latents predict nuclear measurements on a plate it was not trained on."""
    model, settings = models.morphogenie, {"zoom": models.zoom}
    with tempfile.TemporaryDirectory() as out:
        latent_table = pl.read_parquet(platewise.apply(model, results.folder, out=out, settings=settings))
    keys = [WELL, "Metadata_Site", "Metadata_ObjectNumber"]
    cells = read_control_cells(results).join(latent_table.select(*keys, "^.*_MorphoGenie_.*$"), keys)
    latents = cells.select("^.*_MorphoGenie_.*$").to_numpy()
    is_positive, is_test = get_row_masks(cells)
    row = {}
    for name in (
        "AreaShape_Area",
        "AreaShape_Eccentricity",
        "Intensity_MeanIntensity_DNA",
        "Intensity_StdIntensity_DNA",
    ):
        truth = cells[f"Nuclei_{name}"].to_numpy()
        regressor = HistGradientBoostingRegressor(random_state=0).fit(latents[~is_test], truth[~is_test])
        row[name] = r2_score(truth[is_test], regressor.predict(latents[is_test]))
    row["Control AUC"] = rank_latents(latents, is_positive.astype(int), cells[WELL].to_numpy(), is_test).auc
    print_table(list(row), [list(row.values())], title="R squared on the test wells")


if __name__ == "__main__":
    required = {"required": True}
    parts, options = select_parts(
        benchmark_separation,
        benchmark_speed,
        benchmark_images,
        benchmark_maps,
        benchmark_transfer,
        results=required,
        morphogenie=required,
        autoencoder={},
        zoom={},
    )
    for part in parts:
        part(platewise.find_results(options.results)[0], options)
