"""Updating the results of one plate, without losing any that cannot be recomputed."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from .._utils.text import format_truncated_list
from .._utils.urls import redact_urls
from ..errors import InputError, PlatewiseError, SettingError
from ..execution.pool import Pool
from ..frames.intensity_scale import Scale
from ..results.directories import OutputDirectory, PlateDirectory
from ..results.fits import DirectoryFitStore, MemoryFitStore, SharedFitKey
from ..results.integrity import is_well_intact, stamp_well, verify_wells
from ..results.pending import PendingResults
from ..results.records import FailureRecord, RunRecord
from ..results.storage import abort_on_write_error, write_arrays, write_json
from ..results.well_states import build_failure, compute_well_states, format_failure
from .description import build_run_record, log_fits, log_plate
from .fitting import Fitter, hash_fit_basis
from .frames import FrameStream
from .inventory import build_inventory, is_other_plate
from .plan import Plan
from .plate_outputs import PlateOutputs
from .sampling import Sampler
from .work import WorkPlan, has_failed_site, plan_work

if TYPE_CHECKING:
    from .measuring import MeasurementSummary

log = logging.getLogger(__name__)

MAX_LOGGED_FAILURES = 20


class PlateRun:
    """The run of one plate.

    Tasks write pending results. If these have the same basis as the stored results, each well is published as
    soon as it is complete. Otherwise the whole plate is published at the end.
    """

    def __init__(
        self, plan: Plan, output: OutputDirectory, pool: Pool, *, overwrite: bool, has_dependent_plates: bool
    ) -> None:
        self._start_clock, self._start_time = time.monotonic(), _format_current_time()
        self._plan, self._pool, self._overwrite = plan, pool, overwrite
        self._directory = directory = output.get_plate(plan.plate.id)
        self._pending = PendingResults(directory)
        self._stored_fits = DirectoryFitStore(output)
        self._new_fits = MemoryFitStore(self._stored_fits)
        self._has_dependent_plates = has_dependent_plates
        self._previous = previous = directory.read_valid_record()
        stored = verify_wells(directory, previous.get("stamps", {}) if previous else {})
        self._stamps = stored.stamps
        self._inventory = build_inventory(plan, stored, pool)
        self._is_other_plate = is_other_plate(plan, self._inventory, previous)
        if self._is_other_plate:
            self._inventory = replace(self._inventory, commits={}, damaged_wells=(), lost_sources={})
        self._outputs = PlateOutputs(
            plan, directory, None if self._is_other_plate else previous, not self._is_other_plate
        )

    def update_results(self) -> RunRecord:
        """Bring the plate's results up to date, and return its record."""
        plate, inventory = self._plan.plate, self._inventory
        if self._is_other_plate and not self._overwrite:
            raise SettingError(
                f"{self._directory.path} holds the results of other images: {plate.location} has the same id "
                "but other files. Rename the plate, choose another --out, or add --overwrite."
            )
        log_plate(self._plan)
        with abort_on_write_error(self._directory.path):
            self._directory.delete_temporary_files()
        fitter = self._build_fitter()
        with fitter.widen_scale_on_error():
            stream = fitter.open_stream()
            work = plan_work(inventory, basis=hash_fit_basis(self._plan, stream), overwrite=self._overwrite)
            if work.replaces_plate and inventory.retained_wells:
                raise self._build_retained_wells_error()
            failures = work.failures + [
                build_failure("incomplete", well.name, well.problem)
                for well in plate.wells.values()
                if well.problem and well.name not in inventory.commits
            ]
            for failure in work.failures[:MAX_LOGGED_FAILURES]:
                log.warning("%s %s", plate.id, format_failure(failure))
            if (
                self._previous
                and not work.wells_to_measure
                and self._outputs.are_current(inventory.commits, failures)
            ):
                return self._keep_results(self._previous)
            log_fits(self._plan, stream)
            with self._record_interruption():
                return self._write_results(stream, work, failures)

    def _build_fitter(self) -> Fitter:
        fitter = Fitter(
            Sampler(self._plan, self._pool),
            self._new_fits,
            self._stored_fits,
            self._has_dependent_plates,
            has_results=bool(self._inventory.commits),
            policy="refit" if self._overwrite else "verify",
        )
        if not self._inventory.retained_wells:
            return fitter
        scale = self._previous["scale"] if self._previous else None
        return replace(
            fitter, policy="keep", kept_scale=Scale(scale["divisor"], scale["reason"]) if scale else None
        )

    def _build_retained_wells_error(self) -> SettingError:
        if lost := list(self._inventory.lost_sources):
            reason, remedy = (
                f"the images of {format_truncated_list(lost)} are not available",
                "Restore the images",
            )
        else:
            reason = f"--wells excludes {format_truncated_list(self._inventory.retained_wells)}"
            remedy = "Omit --wells"
        return SettingError(
            f"{self._directory.path} was measured with other settings or fits. Replacing its results would "
            f"delete wells that cannot be measured again, because {reason}. "
            f"{remedy}, or choose another --out."
        )

    def _keep_results(self, record: RunRecord) -> RunRecord:
        self._write_fits(self._directory)
        if record.get("stamps", {}) != self._stamps:  # the files were copied, and have just been verified
            record["stamps"] = self._stamps
            write_json(self._directory.record_path, record)
        self._pending.delete_files()
        log.info("%s: nothing to do", self._plan.plate.id)
        return record

    @contextmanager
    def _record_interruption(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            with suppress(PlatewiseError):  # the disk may be full
                if record := self._directory.read_valid_record():
                    record["state"], record["cause"] = "stopped", redact_urls(str(error) or repr(error))
                    record.pop("tables", None)
                    write_json(self._directory.record_path, record)
            raise

    def _write_results(self, stream: FrameStream, work: WorkPlan, failures: list[FailureRecord]) -> RunRecord:
        plate, directory, outputs = self._plan.plate, self._directory, self._outputs
        fit_seconds = time.monotonic() - self._start_clock
        record = build_run_record(self._plan, stream, self._start_time)
        record["wells"], record["failures"] = compute_well_states(
            plate.wells, self._inventory.commits, failures
        )
        record["platemap"], record["stamps"] = (
            outputs.find_unmatched_wells(list(record["wells"])),
            self._stamps,
        )
        if outputs.platemap_path:
            record["platemap_path"] = outputs.platemap_path

        replaces_plate = work.replaces_plate or self._is_other_plate
        update = self._replace_plate if replaces_plate else self._replace_wells
        summary = update(stream, work.wells_to_measure, record, failures)
        failures = failures + summary.commit_failures
        measure_seconds = time.monotonic() - self._start_clock - fit_seconds
        stored = verify_wells(directory, self._stamps)
        current_wells = {*self._inventory.commits, *work.wells_to_measure}
        commits = {well: commit for well, commit in stored.commits.items() if well in current_wells}
        record["wells"], record["failures"] = compute_well_states(plate.wells, commits, failures)
        outputs.write_label_metadata(commits)
        if not replaces_plate:
            outputs.write_tables(directory, stream.pipeline, commits, record)
        self._pending.delete_files()

        seconds = {
            "fit": fit_seconds,
            "measure": measure_seconds,
            "total": time.monotonic() - self._start_clock,
        }
        is_partial = "pending" in record["wells"].values()
        record["state"] = "incomplete" if record["failures"] else "partial" if is_partial else "complete"
        record["finished"], record["measured_wells"] = _format_current_time(), summary.well_count
        record["seconds"], record["step_seconds"] = (
            _round_seconds(seconds),
            _round_seconds(summary.step_seconds),
        )
        record["stamps"] = stored.stamps
        write_json(directory.record_path, record)
        outputs.write_report()
        # Written last, so that the next run resumes one that stopped before its report.
        record["tables"], record["files"] = (
            outputs.hash_inputs(commits, failures),
            outputs.compute_checksums(),
        )
        write_json(directory.record_path, record)
        counts = ", ".join(f"{count} {state}" for state, count in Counter(record["wells"].values()).items())
        log.info("%s: wells %s, in %.0f s. See %s", plate.id, counts, seconds["total"], directory.report_path)
        return record

    def _replace_wells(
        self, stream: FrameStream, wells: list[str], record: RunRecord, failures: list[FailureRecord]
    ) -> MeasurementSummary:
        """Measure `wells`, and publish each one unless that would lose results."""
        self._pending.start_wells()
        self._write_fits(self._directory)
        write_json(self._directory.record_path, record)
        unpublished_failures = []

        def publish_well(well: str) -> None:
            if commit := self._pending.directory.read_commit(well):
                if self._pending.can_replace_well(well, commit, self._inventory.commits.get(well)):
                    self._pending.publish_well(well)
                    self._stamps[well] = stamp_well(self._directory, well, commit)
                    return
                for failure in commit["failures"]:
                    failure["cause"] = f"{failure['cause'].rstrip('.')}. The well's earlier results are kept."
                    unpublished_failures.append(failure)

        summary = self._measure_wells(stream, wells, record["basis"], publish_well)
        summary.commit_failures += unpublished_failures
        return summary

    def _replace_plate(
        self, stream: FrameStream, wells: list[str], record: RunRecord, failures: list[FailureRecord]
    ) -> MeasurementSummary:
        """Measure `wells`, and then publish all of them, or none if that would lose results."""
        pending, inventory = self._pending, self._inventory
        # An interrupted refit resumes. With --overwrite, a plugin may have changed without a new version.
        finished_wells = {
            well
            for well, commit in ({} if self._overwrite else pending.directory.read_commits()).items()
            if (commit["basis"], commit["input"]) == (record["basis"], inventory.input_hashes.get(well))
            and not has_failed_site(commit)
            and is_well_intact(pending.directory, well, commit)
        }
        pending.start_plate(finished_wells, retires_results=self._is_other_plate)
        if self._previous:  # it must describe the old results until they are replaced
            self._previous["state"] = "running"
            self._previous.pop("tables", None)
            write_json(self._directory.record_path, self._previous)
        remaining_wells = [well for well in wells if well not in finished_wells]
        summary = self._measure_wells(stream, remaining_wells, record["basis"], lambda well: None)

        commits, failures = pending.directory.read_commits(), failures + summary.commit_failures
        record["wells"], record["failures"] = compute_well_states(self._plan.plate.wells, commits, failures)
        for well, old in inventory.commits.items():
            if well not in commits or not pending.can_replace_well(well, commits[well], old):
                causes = [
                    format_failure(failure) for failure in record["failures"] if failure["well"] == well
                ]
                raise InputError(
                    f"The results in {self._directory.path} are kept, because their replacement is "
                    f"incomplete ({format_truncated_list(causes or [well], 1)}). Correct the cause and run "
                    "again, or choose another --out."
                )
        self._outputs.write_tables(pending.directory, stream.pipeline, commits, record)
        self._write_fits(pending.directory)
        write_json(pending.directory.record_path, record)
        pending.publish_plate()
        return summary

    def _measure_wells(
        self, stream: FrameStream, wells: list[str], basis: str, on_commit: Callable[[str], None]
    ) -> MeasurementSummary:
        from .measuring import measure_wells
        from .site_task import PlateJob

        plate, staging_directory = self._plan.plate, self._directory.staging_path / uuid.uuid4().hex
        job = PlateJob(plate.id, stream, self._pending.directory, staging_directory, plate.fields)
        with abort_on_write_error(self._directory.path):
            staging_directory.mkdir(parents=True)
        try:
            selected = [plate.wells[well] for well in wells]
            return measure_wells(self._pool, job, selected, basis, self._inventory.input_hashes, on_commit)
        finally:
            self._directory.delete_temporary_files()

    def _write_fits(self, directory: PlateDirectory) -> None:
        """Store the new fits: the shared ones in the output directory, and the plate's in `directory`."""
        for key, (record, arrays) in self._new_fits.fits.items():
            is_shared = isinstance(key, SharedFitKey)
            path = self._stored_fits.get_path(key) if is_shared else directory.get_fit_path(key.step_key)
            write_arrays(path, record, arrays)


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _round_seconds(seconds: Mapping[str, float]) -> dict[str, float]:
    return {name: round(value, 3) for name, value in seconds.items()}
