"""Fixtures that write plates as other tools do, record store reads, and run a minimal recipe."""

import json
import re

import numpy as np
import pytest
import zarr

import platewise
from platewise.plates.store import Store

THRESHOLD_PLUGIN = """
import platewise
from scipy import ndimage

class Threshold(platewise.Segmenter):
    name = "threshold"

    def compartments(self, layout):
        return ["Cells"]

    def segment(self, frame, fit):
        image = frame.images[frame.layout.require_nuclear()]
        return {"Cells": ndimage.label(image > 2 * image.mean())[0]}

@platewise.hookimpl
def platewise_segmenters():
    return [Threshold]
"""
AXIS_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}


class ExternalPlate:
    """A plate that is written with zarr only."""

    def __init__(self, path, version="0.4"):
        self.path, self.version, self.wells = path, version, {}
        self.root = zarr.open_group(path, mode="w", zarr_format=2 if version == "0.4" else 3)

    def update_attributes(self, path, **attributes):
        group = self.root.require_group(path) if path else self.root
        group.attrs.update(
            attributes if self.version == "0.4" else {"ome": {"version": self.version, **attributes}}
        )
        return group

    def add_image(self, path, pixels, axes="cyx", names=("DNA", "ER"), *, acquisition=None, **options):
        well, name = path.rsplit("/", 1)
        entry = {"path": name} | ({} if acquisition is None else {"acquisition": acquisition})
        self.wells.setdefault(well, []).append(entry)
        omero = {"omero": {"channels": [{"label": name} for name in names]}} if names else {}
        self._add_multiscale(path, pixels, axes, omero, **options)
        self.update_attributes(well, well={"images": self.wells[well]})
        self.update_attributes("", plate={"wells": [{"path": well} for well in self.wells]})
        return self

    def add_labels(self, path, name, ids, axes="yx", **options):
        self._add_multiscale(f"{path}/labels/{name}", ids, axes, {}, **options)
        self.update_attributes(f"{path}/labels", labels=sorted(self.root[f"{path}/labels"].group_keys()))
        return self

    def _add_multiscale(self, path, pixels, axes, extra, size=0.5, unit="micrometer", **options):
        axis_metadata = [
            {"name": a, "type": AXIS_TYPES[a]} | ({"unit": unit} if a in "zyx" else {}) for a in axes
        ]
        scale = {"type": "scale", "scale": [size if axis in "yx" else 1.0 for axis in axes]}
        multiscale = {"version": self.version, "axes": axis_metadata}
        if self.version == "0.6":  # as ome-zarr 0.21 writes it
            steps = [scale, {"type": "translation", "translation": [0.0] * len(axes)}]
            endpoints = {"input": {"path": "s0"}, "output": {"name": "physical"}}
            scale = {"type": "sequence", **endpoints, "transformations": steps}
            multiscale = {"coordinateSystems": [{"name": "physical", "axes": axis_metadata}]}
        multiscale["datasets"] = [{"path": "s0", "coordinateTransformations": [scale]}]
        options.setdefault(
            "chunks", tuple(n if a in "yx" else 1 for a, n in zip(axes, pixels.shape, strict=True))
        )
        if self.version == "0.4":
            options.setdefault("chunk_key_encoding", {"name": "v2", "separator": "/"})
        self.update_attributes(path, multiscales=[multiscale], **extra).create_array(
            "s0", data=pixels, **options
        )

    def add_field_table(self, path, boxes, size=0.5):
        """Add a Fractal ROI table in CSV. Each box is (y, x, height, width) in pixels."""
        self.root.require_group(f"{path}/tables").attrs["tables"] = ["FOV_ROI_table"]
        self.root.require_group(f"{path}/tables/FOV_ROI_table").attrs["backend"] = "csv"
        rows = [",".join(f"{value * size:.6f}" for value in box) for box in boxes]
        header = "y_micrometer,x_micrometer,len_y_micrometer,len_x_micrometer"
        (self.path / path / "tables/FOV_ROI_table/table.csv").write_text("\n".join([header, *rows]))
        return self

    def edit_json(self, file, modify):
        attributes = json.loads((self.path / file).read_text())
        modify(attributes)
        (self.path / file).write_text(json.dumps(attributes))


@pytest.fixture
def external_plate(tmp_path):
    return lambda version="0.4", name="plate.zarr": ExternalPlate(tmp_path / name, version)


@pytest.fixture(scope="session")
def external_plate_class():
    """For hypothesis tests, whose examples cannot share `tmp_path`."""
    return ExternalPlate


@pytest.fixture(scope="session")
def random_pixels():
    return lambda *shape, seed=0: np.random.default_rng(seed).integers(1, 4000, shape, np.uint16)


@pytest.fixture
def read_keys(monkeypatch):
    """The key of every read from a local store."""
    keys, read_bytes = [], Store.read_bytes
    monkeypatch.setattr(
        Store, "read_bytes", lambda self, key, *span: keys.append(key) or read_bytes(self, key, *span)
    )
    return keys


@pytest.fixture
def run(install_plugin):
    """A function that runs a threshold segmenter and the intensity featurizer."""
    install_plugin("threshold_step", THRESHOLD_PLUGIN)

    def run_plate(plate, out, **settings):
        steps = {"correctors": [], "checks": [], "segmenter": "threshold", "featurizers": ["intensity"]}
        summary = platewise.run([plate], out=out, settings=steps | settings, workers=1)
        return summary, platewise.find_results(out)[0]

    return run_plate


@pytest.fixture(scope="session")
def validate_schema(shared):
    """A function that validates a group against a schema of the NGFF specification."""
    from jsonschema import Draft202012Validator
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    def validate_schema(group, schema, version="0.4"):
        files = (shared / f"ome-zarr/ngff_spec_suites/{version}/schemas").glob("*.schema")
        schemas = {file.stem: json.loads(re.sub(r",(\s*[]}])", r"\1", file.read_text())) for file in files}
        registry = Registry().with_resources(
            (s["$id"], DRAFT202012.create_resource(s)) for s in schemas.values()
        )
        attributes = zarr.open_group(group, mode="r").attrs.asdict()
        Draft202012Validator(schemas[schema], registry=registry).validate(attributes)

    return validate_schema
