"""Adding label images and feature tables to an existing plate, for napari and Fractal."""

import hashlib
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
import zarr
from ome_zarr.writer import add_metadata

from .. import columns
from .._utils.files import PARTIAL_SUFFIX
from .._utils.output_manifests import hash_file
from ..errors import InputError
from ..frames.objects import Objects
from ..plates.ngff import EXPORT_PREFIX, PLATEWISE_KEY, Image, read_attributes
from ..plates.site import Site
from ..plates.store import JsonObject
from ..plates.writer import FORMAT_VERSION
from .labels import LabelLayout

type LabelReader = Callable[[Site, int], Mapping[str, np.ndarray]]
"""Returns the label image of each compartment for a site and a time index."""
type _Container = Literal["labels", "tables"]

_CONTAINERS: tuple[_Container, ...] = ("labels", "tables")
_METADATA_NAMES = (".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json", ".DS_Store")


@dataclass(frozen=True)
class ImageAnnotator:
    """Adds the results of one run to one image."""

    sites: Sequence[Site]
    """The image's measured sites. A fused well has several."""
    compartments: Sequence[str]
    """Empty for an image without results, from which an earlier export is only removed."""
    origin: str
    """Identifies the run. Labels and tables of the same origin are replaced without ``--overwrite``."""
    input_labels: Sequence[str] = ()
    """The label images that the run read. They are never removed as stale."""

    @property
    def image(self) -> Image:
        """The image that contains the sites."""
        return self.sites[0].image

    def validate_no_conflicts(self) -> None:
        """Raise `InputError` if the export would remove an edited group, or one of another origin."""
        for container in _CONTAINERS:
            for name in (*self._list_new_names(container), *self._list_stale_names(container)):
                if not (directory := self._directory / container / name).exists():
                    continue
                record = self._read_record(container, name)
                if record.get("origin") != self.origin:
                    cause = f"exists, and was not exported from {self.origin}"
                elif "sha256" in record and record["sha256"] != _hash_group_data(directory):
                    cause = "has changed since it was exported"
                else:
                    continue
                raise InputError(f"{directory} {cause}. Add --overwrite to replace it.")

    def write_results(self, read_labels: LabelReader, cells: pl.DataFrame) -> None:
        """Call `stage_results` and `commit_results`."""
        try:
            self.stage_results(read_labels, cells)
            self.commit_results()
        finally:
            self.delete_staged_results()

    def stage_results(self, read_labels: LabelReader, cells: pl.DataFrame) -> None:
        """Write a label image and a feature table for each compartment to a hidden directory in the image.

        `cells` has a row for each site, time point and object. To make the ids unique in the image, each
        site's ids are offset by the maximum id of the previous sites.
        """
        self.delete_staged_results()
        self._write_tables(cells, *self._write_labels(read_labels, cells))

    def commit_results(self) -> None:
        """Replace the earlier export with the staged groups."""
        stale_names = {container: self._list_stale_names(container) for container in _CONTAINERS}
        for container, stale in stale_names.items():
            parent, staging = self._directory / container, self._staging_path / container
            if not (names := self._list_new_names(container)) and not stale:
                continue
            parent.mkdir(exist_ok=True)
            staging.mkdir(parents=True, exist_ok=True)
            for name in (*stale, *names):
                with suppress(FileNotFoundError):  # renamed first, so that a crash leaves no partial group
                    (parent / name).rename(staging / f".{name}")
                if name in names:
                    (staging / name).rename(parent / name)
            self._register_groups(container, names)

    def delete_staged_results(self) -> None:
        """Delete the hidden directory, which after `commit_results` contains the earlier export."""
        shutil.rmtree(self._staging_path, ignore_errors=True)

    def measure_staged_metadata(self) -> int:
        """Return the size in bytes of the staged metadata in Zarr format 3."""
        patterns = ("*/*/zarr.json", "*/*/*/zarr.json")
        return sum(path.stat().st_size for pattern in patterns for path in self._staging_path.glob(pattern))

    def _list_new_names(self, container: _Container) -> list[str]:
        if container == "labels":
            return [EXPORT_PREFIX + compartment for compartment in self.compartments]
        times = range(self.image.get_size("t"))
        return [
            self._get_table_name(compartment, time) for compartment in self.compartments for time in times
        ]

    def _list_stale_names(self, container: _Container) -> list[str]:
        """Return the groups without a replacement, of this origin or of an overwritten export."""
        paths = (self._directory / container).glob(f"{EXPORT_PREFIX}*")
        names = {path.name for path in paths} - {*self._list_new_names(container)}
        if container == "labels":
            names -= {*self.input_labels}
        if not names:
            return []
        origins = {self._read_record("labels", name).get("origin") for name in self._list_new_names("labels")}
        origins = (origins - {None}) | {self.origin}
        return sorted(name for name in names if self._read_record(container, name).get("origin") in origins)

    def _read_record(self, container: _Container, name: str) -> JsonObject:
        """Return a group's `PLATEWISE_KEY` attribute, or an empty dict if it is absent or damaged."""
        with suppress(InputError):
            return dict(self._read_attributes(f"{container}/{name}").get(PLATEWISE_KEY, {}))
        return {}

    @property
    def _staging_path(self) -> Path:
        return self._directory / f".{EXPORT_PREFIX}{PARTIAL_SUFFIX}"

    @cached_property
    def _directory(self) -> Path:
        return Path(self.image.array.store.root, self.image.path)

    @cached_property
    def _layout(self) -> LabelLayout:
        return LabelLayout.from_image(self.image, self.sites[0].shape)

    def _write_labels(
        self, read_labels: LabelReader, cells: pl.DataFrame
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return each cell's id in the image, and for each compartment a mask of the cells that have it."""
        site_numbers, times, object_numbers = (
            cells[name].to_numpy() for name in (columns.SITE, columns.TIME, columns.OBJECT_NUMBER)
        )
        offsets = np.cumsum(
            [0, *(object_numbers[site_numbers == s.number].max(initial=0) for s in self.sites)]
        )
        dtype = np.dtype(np.uint32 if offsets[-1] < 2**32 else np.uint64)
        image_ids = np.zeros(len(cells), np.int64)
        masks = {compartment: np.zeros(len(cells), bool) for compartment in self.compartments}
        names = self._list_new_names("labels")
        staging = self._staging_path / "labels"
        arrays, groups = {}, {}
        for compartment, name in zip(self.compartments, names, strict=True):
            group = groups[name] = zarr.create_group(staging / name, zarr_format=self._zarr_format)
            self._layout.write_metadata(group, name)
            arrays[compartment] = self._layout.create_arrays(group, dtype)
        for site, offset in zip(self.sites, offsets.tolist(), strict=False):
            for time in range(site.times):
                rows = np.flatnonzero((site_numbers == site.number) & (times == time))
                image_ids[rows] = object_numbers[rows] + offset
                labels = read_labels(site, time)
                for compartment in self.compartments:
                    ids = labels[compartment].astype(dtype)
                    if ids.shape != site.shape:
                        raise InputError(
                            f"{self._directory} has changed since the run: site {site.number} has "
                            f"the shape {site.shape}, but its labels have {ids.shape}. Run again."
                        )
                    masks[compartment][rows] = np.isin(object_numbers[rows], Objects(ids).ids)
                    if offset:
                        ids[ids != 0] += dtype.type(offset)
                    # The fields of a fused well may overlap.
                    self._layout.write_site(arrays[compartment], site, time, ids, merge=site != self.sites[0])
        for name, group in groups.items():
            group.update_attributes(self._build_record(staging / name))
        return image_ids, masks

    def _write_tables(self, cells: pl.DataFrame, image_ids: np.ndarray, masks: dict[str, np.ndarray]) -> None:
        column_names, times = tuple(cells.columns), cells[columns.TIME].to_numpy()
        metadata_names = _filter_by_prefix(column_names, columns.METADATA)
        metadata_columns = (  # ngio rejects a string column that has nulls
            column.fill_null("") if column.has_nulls() and column.dtype == pl.String else column
            for column in cells[metadata_names]
        )
        metadata = pl.DataFrame([pl.Series("label", image_ids), *metadata_columns])
        time_indices = range(self.image.get_size("t"))
        staging = self._staging_path / "tables"
        for compartment in self.compartments:
            # A polars query over thousands of columns would take longer than writing them.
            features = _filter_by_prefix(column_names, f"{compartment}_")
            table = pl.concat([metadata, cells[features]], how="horizontal") if features else metadata
            for time in time_indices:
                directory = staging / self._get_table_name(compartment, time)
                directory.mkdir(parents=True)
                rows = table[np.flatnonzero(masks[compartment] & (times == time))]
                rows.write_parquet(directory / "table.parquet", compression="uncompressed", statistics=False)
                attributes = _build_table_attributes(compartment, metadata_names, features)
                attributes |= self._build_record(directory)
                zarr.create_group(directory, zarr_format=self._zarr_format, attributes=attributes)

    def _register_groups(self, container: _Container, names: Sequence[str]) -> None:
        """Add `names` to the container's listing, and remove the exported groups that no longer exist."""
        attributes = self._read_attributes(container)
        listed = [
            name
            for name in dict.fromkeys([*attributes.get(container, []), *names])
            if not name.startswith(EXPORT_PREFIX) or (self._directory / container / name).exists()
        ]
        if listed == attributes.get(container):
            return
        listing: JsonObject = {container: listed}
        group = zarr.open_group(
            self._directory / container, zarr_format=self._zarr_format, attributes=attributes
        )
        if container == "labels":
            add_metadata(group, self._layout.version_metadata | listing)
        else:  # Fractal's tables are not part of NGFF
            group.update_attributes(listing)

    def _build_record(self, directory: Path) -> JsonObject:
        """Return the attribute that identifies an exported group, whose data must already be written."""
        digest = _hash_group_data(directory)
        return {PLATEWISE_KEY: {"format": FORMAT_VERSION, "origin": self.origin, "sha256": digest}}

    @property
    def _zarr_format(self) -> Literal[2, 3]:
        return self.image.array.zarr_format

    def _read_attributes(self, node: str) -> JsonObject:
        return read_attributes(self.image.array.store, f"{self.image.path}/{node}", self._zarr_format) or {}

    def _get_table_name(self, compartment: str, time: int) -> str:
        return f"{EXPORT_PREFIX}{compartment}" + (f"_t{time}" if self.image.get_size("t") > 1 else "")


def _hash_group_data(directory: Path) -> str:
    """Return a hash of the chunks or the table in a group."""
    digests = [
        (path.relative_to(directory).as_posix(), hash_file(path))
        for path in sorted(directory.rglob("*"))
        if path.name not in _METADATA_NAMES and path.is_file()
    ]
    return hashlib.sha256(repr(digests).encode()).hexdigest()


@lru_cache(maxsize=16)
def _filter_by_prefix(names: tuple[str, ...], prefix: str) -> list[str]:
    return [name for name in names if name.startswith(prefix)]


def _build_table_attributes(compartment: str, metadata_names: list[str], features: list[str]) -> JsonObject:
    return {
        "type": "feature_table",
        "table_version": "1",
        "fractal_table_version": "1",
        "backend": "parquet",
        "region": {"path": f"../labels/{EXPORT_PREFIX}{compartment}"},
        "instance_key": "label",
        "index_key": "label",
        "index_type": "int",
        "measurement_columns": features,
        "metadata_columns": metadata_names,
    }
