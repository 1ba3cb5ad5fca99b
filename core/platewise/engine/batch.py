"""Running several plates into one output directory, so that the failure of one does not affect the others."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from .._utils.hashing import hash_json
from .._utils.text import format_truncated_list
from .._utils.urls import redact_urls
from ..errors import InputError, PlatewiseError, RunAborted, SettingError
from ..execution.pool import Pool
from ..execution.tasks import Failure
from ..recipes.recipe import Recipe, load_recipe
from ..results.directories import OutputDirectory
from ..results.identity import get_recorded_assay, list_differences
from ..results.pending import PendingResults
from ..results.reader import PlateResults
from ..results.records import OutputRecord, RecipeIdentity, RunRecord
from ..results.storage import write_json
from .existing_results import validate_existing_results, validate_ownership, validate_same_settings
from .fitting import ScaleWidened, restart_when_scale_widens
from .plan import Plan, describe_recipe
from .plate_run import PlateRun
from .sources import Source

log = logging.getLogger(__name__)

MAX_CACHED_SITES = 50_000
"""To limit memory, plans beyond this many sites are dropped after validation and rebuilt when needed."""
_PLATE_KEYS = ("channels", "acquisition", "time", "pixel_size", "frame_interval")
"""The recipe keys that may differ between the plates of one output directory."""


@dataclass(frozen=True)
class PlannedPlate:
    """A plate that passed validation."""

    id: str
    source: Source
    cached_plan: Plan | None


@dataclass(frozen=True)
class PlateScale:
    """What determines whether a measured plate shares its fits and its intensity scale with another."""

    assay: str
    dtype: str
    detected_divisor: int
    """0 if the scale is stated, or the pixels are already scaled."""


@dataclass
class Batch:
    """The plates of one run."""

    output: OutputDirectory
    recipe: Recipe
    wells: Sequence[str] | None
    platemap: Path | None
    overwrite: bool
    site_count: int = 0
    records: dict[str, RunRecord] = field(default_factory=dict)
    """The record of each plate that ran, by id."""
    _plates: list[PlannedPlate] = field(default_factory=list)
    _import_failures: dict[Source, tuple[str, ...]] = field(default_factory=dict)
    _errors: dict[str, Exception] = field(default_factory=dict)

    @property
    def failed_plates(self) -> dict[str, str]:
        """The cause of each plate's failure, by location."""
        return {
            location: redact_urls(Failure.from_exception(error).cause)
            for location, error in self._errors.items()
        }

    def plan_plates(self, sources: list[Source]) -> None:
        """Import and validate every plate before any is measured. Raise only if all plates are rejected."""
        try:
            self._validate_output_settings()
        except SettingError as error:
            self._errors = {redact_urls(source.location): error for source in sources}
            self._raise_planning_errors()
        channel_names = self.recipe.channels.names
        candidates: list[PlannedPlate] = []
        locations_by_id: dict[str, list[str]] = defaultdict(list)
        sources_to_rename = set()
        for source in sources:
            with self._isolate_plate_errors(source):
                self._import_failures[source] = source.import_images(self.recipe)
                plan = self._build_plan(source)
                source.validate_output_path(self.output.get_plate(plan.plate.id).path)
                if channel_names and plan.sites[0].image.channels != channel_names:
                    sources_to_rename.add(source)
                self.site_count += len(plan.sites)
                candidates.append(
                    PlannedPlate(plan.plate.id, source, plan if self.site_count <= MAX_CACHED_SITES else None)
                )
                locations_by_id[plan.plate.id.casefold()].append(redact_urls(source.location))
        for plate in candidates:
            with self._isolate_plate_errors(plate.source):
                if len(locations := locations_by_id[plate.id.casefold()]) > 1:
                    raise InputError(
                        f"{' and '.join(locations)} are both the plate {plate.id}. Rename one, or import it "
                        "with --plate-id."
                    )
                if plate.cached_plan:
                    self._validate_existing_results(plate.cached_plan)
                if (
                    plate.source in sources_to_rename
                ):  # after validation, so that a rejected run renames nothing
                    plate.source.import_images(self.recipe, channel_names)
                self._plates.append(plate)
        if not self._plates:
            self._raise_planning_errors()
        for cause in self.failed_plates.values():
            log.error("%s", cause)

    def run_plates(self, pool: Pool) -> None:
        """Update the results of every planned plate. Raise if all are rejected because of the settings."""
        settings = describe_recipe(self.recipe)
        self._write_record(settings)
        replaced_ids = {plate.id for plate in self._plates} if self.overwrite and not self.wells else set()
        earlier_plates = {
            plate_id: _summarize_plate(record)
            for plate_id, record in self._iterate_records()
            if plate_id not in replaced_ids
        }
        old_fits = self._reset_shared_fits() if replaced_ids and not earlier_plates else {}

        def run_each_plate() -> None:
            for plate in self._plates:
                with self._isolate_plate_errors(plate.source, is_logged=True):
                    if (plan := plate.cached_plan) is None:
                        plan = self._build_plan(plate.source)
                        self._validate_existing_results(plan)
                    self._run_plate(plan, pool, earlier_plates, overwrite=self.overwrite)
                    if plan.import_failures:
                        causes = format_truncated_list(plan.import_failures, 3, " ")
                        raise InputError(
                            f"{plate.id} has results, but some of its files were not imported. {causes}"
                        )
            self._rescale_earlier_plates(pool, earlier_plates)

        restart_when_scale_widens(run_each_plate)
        self._write_record(settings)
        if not self.records and all(isinstance(error, SettingError) for error in self._errors.values()):
            self._raise_errors()
        if not self._errors and not any(
            "without source" in r["wells"].values() for r in self.records.values()
        ):
            for path, inode in old_fits.items():
                if path.stat().st_ino == inode:  # no plate has replaced it, so none uses it
                    path.unlink()

    def _iterate_records(self) -> Iterator[tuple[str, RunRecord]]:
        for plate_id in self.output.list_measured_plate_ids():
            with suppress(InputError):  # reported when that plate runs
                if record := self.output.get_plate(plate_id).read_record():
                    yield plate_id, record

    def _validate_output_settings(self) -> None:
        """Reject settings that no measured plate has, so that the plates of one directory stay comparable."""
        self.output.read_record()
        current, stored = describe_recipe(self.recipe), None
        for _, record in () if self.overwrite else self._iterate_records():
            stored = {key: value for key, value in record["settings"].items() if key in current}
            if not list_differences(stored, dict(current)):
                return
        if stored:
            validate_same_settings(self.output.path, stored, current)

    def _reset_shared_fits(self) -> dict[Path, int]:
        """Delete the detected scales, and return the inode of each other shared fit."""
        inodes = {}
        for path in self.output.list_shared_fit_paths():
            if path.name.startswith("scale."):
                path.unlink()
            else:
                inodes[path] = path.stat().st_ino
        return inodes

    def _run_plate(self, plan: Plan, pool: Pool, plates: dict[str, PlateScale], *, overwrite: bool) -> None:
        assay, plate_id = hash_json(plan.assay), plan.plate.id
        has_peers = any(other.assay == assay for name, other in plates.items() if name != plate_id)
        run = PlateRun(plan, self.output, pool, overwrite=overwrite, has_dependent_plates=has_peers)
        self.records[plate_id] = run.update_results()
        plates[plate_id] = _summarize_plate(self.records[plate_id])

    def _rescale_earlier_plates(self, pool: Pool, plates: dict[str, PlateScale]) -> None:
        """Measure earlier plates again if a plate of this run has exceeded their detected scale."""
        divisors: dict[tuple[str, str], int] = defaultdict(int)
        for plate in (plates[plate_id] for plate_id in self.records):
            divisors[plate.assay, plate.dtype] = max(
                divisors[plate.assay, plate.dtype], plate.detected_divisor
            )
        planned_ids = {plate.id for plate in self._plates}
        for plate_id, plate in list(plates.items()):
            divisor = divisors[plate.assay, plate.dtype]
            if plate_id in planned_ids or not 0 < plate.detected_divisor < divisor:
                continue
            record = PlateResults(self.output.get_plate(plate_id).path).record
            source = Source(record["plate"]["location"], record["plate"]["location"])
            with self._isolate_plate_errors(source, is_logged=True):
                cause = "some of its images are not available"
                try:
                    recipe = load_recipe(self.recipe, {key: record["recipe"][key] for key in _PLATE_KEYS})
                    wells = self.output.get_plate(plate_id).list_committed_wells()
                    plan = Plan.from_location(source.location, recipe, wells)
                    validate_existing_results(plan, self.output.get_plate(plate_id))
                    self._run_plate(plan, pool, plates, overwrite=False)
                except (InputError, SettingError) as error:
                    cause = str(error).rstrip(".")
                if plates[plate_id].detected_divisor < divisor:
                    raise InputError(
                        f"{plate_id} has the intensity scale {plate.detected_divisor}, but later plates need "
                        f"{divisor}, and it cannot be measured again: {cause}. Its results are kept. "
                        "Restore its images, or move its results to another directory."
                    )

    def _build_plan(self, source: Source) -> Plan:
        plan = Plan.from_location(source.plate_location, self.recipe, self.wells, self.platemap)
        return replace(plan, import_failures=self._import_failures[source])

    def _validate_existing_results(self, plan: Plan) -> None:
        directory = self.output.get_plate(plan.plate.id)
        validate_ownership(directory)
        PendingResults(directory).finish_publication()
        if not self.overwrite:
            validate_existing_results(plan, directory)

    @contextmanager
    def _isolate_plate_errors(self, source: Source, *, is_logged: bool = False) -> Iterator[None]:
        """Record an exception as the failure of one plate."""
        location = redact_urls(source.location)
        try:
            yield
        except RunAborted, ScaleWidened:
            raise
        except Exception as error:
            self._errors[location] = error
            if is_logged and (
                len(self._plates) > 1 or not isinstance(error, SettingError)
            ):  # else it is raised
                log.error("%s", self.failed_plates[location], exc_info=not isinstance(error, PlatewiseError))

    def _raise_planning_errors(self) -> NoReturn:
        # A mistyped command must not create an output directory.
        is_usage_error = all(
            isinstance(error, SettingError) or not _may_exist(location)
            for location, error in self._errors.items()
        )
        if (record := self.output.read_record()) or not is_usage_error:
            self._write_record(record["settings"] if record else None)
        self._raise_errors()

    def _raise_errors(self) -> NoReturn:
        first, *others = self._errors.values()
        causes = dict.fromkeys(self.failed_plates.values())
        raise type(first)("\n".join(causes)) if others and isinstance(first, PlatewiseError) else first

    def _write_record(self, settings: RecipeIdentity | None) -> None:
        # The parent is included because a directory of plates fails only while it contains no plate.
        resolved = {
            name for p in self._plates for name in (p.source.location, str(Path(p.source.location).parent))
        }
        resolved = {*map(redact_urls, resolved), *(r["plate"]["location"] for r in self.records.values())}
        previous = self.output.read_record()
        failures = {
            location: cause
            for location, cause in (previous["failed_plates"] if previous else {}).items()
            if location not in resolved and _may_exist(location)
        }
        record: OutputRecord = {"settings": settings, "failed_plates": failures | self.failed_plates}
        write_json(self.output.record_path, record)


def _may_exist(location: str) -> bool:
    return "://" in location or Path(location).exists()


def _summarize_plate(record: RunRecord) -> PlateScale:
    scale = record["scale"]
    is_detected = scale["divisor"] > 1 and " bits, from " not in scale["reason"]
    return PlateScale(
        hash_json(get_recorded_assay(record)), record["plate"]["dtype"], scale["divisor"] * is_detected
    )
