"""Store a model of each kind from this release, for test_stored_models.py to load in every later one.

    python tests/stored/make_model_archive.py

The archive has a directory for each kind, simulated inputs, and the models' outputs in ``expected.npz``.
"""

import importlib.metadata
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import tifffile

import platewise
from platewise.models import load_model
from platewise.models.storage import save_model
from platewise.plates import PlateWriter
from platewise.testing import simulate_field
from platewise_plugins.morphogenie.genie import TrainedNetworks
from platewise_plugins.virtual_stain import VirtualStains

CROP_SETTINGS = {"steps": 10, "batch_size": 8, "channels": "DNA"}
TRAININGS = {
    "stage-score": ("sites.csv", {"label": "Stage", "folds": 2}),
    "trajectory": ("sites.csv", {"root": "Stage=0", "columns": "Cells_*", "neighbors": 8}),
    "shape-latent": ("sites.csv", {"columns": "Cells_*", "steps": 20}),
    "shape-classifier": ("sites.csv", {"columns": "Cells_*", "label": "Stage"}),
    "morphogenie": ("plate.zarr", {**CROP_SETTINGS, "gan_steps": 3, "gan_batch_size": 4}),
    "autoencoder": ("plate.zarr", {**CROP_SETTINGS, "landmarks": 20}),
    "spd-dictionary": ("plate.zarr", {**CROP_SETTINGS, "size": "tiny", "atoms": 4}),
    "virtual-stain": ("plate.zarr", {"size": "tiny", "steps": 2, "batch_size": 2, "crop": 16}),
    "unet": ("annotated", {"steps": 2, "batch_size": 2, "start_from": "unet"}),
}
PATTERN_LENGTH = 101


def compute_outputs(directory, kind, output_directory):
    """Apply the model `directory / kind` to the archive's inputs."""
    model, field = directory / kind, np.load(directory / "field.npz")
    if TRAININGS[kind][0] == "sites.csv":
        table = pl.read_parquet(platewise.apply(model, directory / "sites.csv", out=output_directory))
        return table.select(pl.selectors.float()).to_numpy()
    if kind == "unet":
        return platewise.segment({"DNA": field["DNA"]}, segmenter=kind, settings={"unet.model": model})[
            "Nuclei"
        ]
    if kind == "virtual-stain":
        layout = platewise.Layout(("Brightfield",), transmitted=("Brightfield",), pixel_size=1.0)
        frame = platewise.Frame(layout, {"Brightfield": field["DNA"][:32, :32] / np.float32(65535)})
        return VirtualStains(model=model).correct(frame, platewise.Fit())["VirtualDNA"]
    settings = {"featurizers": (), "encoders": kind, f"{kind}.model": model, f"{kind}.zoom": 1}
    labels = {name: field[name] for name in ("Nuclei", "Cells")}
    cells = platewise.measure({"DNA": field["DNA"]}, labels, settings=settings)
    embeddings = cells.select("^Cells_.*$").to_numpy()
    if kind == "morphogenie":
        saved = load_model(model)
        return np.append(
            embeddings,
            TrainedNetworks.from_arrays(saved.model, 1, saved.trained.arrays, "cpu").generate_images(
                embeddings[:1]
            ),
        )
    return embeddings


def write_inputs(directory):
    wells = [f"A{column:02}" for column in range(1, 13)]
    rng = np.random.default_rng(0)
    rows = [
        ("P", well, site, index // 4, *rng.normal([index / 4, 0, -index / 4], 0.15).round(3))
        for index, well in enumerate(wells)
        for site in range(1, 6)
    ]
    names = [f"Metadata_{key}" for key in ("Plate", "Well", "Site", "Stage")]
    pl.DataFrame(rows, [*names, "Cells_F0", "Cells_F1", "Cells_F2"], orient="row").write_csv(
        directory / "sites.csv"
    )
    writer = PlateWriter(directory / "plate.zarr", ["Brightfield", "DNA"], pixel_size=1.0)
    writer.write_plate(wells[:5])
    (directory / "annotated").mkdir()
    for seed, well in enumerate(wells[:5]):
        images, labels = simulate_field(seed=seed, size=128, cells=12)
        writer.write_frame(well, 1, 0, [20_000 - images["AGP"] // 4, images["DNA"]])
        writer.write_image(well, 1, (128, 128))
        writer.write_well(well, [1])
        tifffile.imwrite(directory / f"annotated/{well}.tif", images["DNA"])
        tifffile.imwrite(directory / f"annotated/{well}_masks.tif", labels["Nuclei"])
    np.savez(directory / "field.npz", DNA=images["DNA"], Nuclei=labels["Nuclei"], Cells=labels["Cells"])


def make_compressible(array):
    """Replace a large weight tensor with a repeating pattern of its own values."""
    return np.resize(array.ravel()[:PATTERN_LENGTH], array.shape) if array.size > 1000 else array


def main():
    archive = Path(__file__).resolve().parent / f"models/{importlib.metadata.version('platewise')}.tar.xz"
    with tempfile.TemporaryDirectory() as temporary:
        directory, expected = Path(temporary), {}
        write_inputs(directory)
        for kind, (source, settings) in TRAININGS.items():
            saved = platewise.train(kind, directory / source, out=directory / kind, settings=settings)
            arrays = {name: make_compressible(array) for name, array in saved.trained.arrays.items()}
            if kind == "unet":  # a pattern would give no objects, and float16 values compress well enough
                arrays = {n: a.astype(np.float16).astype(a.dtype) for n, a in saved.trained.arrays.items()}
            save_model(directory / kind, saved.model, replace(saved.trained, arrays=arrays))
            expected[kind] = compute_outputs(directory, kind, directory / f"{kind}-output")
        np.savez(directory / "expected.npz", **expected)
        with tarfile.open(archive, "x:xz", format=tarfile.GNU_FORMAT) as tar:
            for name in (*TRAININGS, "sites.csv", "field.npz", "expected.npz"):
                tar.add(directory / name, name)


if __name__ == "__main__":
    main()
