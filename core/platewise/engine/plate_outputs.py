"""The files that summarize a plate's wells: its tables, its plate map, its label metadata and its report."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from .. import plates
from .._utils.hashing import hash_json
from .._utils.text import format_truncated_list
from ..errors import InputError
from ..pipeline.pipeline import Pipeline
from ..results.directories import PlateDirectory
from ..results.integrity import are_files_intact, compute_checksums, is_parquet_complete
from ..results.reader import PlateResults
from ..results.records import CommitRecord, FailureRecord, RunRecord, UnmatchedWells
from ..results.storage import abort_on_write_error, write_parquet
from ..results.well_states import list_measured_frames
from .plan import Plan

# Modules that need polars or matplotlib are imported on first use, so that a rerun without work skips them.
if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlateOutputs:
    """Writes and verifies the summary files of one plate."""

    plan: Plan
    directory: PlateDirectory
    previous: RunRecord | None
    """The record of the last run, if it is readable."""
    keeps_platemap: bool
    """False if the stored plate map belongs to another plate."""

    @cached_property
    def platemap_path(self) -> str | None:
        """The file that the plate map was read from, if it is known."""
        if self.plan.platemap_path:
            return str(self.plan.platemap_path.resolve())
        return self.previous.get("platemap_path") if self.previous else None

    @cached_property
    def platemap(self) -> pl.DataFrame | None:
        """The plate map of this run, or else that of an earlier run."""
        plate, path = self.plan.plate, self.directory.get_table_path("platemap")
        is_expected = path.exists() or bool(self.previous and self.previous["platemap"])
        if self.plan.platemap is not None or not self.keeps_platemap or not is_expected:
            return self.plan.platemap
        import polars as pl

        checksums = self.previous.get("files", {}) if self.previous else {}
        checksums = {name: value for name, value in checksums.items() if name == path.name}
        if is_parquet_complete(path) and are_files_intact(self.directory.path, checksums):
            log.info("%s: keeping the plate map in %s", plate.id, path)
            return pl.read_parquet(path.read_bytes())
        if not self.platemap_path or not Path(self.platemap_path).exists():
            raise InputError(f"{path} is damaged or has been deleted. Run again with --platemap.")
        log.warning("%s: %s is damaged. Reading %s again.", plate.id, path, self.platemap_path)
        well_column = self.previous["recipe"].get("well_column") if self.previous else None
        well_column = self.plan.recipe.choices.well_column or well_column
        return plates.read_platemap(self.platemap_path, plate=plate.barcode, well_column=well_column)

    def find_unmatched_wells(self, wells: list[str]) -> UnmatchedWells | None:
        """Compare `wells` with the plate map, and log the differences."""
        if self.platemap is None:
            return None
        from ..plates.maps.joining import find_unmatched_wells

        unmapped, unimaged = find_unmatched_wells(wells, self.platemap)
        for names, problem in (
            (unmapped, "imaged wells are not in the plate map"),
            (unimaged, "wells of the plate map have no images"),
        ):
            if names:
                log.warning(
                    "%s: %d %s: %s", self.plan.plate.id, len(names), problem, format_truncated_list(names, 12)
                )
        return {"unmapped_wells": unmapped, "unimaged_wells": unimaged}

    def hash_inputs(self, commits: Mapping[str, CommitRecord], failures: list[FailureRecord]) -> str:
        """Return a hash of everything that determines the tables."""
        platemap = None if self.platemap is None else self.platemap.write_json()
        run_ids = {well: commit["run"] for well, commit in commits.items()}
        plate = self.plan.plate
        problems = [*failures, *self.plan.import_failures]
        return hash_json(
            [run_ids, problems, platemap, self.plan.recipe.choices.time, plate.location, list(plate.wells)]
        )

    def are_current(self, commits: Mapping[str, CommitRecord], failures: list[FailureRecord]) -> bool:
        """Return whether the last run wrote the files from the same inputs, and they are intact."""
        if not self.previous or self.previous.get("tables") != self.hash_inputs(commits, failures):
            return False
        if "files" in self.previous:
            return are_files_intact(self.directory.path, self.previous["files"])
        paths = [self.directory.path / name for name in self._list_names()]
        return all(
            is_parquet_complete(path) if path.suffix == ".parquet" else path.is_file() and path.stat().st_size
            for path in paths
        )

    def compute_checksums(self) -> dict[str, int]:
        """Return the ``files`` of the record."""
        row_groups = self.directory.labels_path.glob("*/.zgroup")
        names = [*self._list_names(), *(str(path.relative_to(self.directory.path)) for path in row_groups)]
        return compute_checksums(self.directory.path, names)

    def _list_names(self) -> list[str]:
        tables = ["wells", "sites", *["timepoints"] * (self.plan.time_count > 1)]
        tables += ["platemap"] * (self.platemap is not None)
        return [
            *(f"{name}.parquet" for name in tables),
            "labels.zarr/.zattrs",
            "labels.zarr/.zgroup",
            "report.html",
        ]

    def write_tables(
        self,
        directory: PlateDirectory,
        pipeline: Pipeline,
        commits: dict[str, CommitRecord],
        record: RunRecord,
    ) -> None:
        """Write the tables into `directory`, which contains `commits`."""
        from .tables import write_plate_tables

        frames = {
            well: commits[well]["frames"] if well in commits else []
            for well, state in record["wells"].items()
            if state != "pending"
        }
        if self.platemap is not None:
            write_parquet(directory.get_table_path("platemap"), self.platemap)
        time_index = self.plan.recipe.choices.time % self.plan.time_count
        write_plate_tables(
            directory, self.plan.plate.id, pipeline, frames, time_index=time_index, platemap=self.platemap
        )

    def write_label_metadata(self, commits: dict[str, CommitRecord]) -> None:
        """List the wells that have labels in ``labels.zarr``."""
        wells = [well for well, commit in commits.items() if list_measured_frames(commit)]
        with abort_on_write_error(self.directory.labels_path):
            plates.PlateWriter(self.directory.labels_path, ()).write_plate(wells, plate_id=self.plan.plate.id)

    def write_report(self) -> None:
        """Write ``report.html`` from the tables and the record."""
        from ..report.run_report import write_run_report

        results = PlateResults(self.directory.path)
        results.plate = self.plan.plate  # it is open already, and has any credentials
        with abort_on_write_error(self.directory.report_path):
            write_run_report(results)
