"""Scheduling the site tasks and the well tasks of one plate."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .._utils.progress import Progress
from ..execution.pool import Pool
from ..execution.tasks import Failure, Task
from ..plates import Site, Well
from ..results.identity import hash_well_content
from ..results.records import CommitRecord, FailureRecord, FrameRecord
from ..results.well_states import build_failure, format_failure
from .site_task import PlateJob, SiteResult, build_unmeasured_frame, measure_site
from .well_task import WellResult, commit_well

log = logging.getLogger(__name__)

MAX_LOGGED_FAILURES = 20


@dataclass
class MeasurementSummary:
    """The outcome of `measure_wells` that the commits do not contain."""

    well_count: int
    commit_failures: list[FailureRecord] = field(default_factory=list)
    step_seconds: Counter[str] = field(default_factory=Counter)


def measure_wells(
    pool: Pool,
    job: PlateJob,
    wells: list[Well],
    basis: str,
    input_hashes: Mapping[str, str | None],
    on_commit: Callable[[str], None],
) -> MeasurementSummary:
    """Measure `wells`, commit each as soon as its last site is done, and call `on_commit`."""
    load_job, summary = pool.share_job(job), MeasurementSummary(len(wells))
    pending: deque[Task[SiteResult | WellResult]] = deque(
        Task(measure_site, load_job, (site,), site.times) for well in wells for site in well.sites
    )
    wells_by_name = {well.name: well for well in wells}
    remaining_site_counts = {well.name: len(well.sites) for well in wells}
    run_id = job.staging_directory.name
    commits: dict[str, CommitRecord] = {
        name: {"basis": basis, "input": input_hashes[name], "run": run_id, "failures": [], "frames": []}
        for name in remaining_site_counts
    }
    failure_count = 0

    with Progress(job.plate_id, len(pending), "sites") as progress:
        for task, result in pool.run_tasks(pending):
            if not isinstance(result, Failure):
                summary.step_seconds.update(result.seconds)
            match task.arguments[0], result:
                case str(well_name), Failure(cause, traceback):
                    summary.commit_failures.append(
                        build_failure("failed", well_name, cause, traceback=traceback)
                    )
                    log.warning("%s %s", job.plate_id, format_failure(summary.commit_failures[-1]))
                case str(well_name), WellResult():
                    on_commit(well_name)
                case Site() as site, SiteResult() | Failure() as site_result:
                    frames, failure = _summarize_site(site, site_result)
                    commits[site.well]["frames"] += frames
                    if failure:
                        commits[site.well]["failures"].append(failure)
                        if (failure_count := failure_count + 1) <= MAX_LOGGED_FAILURES:
                            log.warning("%s %s", job.plate_id, format_failure(failure))
                    remaining_site_counts[site.well] -= 1
                    if not remaining_site_counts[site.well]:
                        commit = commits.pop(site.well)
                        commit["content"] = hash_well_content(wells_by_name[site.well])
                        commit["frames"].sort(key=lambda frame: (frame["site"], frame["time"]))
                        pending.appendleft(
                            Task(commit_well, load_job, (site.well, commit), len(commit["frames"]))
                        )
                    progress.advance()
    return summary


def _summarize_site(
    site: Site, result: SiteResult | Failure
) -> tuple[list[FrameRecord], FailureRecord | None]:
    """Return the frames of a site, and its failure if it has one."""
    if isinstance(result, Failure):
        frames = [
            build_unmeasured_frame(site, index, f"failed: {result.cause}") for index in range(site.times)
        ]
        return frames, build_failure(
            "failed", site.well, result.cause, site=site.number, traceback=result.traceback
        )
    missing = [frame for frame in result.frames if frame["cell_count"] is None]
    if not missing:
        return result.frames, None
    extent = f" in {len(missing)} of {site.times} frames" if site.times > 1 else ""
    return result.frames, build_failure(
        "incomplete", site.well, missing[0]["flags"][0] + extent, site=site.number
    )
