"""Fixtures for the manual's pages and for the small simulated inputs that its examples use."""

import json
import re
import shlex
import shutil
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tifffile

import platewise
from platewise.execution.pool import InlinePool, Pool
from platewise.plates import PlateWriter, get_well_position, open_plate
from platewise.testing import (
    CHANNELS,
    DMSO,
    build_demo_layout,
    simulate_field,
    simulate_plate,
    simulate_timelapse,
)

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FAST_TRAINING_SETTINGS = {
    "autoencoder": {"steps": 2, "batch_size": 4, "channels": "DNA", "landmarks": 40},
    "morphogenie": {"steps": 2, "gan_steps": 1, "batch_size": 4, "channels": "DNA"},
    "shape-latent": {"steps": 5},
    "spd-dictionary": {"steps": 2, "batch_size": 4, "size": "tiny", "atoms": 4, "channels": "AGP"},
    "unet": {"steps": 2, "batch_size": 2},
    "virtual-stain": {"steps": 2, "batch_size": 2, "crop": 16},
}


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def commands(self):
        """The arguments of each platewise command, without the bracketed options of a synopsis."""
        lines = re.findall(r"^ *platewise (.*)", self.text.replace("\\\n", ""), re.M)
        lines = lines if self.language == "sh" else ()
        return [shlex.split(re.sub(r" \[--.*?\]", "", line), comments=True) for line in lines]


@dataclass(frozen=True)
class Page:
    path: Path

    @property
    def blocks(self):
        """The fenced and indented code blocks, in page order."""
        matches = re.findall(r"^```(\w*)\n((?s:.*?))^```|^\n((?:    .*\n)+)", self.path.read_text(), re.M)
        return [
            Block(language, text) if text else Block("sh", indented) for language, text, indented in matches
        ]


@pytest.fixture(params=PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def page(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Page(request.param)


@pytest.fixture(scope="session")
def manual():
    return [Page(path) for path in PAGES]


@pytest.fixture
def fast_training_settings():
    return FAST_TRAINING_SETTINGS


@pytest.fixture
def inline_pool(monkeypatch):
    """Run tasks in the test process, where the kernels are already loaded."""
    monkeypatch.setattr(Pool, "run_tasks", InlinePool.run_tasks)


class Inputs:
    """Simulated inputs, each written to a session directory on first use by the method ``write_<key>``."""

    def __init__(self, directory):
        self.directory = directory

    def get_path(self, key):
        path = self.directory / (f"{PLATE_IDS[key]}.zarr" if key in PLATE_IDS else key)
        if not path.exists():
            with chdir(self.directory):
                getattr(self, f"write_{key}")(path)
        return path

    def copy_input(self, page, name):
        """Copy the input that `page` refers to as `name` into the working directory."""
        key = INPUT_KEYS.get(f"{page.path.stem}/{name}", INPUT_KEYS.get(name))
        if key and not Path(name).exists():
            source = self.get_path(key)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, name)

    def write_screening_plate(self, path):
        treated = {treatment.compound: treatment for treatment in build_demo_layout().values()}
        layout = {f"A{column:02}": DMSO for column in range(1, 9)}
        for row, compound in zip("BC", ("Roundamycin", "Referencin"), strict=True):
            layout |= {f"{row}{column:02}": treated[compound] for column in range(1, 5)}
        simulate_plate(path, layout=layout, sites=1, size=160)

    def write_small_plate(self, path):
        simulate_plate(path, wells=["A01", "A02", "B03"], sites=1, size=128)

    def write_labeled_plate(self, path):
        plate = simulate_plate(path, wells=["A01"], sites=1, size=128, keep_labels=True)
        writer = PlateWriter(Path("labels"), ["organoids"], pixel_size=1.0)
        writer.write_frame("A01", 1, 0, [plate.labels["A01", 1]["Cells"]])
        writer.write_image("A01", 1, (128, 128))
        shutil.copytree(writer.get_image_directory("A01", 1), path / "A/01/0/labels/organoids")
        (path / "A/01/0/labels/.zattrs").write_text(json.dumps({"labels": ["organoids"]}))

    def write_stained_plate(self, path, channels=("Brightfield", "DNA", "AGP"), wells=("A01", "A02", "A03")):
        writer = PlateWriter(path, channels, pixel_size=1.0)
        writer.write_plate(wells)
        for seed, well in enumerate(wells):
            images = simulate_field(seed=seed, size=32, cells=2, diameter=8).images
            images["Brightfield"] = 20_000 - images["AGP"] // 4
            writer.write_frame(well, 1, 0, [images[name] for name in channels])
            writer.write_image(well, 1, (32, 32))
            writer.write_well(well, [1])

    def write_brightfield_plate(self, path):
        self.write_stained_plate(path, ["Brightfield"], ["A01"])

    def write_single_stain_plate(self, path):
        self.write_stained_plate(path, ["AGP"], ["A01"])

    def write_timelapse_plate(self, path):
        layout = {f"A{column:02}": "DMSO" if column < 7 else "Drug" for column in range(1, 9)}
        simulate_timelapse(path, layout, times=3, size=128, cells=12)

    def write_timelapse_platemap(self, path):
        shutil.copy(self.get_path("timelapse_plate").with_name("lapse.platemap.csv"), path)

    def build_platemap(self):
        table = pl.read_csv(self.get_path("screening_plate").with_name("screened.platemap.csv"))
        stages = {"DMSO": "early", "Roundamycin": "middle", "Referencin": "late"}
        return table.with_columns(Stage=pl.col("Compound").replace(stages))

    def write_xlsx_platemap(self, path):
        with path.open("wb") as file:
            self.build_platemap().to_pandas().to_excel(file, index=False, engine="openpyxl")

    def write_barcode_platemap(self, path):
        self.build_platemap().with_columns(Plate=pl.lit("small")).write_csv(path)

    def write_incoming_directory(self, path):
        shutil.copytree(self.get_path("small_plate"), path / "small.zarr")

    def write_barcoded_directory(self, path):
        shutil.copytree(self.get_path("screening_plate"), path / "monday/BR1.zarr")

    def write_assay_recipe(self, path):
        path.write_text('featurizers = ["shape"]')

    def write_tiffs(self, path, plate_key, format_filename):
        path.mkdir(parents=True)
        for site in open_plate(self.get_path(plate_key)).sites:
            for number, image in enumerate(site.read().images.values(), 1):
                if file := format_filename(site.well, *get_well_position(site.well), number):
                    tifffile.imwrite(path / file, image)

    def write_harmony_directory(self, path):
        self.write_tiffs(
            path, "screening_plate", lambda _, r, c, n: f"r{r:02}c{c:02}f01p01-ch{n}sk1fk1fl1.tiff"
        )

    def write_load_data_directory(self, path):
        """Write TIFF files and a ``load_data`` table that names their channels."""
        self.write_tiffs(path, "screening_plate", lambda well, r, c, n: f"{well}-{CHANNELS[n - 1]}.tif")
        wells = pl.Series("Metadata_Well", self.build_platemap()["Well"])
        files = {f"FileName_{name}": wells + f"-{name}.tif" for name in CHANNELS}
        wells.to_frame().with_columns(Metadata_Site=1, **files).write_csv(path / "load_data.csv")

    def write_two_channel_directory(self, path):
        self.write_tiffs(
            path / "images", "small_plate", lambda w, r, c, n: n < 3 and f"Channel{n}-01-{w[0]}-{w[1:]}.tif"
        )

    def write_nucleus_annotations(self, path, channels=("DNA",), objects="Nuclei"):
        path.mkdir()
        for seed in range(3):
            images, labels = simulate_field(seed=seed)
            tifffile.imwrite(path / f"{seed}.tif", np.squeeze([images[name] for name in channels]))
            if objects:
                tifffile.imwrite(path / f"{seed}_masks.tif", labels[objects])

    def write_cell_annotations(self, path):
        self.write_nucleus_annotations(path, ("DNA", "AGP"), "Cells")

    def write_unannotated_images(self, path):
        self.write_nucleus_annotations(path, objects=None)

    def write_results(self, path, **settings):
        self.build_platemap().write_csv("map.csv")
        settings = {"featurizers": "intensity,morphometry", "intensity.channels": "DNA,AGP"} | settings
        assert platewise.run(
            self.get_path("screening_plate"), out=path, platemap="map.csv", settings=settings
        ).complete

    def write_morphogenie_model(self, path):
        platewise.train(
            "morphogenie", self.get_path("results"), out=path, settings=FAST_TRAINING_SETTINGS["morphogenie"]
        )

    def write_embedding_results(self, path):
        self.write_results(
            path, **{"encoders": "morphogenie", "morphogenie.model": str(self.get_path("morphogenie_model"))}
        )

    def write_screen(self, path):
        platewise.screen(self.get_path("results"), out=path, negative="Compound=DMSO", treatment="Compound")

    def write_cell_table(self, path):
        cells = pl.read_parquet(self.get_path("results") / "*/cells/*.parquet")
        cells.with_columns(Class=pl.col("Metadata_Well").str.head(1)).write_csv(path)


PLATE_IDS = {
    "screening_plate": "screened",
    "small_plate": "small",
    "labeled_plate": "labelled",
    "stained_plate": "stained",
    "brightfield_plate": "live",
    "single_stain_plate": "one_stain",
    "timelapse_plate": "lapse",
}
"""The id of each input that is a plate. Some examples use it in output paths."""
INPUT_KEYS = {
    "plate.zarr": "small_plate",
    "PLATE.zarr": "small_plate",
    "plates/PLATE.zarr": "labeled_plate",
    "segmentation/plate.zarr": "single_stain_plate",
    "stained.zarr": "stained_plate",
    "live.zarr": "brightfield_plate",
    "lapse.zarr": "timelapse_plate",
    "layout.csv": "timelapse_platemap",
    "layout.xlsx": "xlsx_platemap",
    "barcodes.csv": "barcode_platemap",
    "incoming": "incoming_directory",
    "incoming/plates": "barcoded_directory",
    "painting.toml": "assay_recipe",
    "Plate1": "harmony_directory",
    "README/Plate1": "load_data_directory",
    "SOURCE": "harmony_directory",
    "bbbc013": "two_channel_directory",
    "drawn": "nucleus_annotations",
    "drawn-cells": "cell_annotations",
    "learned-segmenters/images": "unannotated_images",
    "results": "results",
    "new-results": "results",
    "trajectories/results": "embedding_results",
    "encoders/model": "morphogenie_model",
    "report/screen": "screen",
    "cells.csv": "cell_table",
    "labelled.csv": "cell_table",
}
"""The input for each file name in the examples. A ``page/name`` entry applies to that page only."""


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("inputs"))
