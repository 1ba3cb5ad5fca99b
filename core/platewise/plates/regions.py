"""Reading the fields of a fused well from Fractal's ROI table, in AnnData, JSON, CSV or Parquet."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from . import limits
from .array import Array
from .ngff import Image, read_attributes, wrap_metadata_errors
from .store import Store

FIELD_TABLE, WELL_TABLE = "FOV_ROI_table", "well_ROI_table"

type _Table = Mapping[str, Sequence[Any]]


def read_field_regions(image: Image) -> dict[tuple[range, range], int | None]:
    """Map the pixel rows and columns of each field to its number of z planes, if the table states it."""
    store, path = image.array.store, f"{image.path}/tables/{FIELD_TABLE}"
    with wrap_metadata_errors(store, path):
        table = _read_table(store, path, image.array.zarr_format)
        if not 0 < len(table["x_micrometer"]) <= limits.MAX_WELL_SITES:
            raise ValueError(f"it must list 1 to {limits.MAX_WELL_SITES} fields")
        spans = []
        for axis, scale in zip("yx", image.scale, strict=True):
            starts = [float(value) / scale for value in table[f"{axis}_micrometer"]]
            lengths = [round(float(value) / scale) for value in table[f"len_{axis}_micrometer"]]
            size = image.get_size(axis)
            # Early tables hold stage positions, whose minimum is the edge of the image.
            is_inside = min(starts) > -1 and max(map(sum, zip(starts, lengths, strict=True))) < size + 2
            origin = 0 if is_inside else min(starts)
            offsets = [max(round(start - origin), 0) for start in starts]
            spans.append([range(i, min(i + n, size)) for i, n in zip(offsets, lengths, strict=True)])
            if not all(spans[-1]):
                raise ValueError("a field lies outside the image")
        regions = list(zip(*spans, strict=True))
        depths: dict[tuple[range, range], float] = dict.fromkeys(regions, 0.0)
        for region, length in zip(regions, table.get("len_z_micrometer", ()), strict=False):
            depths[region] += float(length or 0) / (image.z_scale or 1)  # a field may have a row for each z
        return {region: round(depth) if 0.5 < depth < math.inf else None for region, depth in depths.items()}


def _read_table(store: Store, path: str, zarr_format: int) -> _Table:
    backend = (read_attributes(store, path, zarr_format) or {}).get("backend", "anndata")
    if "anndata" in backend:
        return _read_anndata(store, path, zarr_format)
    if "json" in backend:
        table = read_attributes(store, f"{path}/table", zarr_format) or {}
        table = json.loads(table) if isinstance(table, str) else table
        return {name: list(c.values()) if isinstance(c, dict) else c for name, c in table.items()}
    name = "table.csv" if "csv" in backend else "table.parquet"
    data = store.read_metadata(f"{path}/{name}")
    if data is None:
        raise InputError(f"{store.root}/{path} has no {name}; it may still be being written.")
    if "csv" in backend:
        return {cells[0]: cells[1:] for cells in zip(*csv.reader(io.StringIO(data.decode())), strict=True)}
    import polars as pl

    try:
        return pl.read_parquet(data, n_rows=limits.MAX_WELL_SITES + 1).to_dict(as_series=False)
    except pl.exceptions.PolarsError as error:
        raise ValueError(error) from error


def _read_anndata(store: Store, path: str, zarr_format: int) -> _Table:
    def read_array(name: str) -> np.ndarray:
        array = Array.from_store(store, f"{path}/{name}", zarr_format)
        if math.prod(array.shape) * 8 > limits.MAX_METADATA_BYTES:
            raise ValueError(f"{name} has the shape {array.shape}, too large for a list of fields")
        return array.read_box(array.extent)[0]

    index = f"var/{(read_attributes(store, f'{path}/var', zarr_format) or {})['_index']}"
    if "nullable" in (read_attributes(store, f"{path}/{index}", zarr_format) or {}).get("encoding-type", ""):
        index += "/values"
    return dict(zip(read_array(index), read_array("X").T, strict=True))
