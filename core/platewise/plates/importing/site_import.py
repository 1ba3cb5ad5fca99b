"""Copying one site into a plate, or updating its copy without losing a stored image."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...errors import InputError
from ..site import hash_repr
from ..writer import PlateWriter
from .importer import Importer
from .plan import PlaneIndex, SitePlan
from .records import SiteRecord
from .sampling import describe_read_error, read_planes
from .source_files import SourcePaths, read_stamp
from .staging import clear_image, get_staging_path, remove_directory
from .stored_site import StoredSite, is_same_image

MAX_COARSEST_LEVEL_SIZE = 256
"""Resolution levels are added until the longer side has at most this many pixels."""

type _ReadErrors = dict[str, Exception]
"""The error of each source file that cannot be imported, by path."""


@dataclass(frozen=True)
class SiteUpdate:
    """The result of importing one site."""

    record: SiteRecord
    """The site's record. Its ``unreadable`` also explains why the stored images were not replaced."""
    action: Literal["unchanged", "written", "staged"]
    """What happened to the pixels. A staged site must still be moved into the plate."""
    has_deleted_sources: bool = False


@dataclass(frozen=True)
class SiteImporter:
    """Imports the sites of one plate, and stores a `SiteRecord` with each."""

    importer: Importer
    writer: PlateWriter
    source_channels: list[str]
    """The microscope's channel names."""
    default_shape: tuple[int, int]
    """The shape of a site that has no readable image."""
    paths: SourcePaths

    @property
    def staging_importer(self) -> SiteImporter:
        """An importer that writes to the plate's staging directory."""
        return replace(self, writer=replace(self.writer, path=get_staging_path(self.writer.path)))

    def get_site(self, well: str, number: int) -> StoredSite:
        """Return the location of a site."""
        return StoredSite.from_writer(self.writer, well, number)

    def has_same_files(self, plan: SitePlan, record: SiteRecord) -> bool:
        """Return whether the source files have the recorded names, sizes and modification times."""
        return bool(record) and record["source"] == self._hash_source(plan)

    def has_source_files(self, plan: SitePlan, record: SiteRecord) -> bool:
        """Return whether the source has a file for each stored image. The indices must be unchanged."""
        indices = _get_stored_indices(plan, record).difference(plan.blank)
        return all(index in plan.planes and read_stamp(plan.planes[index].path) for index in indices)

    def is_current(self, plan: SitePlan, record: SiteRecord) -> bool:
        """Return whether neither the source files nor the stored chunks have changed since `record`."""
        return self.has_same_files(plan, record) and record["chunks"] == self._hash_chunks(
            plan, record["shape"]
        )

    def update_site(self, plan: SitePlan, record: SiteRecord) -> SiteUpdate:
        """Import a site that is not current. Its stored images are replaced together, or not at all."""
        directory = self.get_site(*plan.key).directory
        if not record and (directory / ".zattrs").exists():  # it is damaged, so any plane may be stored
            return self._stage_replacement(plan, {"planes": len(plan.planes), "missing": []})
        if not record.get("planes"):
            clear_image(directory)
            return SiteUpdate(self.update_metadata(plan, self._write_all_planes(plan)), "written")
        if self._has_same_indices(plan, record):
            return self._update_planes(plan, record)
        if not self._has_deleted_sources(plan, record):
            return self._stage_replacement(plan, record)
        errors: _ReadErrors = {}
        unimported = [_describe_partial_export(path) for path in self._find_new_files(plan, record, errors)]
        return self._keep_site(
            plan, record, _describe_errors(errors) + unimported[:1], has_deleted_sources=True
        )

    def rename_channels(self, well: str, number: int) -> None:
        """Update the channel names of a site whose source files were deleted."""
        site = self.get_site(well, number)
        if record := site.read_record():
            names = site.image.channels
            has_same_source = record.get("channels", self.source_channels) == self.source_channels
            is_renamed = len(names) == len(self.source_channels) and names != tuple(self.writer.channels)
            if has_same_source and is_renamed:
                self.writer.rename_channels(well, number, {"described": None})

    def update_metadata(self, plan: SitePlan, record: SiteRecord) -> SiteRecord:
        """Write a site's names, sizes, times and record, unless they are up to date. No chunk is written."""
        writer = self.writer
        pairs = itertools.zip_longest(record.get("frame_times", ()), plan.frame_times)
        frame_times = [old if new is None else new for old, new in pairs]
        settings = writer.channels, writer.pixel_size, writer.bit_depth, writer.z_step, writer.time_step
        metadata_hash = hash_repr([settings, frame_times])
        if "frame" not in record:  # 0.1.0 did not record the source files
            record = record | self._record_sources(plan, plan.planes.keys() - map(tuple, record["missing"]))
        elif record.get("described") == metadata_hash:
            return record
        record = record | {"described": metadata_hash, "frame_times": frame_times}
        # A stored record also has the keys that `write_image` adds, whose old values must not be reused.
        extra = {key: value for key, value in record.items() if key in SiteRecord.__optional_keys__}
        height, width = record["shape"]
        self._get_pyramid_writer((height, width)).write_image(
            *plan.key, (height, width), times=plan.time_count, depth=plan.z_count, extra=extra
        )
        return record

    def _update_planes(self, plan: SitePlan, record: SiteRecord) -> SiteUpdate:
        """Write the new and damaged planes in place. If an image has changed, replace the site instead."""
        site, stored = self.get_site(*plan.key), _get_stored_indices(plan, record)
        source_hash, has_deleted_sources = self._hash_source(plan), not self.has_source_files(plan, record)
        errors: _ReadErrors = {}
        pending = {*plan.planes, *plan.blank} - stored
        pending.update(index for index in stored.intersection(plan.blank) if site.read_plane(index) is None)
        for index, path, pixels in self._read_sources(plan, stored, errors):
            if (stored_pixels := site.read_plane(index)) is None:
                pending.add(index)
            elif is_same_image(pixels, stored_pixels):
                continue
            elif not pixels.any():
                errors[path] = ValueError("its pixels are all zero, unlike those that were imported")
            elif has_deleted_sources:
                return self._keep_site(
                    plan, record, [_describe_partial_export(path)], has_deleted_sources=True
                )
            else:
                return self._stage_replacement(plan, record)
        updated = self._write_planes(plan, pending, record | {"source": source_hash}, errors)
        is_written = updated["chunks"] != record["chunks"] and any(
            index not in plan.planes or read_stamp(plan.planes[index].path) for index in pending
        )
        action: Literal["written", "unchanged"] = "written" if is_written else "unchanged"
        return SiteUpdate(self.update_metadata(plan, updated), action, has_deleted_sources)

    def _find_new_files(self, plan: SitePlan, record: SiteRecord, errors: _ReadErrors) -> Iterator[str]:
        """Yield the path of each source image that the site does not have at any channel or z index."""
        site = self.get_site(*plan.key)
        stored_times = {value: index for index, value in enumerate(record.get("time_values", ()))}
        for (time, _, _), path, pixels in self._read_sources(plan, plan.planes.keys(), errors):
            if "time_values" in record:  # 0.1.0 did not record which time points it stored
                index = stored_times.get(plan.time_values[time])
                if index is None or not site.has_image(index, pixels):
                    yield path

    def _stage_replacement(self, plan: SitePlan, record: SiteRecord) -> SiteUpdate:
        """Write the site to the staging directory. Use it only if it has every image of the stored site."""
        staged = self.staging_importer._write_all_planes(plan)
        failures = staged["unreadable"]
        if staged["planes"] >= record["planes"] and set(failures) <= set(record.get("unreadable", ())):
            return SiteUpdate(self.staging_importer.update_metadata(plan, staged), "staged")
        remove_directory(self.staging_importer.get_site(*plan.key).directory)
        message = (
            f"{self.get_site(*plan.key).directory} is not replaced, because some of its source files were "
            "deleted. Restore them, or delete that directory."
        )
        return self._keep_site(plan, record, failures or [message], has_deleted_sources=False)

    def _keep_site(
        self, plan: SitePlan, record: SiteRecord, failures: list[str], *, has_deleted_sources: bool
    ) -> SiteUpdate:
        self.rename_channels(*plan.key)
        return SiteUpdate(record | {"unreadable": failures}, "unchanged", has_deleted_sources)

    def _read_sources(
        self, plan: SitePlan, indices: Set[PlaneIndex], errors: _ReadErrors
    ) -> Iterator[tuple[PlaneIndex, str, np.ndarray]]:
        """Yield the index, path and pixels of the planes whose files exist. Add read errors to `errors`."""
        indices_by_file: dict[str, list[PlaneIndex]] = defaultdict(list)
        for index in sorted(plan.planes.keys() & indices):
            if (path := plan.planes[index].path) and read_stamp(path):
                indices_by_file[path].append(index)
        for path, file_indices in indices_by_file.items():
            results = read_planes(self.importer, path, [plan.planes[index] for index in file_indices])
            for index, pixels in zip(file_indices, results, strict=False):
                if isinstance(pixels, Exception):
                    errors[path] = pixels
                else:
                    yield index, path, pixels

    def _write_all_planes(self, plan: SitePlan) -> SiteRecord:
        return self._write_planes(plan, {*plan.planes, *plan.blank}, {"source": self._hash_source(plan)}, {})

    def _write_planes(
        self, plan: SitePlan, indices: Set[PlaneIndex], previous: SiteRecord, errors: _ReadErrors
    ) -> SiteRecord:
        """Write the chunks of planes, and return the new record. An unreadable image is not written."""
        shape, stored = tuple(previous.get("shape", ())), _get_stored_indices(plan, previous)
        for index, path, pixels in self._read_sources(plan, indices, errors):
            try:
                if pixels.shape != (shape := shape or pixels.shape):
                    raise InputError(f"its shape is {pixels.shape}, but the site's shape is {shape}")
                self._write_plane(plan, index, pixels)
                stored.add(index)
            except InputError as error:
                errors.setdefault(path, error)
        shape = shape or self.default_shape
        for index in indices & set(plan.blank):
            self._write_plane(plan, index, np.zeros(shape, self.writer.dtype))
        all_indices = itertools.product(*map(range, self._count_planes(plan)))
        # An `OSError` may be transient, so the next import tries again.
        is_final = not any(isinstance(error, OSError) for error in errors.values())
        return self._record_sources(plan, stored, self.paths.list_files(previous)) | {
            "shape": shape,
            "planes": len(stored.difference(plan.blank)),
            "missing": sorted(set(all_indices) - stored - set(plan.blank)),
            "unreadable": _describe_errors(errors),
            "source": previous["source"] if is_final else None,
            "chunks": self._hash_chunks(plan, shape),
            "frame_times": previous.get("frame_times", []),
        }

    def _write_plane(self, plan: SitePlan, index: PlaneIndex, pixels: np.ndarray) -> None:
        time, channel, z = index
        self._get_pyramid_writer(pixels.shape).write_plane(*plan.key, pixels, time=time, channel=channel, z=z)

    def _get_pyramid_writer(self, shape: Sequence[int]) -> PlateWriter:
        level_count = ((max(shape) - 1) // MAX_COARSEST_LEVEL_SIZE).bit_length() + 1
        return replace(self.writer, levels=max(level_count, 2))

    def _has_same_indices(self, plan: SitePlan, record: SiteRecord) -> bool:
        """Return whether the stored planes keep their indices in `plan`."""
        time_values = record.get("time_values", [])
        has_same_layout = record.get("frame") == self._hash_layout(plan)
        return has_same_layout and time_values == plan.time_values[: len(time_values)]

    def _has_deleted_sources(self, plan: SitePlan, record: SiteRecord) -> bool:
        """Return whether a site whose indices have changed has images whose files no longer exist."""
        file_count = sum(read_stamp(plane.path) is not None for plane in plan.planes.values())
        if file_count < record["planes"]:
            return True
        if "files" not in record:
            return self._has_shifted_frames(plan, record)
        return not all(map(read_stamp, self.paths.list_files(record)))

    def _has_shifted_frames(self, plan: SitePlan, record: SiteRecord) -> bool:
        """Return whether `plan` gives other time indices to the images that 0.1.0 imported."""
        site = self.get_site(*plan.key)
        shape = site.image.array.shape
        stored = set(np.ndindex(shape[:3])).difference(map(tuple, record["missing"]), plan.blank)
        if max(shape[0], plan.time_count) == 1 or not stored:
            return False
        if not all(index in plan.planes and read_stamp(plan.planes[index].path) for index in stored):
            return True
        time, channel, z = max(stored)
        plane = plan.planes[time, channel, z]
        pixels = next(read_planes(self.importer, str(plane.path), [plane]))
        return not is_same_image(pixels, site.read_plane((time, channel, z)))

    def _record_sources(
        self, plan: SitePlan, stored: Set[PlaneIndex], previous_files: Sequence[str] = ()
    ) -> SiteRecord:
        """Return the entries of a record that identify the source of the `stored` planes."""
        paths = (plane.path for index, plane in plan.planes.items() if index in stored and plane.path)
        return {
            "files": self.paths.encode_files([*previous_files, *paths]),
            "channels": self.source_channels,
            "frame": self._hash_layout(plan),
            "time_values": plan.time_values,
        }

    def _count_planes(self, plan: SitePlan) -> tuple[int, int, int]:
        return plan.time_count, len(self.writer.channels), plan.z_count

    def _hash_source(self, plan: SitePlan) -> str:
        files = [
            (index, p.path and self.paths.get_recorded_path(p.path), p.page, p.sample, read_stamp(p.path))
            for index, p in sorted(plan.planes.items())
        ]
        layout = *self._count_planes(plan), plan.blank, str(self.writer.dtype)
        return hash_repr([self.importer.version, layout, files])

    def _hash_layout(self, plan: SitePlan) -> str:
        blank = sorted({index[1:] for index in plan.blank})
        return hash_repr([self.source_channels, plan.z_values, blank, str(self.writer.dtype)])

    def _hash_chunks(self, plan: SitePlan, shape: Sequence[int]) -> str:
        return self.get_site(*plan.key).hash_chunks(self._count_planes(plan), shape)


def _get_stored_indices(plan: SitePlan, record: SiteRecord) -> set[PlaneIndex]:
    counts = len(record.get("time_values", ())), len(record.get("channels", ())), plan.z_count
    missing = set(map(tuple, record.get("missing", ())))
    return {(t, c, z) for t, c, z in itertools.product(*map(range, counts)) if (t, c, z) not in missing}


def _describe_partial_export(path: str) -> str:
    return (
        f"{path} is new or has changed, but other files of its site were deleted, so the site keeps its "
        "imported images. Restore the deleted files."
    )


def _describe_errors(errors: _ReadErrors) -> list[str]:
    return [describe_read_error(path, error) for path, error in errors.items()]
