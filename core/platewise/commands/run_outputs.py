"""Updating the output directory of ``platewise run``, or one subdirectory of it for each assay."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from .._utils.urls import redact_urls
from ..engine.batch import Batch
from ..engine.plan import IMAGE_KINDS, get_package_versions
from ..engine.routing import Route, Router
from ..engine.sources import Source
from ..errors import InputError, PlatewiseError, RunAborted, SettingError
from ..execution.cluster import ClusterSettings
from ..execution.pool import Pool
from ..execution.tasks import Failure
from ..recipes.recipe import Recipe
from ..results.assays import AssaysRecord, ScreenStatus, has_assays, list_outputs, read_screen_status
from ..results.directories import OutputDirectory
from ..results.records import RunRecord
from ..results.storage import write_json
from .run_screen import ScreenPlan, clear_screen_failure

log = logging.getLogger(__name__)


@dataclass
class OutputRun:
    """The arguments that all assays of a run share, and the outcome so far."""

    output: OutputDirectory
    locations: Sequence[str]
    """The resolved input arguments."""
    wells: Sequence[str] | None
    overwrite: bool
    records: dict[str, RunRecord] = field(default_factory=dict)
    """The record of each plate that ran, by its path relative to `output`."""
    failed_plates: dict[str, str] = field(default_factory=dict)
    screens: list[ScreenStatus] = field(default_factory=list)
    _unrun_plates: dict[str, str] = field(default_factory=dict)
    """The failures that no assay's batch has recorded."""
    _screen_refusals: dict[str | None, str] = field(default_factory=dict)

    def run_batch(
        self, sources: list[Source], recipe: Recipe, platemap: Path | None, assay: str | None = None
    ) -> None:
        """Measure and screen plates with one recipe. The caller holds the lock of the batch's directory."""
        output = self._get_output(assay)
        cluster, screen_plan = recipe.section("cluster", ClusterSettings), ScreenPlan.from_recipe(recipe)
        steps = [step for kind in IMAGE_KINDS for step in recipe.steps(kind)]
        uses_gpu = any(step.uses_gpu for step in steps)
        batch = Batch(output, recipe, self.wells, platemap, self.overwrite)
        try:
            batch.plan_plates(sources)
            with Pool(
                cluster, get_package_versions(recipe), uses_gpu=uses_gpu, max_task_count=batch.site_count
            ) as pool:
                batch.run_plates(pool)
        finally:
            self.records |= {f"{assay}/{id}" if assay else id: record for id, record in batch.records.items()}
            self.failed_plates |= batch.failed_plates
        self._clear_failures(output, sources)
        if screen_plan is None:
            clear_screen_failure(output)
        elif self.wells and any(record["state"] == "partial" for record in batch.records.values()):
            log.info("Not screening %s, because some wells were not requested", output.path)
        else:
            screen_plan.update_screen(output, self._screen_refusals.get(assay))
            self.screens += filter(None, [read_screen_status(output, assay)])

    def run_assays(self, sources: list[Source], router: Router) -> None:
        """Run each assay in turn. Raise at the end if one was aborted, or if no plate could be run."""
        if not has_assays(self.output):
            self.output.read_record()  # raises for a user's output.json, which must not be replaced
        groups = self._group_sources(sources, router)
        if not groups and not any(map(_may_exist, self.locations)):  # a mistyped command writes nothing
            raise InputError("\n".join(self.failed_plates.values()))
        self._write_assays_record()
        sources_by_assay = {route.assay: group for route, group in groups.items()}
        for assay, output in list_outputs(self.output).items():
            if assay:
                self._clear_failures(output, sources_by_assay.get(assay, ()))
        abort_error = None
        for route, group in groups.items():
            log.info("Assay %s: %d plates", route.assay, len(group))
            try:
                with self._isolate_errors(group, route.assay), self._get_output(route.assay).acquire_lock():
                    self.run_batch(group, router.load_recipe(route), route.platemap, route.assay)
            except RunAborted as error:  # the next assay may have another cluster
                abort_error = error
            self._write_assays_record()
        if abort_error:
            raise abort_error
        if not self.records:
            raise InputError("\n".join(dict.fromkeys(self.failed_plates.values())))

    def _get_output(self, assay: str | None) -> OutputDirectory:
        return OutputDirectory(self.output.path / assay) if assay else self.output

    def _group_sources(self, sources: list[Source], router: Router) -> dict[Route, list[Source]]:
        earlier_results = self._find_earlier_results()
        groups = defaultdict(list)
        for source in sources:
            with self._isolate_errors([source]):
                route = router.route_source(source)
                source.validate_output_path(self._get_output(route.assay).path)
                for path in earlier_results[redact_urls(source.plate_location)]:
                    if (assay := path.parent.name) != route.assay:
                        self._screen_refusals[assay] = redact_urls(
                            f"{source.location} belongs to the assay {route.assay}, but has results in the "
                            f"assay {assay}. Delete {path}, or assign the plate to {assay} again."
                        )
                        raise SettingError(self._screen_refusals[assay])
                groups[route].append(source)
        return groups

    def _find_earlier_results(self) -> dict[str, list[Path]]:
        """Return the results directories of each plate location. The batch repairs a damaged record."""
        paths = defaultdict(list)
        for output in list_outputs(self.output).values():
            for directory in map(output.get_plate, output.list_plate_ids()):
                with suppress(InputError, KeyError, TypeError):
                    if record := directory.read_record():
                        paths[redact_urls(record["plate"]["location"])].append(directory.path)
        return paths

    @contextmanager
    def _isolate_errors(self, sources: list[Source], assay: str | None = None) -> Iterator[None]:
        """Record an exception as the failure of each source that has no cause of its own."""
        try:
            yield
        except Exception as error:
            cause = redact_urls((f"Assay {assay}: " if assay else "") + Failure.from_exception(error).cause)
            log.error("%s", cause, exc_info=not isinstance(error, PlatewiseError))
            known_causes = {redact_urls(location): text for location, text in self.failed_plates.items()}
            for location in (redact_urls(source.location) for source in sources):
                self._unrun_plates[location] = redact_urls(known_causes.get(location, cause))
            self.failed_plates |= self._unrun_plates
            if isinstance(error, RunAborted):
                raise

    def _is_input(self, location: str) -> bool:
        """Return whether this run has searched `location`, and so knows whether it still fails."""
        path = PurePosixPath(redact_urls(location))
        return any(path.is_relative_to(redact_urls(root)) for root in self.locations)

    def _clear_failures(self, output: OutputDirectory, sources: Collection[Source]) -> None:
        """Forget the failures of the locations in the inputs that are no longer sources of `output`."""
        current = {redact_urls(source.location) for source in sources}
        failures = _read_failures(output, lambda key: self._is_input(key) and redact_urls(key) not in current)
        if failures and (record := output.read_record()):
            remaining = {key: cause for key, cause in record["failed_plates"].items() if key not in failures}
            write_json(output.record_path, {**record, "failed_plates": remaining})

    def _write_assays_record(self) -> None:
        previous = _read_failures(self.output, lambda key: not self._is_input(key) and _may_exist(key))
        record: AssaysRecord = {
            "settings": None,
            "failed_plates": previous | self._unrun_plates,
            "has_assays": True,
        }
        write_json(self.output.record_path, record)


def _read_failures(output: OutputDirectory, is_selected: Callable[[str], bool]) -> dict[str, str]:
    """Return the recorded causes of the selected locations. A damaged record has none."""
    with suppress(InputError, KeyError):
        if record := output.read_record():
            return {key: cause for key, cause in record["failed_plates"].items() if is_selected(key)}
    return {}


def _may_exist(location: str) -> bool:
    return "://" in location or Path(location).exists()
