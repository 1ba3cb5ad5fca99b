"""The state of each well, derived from commits and failures."""

from collections.abc import Iterable, Mapping

from ..plates import get_well_position
from .records import CommitRecord, FailureKind, FailureRecord, WellState


def build_failure(
    kind: FailureKind, well: str, cause: str, *, site: int | None = None, traceback: str = ""
) -> FailureRecord:
    """Return an entry of ``failures``."""
    return {"kind": kind, "well": well, "site": site, "cause": cause, "traceback": traceback}


def list_measured_frames(commit: CommitRecord) -> set[tuple[int, int]]:
    """Return the site number and time index of each frame that has results."""
    return {(frame["site"], frame["time"]) for frame in commit["frames"] if frame["cell_count"] is not None}


def compute_well_states(
    wells: Iterable[str], commits: Mapping[str, CommitRecord], uncommitted_failures: Iterable[FailureRecord]
) -> tuple[dict[str, WellState], list[FailureRecord]]:
    """Return the state of each well, and all failures in plate order."""
    failures = [
        *(entry for commit in commits.values() for entry in commit["failures"]),
        *uncommitted_failures,
    ]
    states: dict[str, WellState] = {
        well: "done" if well in commits else "pending"
        for well in sorted(
            {*wells, *commits, *(failure["well"] for failure in failures)}, key=get_well_position
        )
    }
    for failure in failures:
        if states.get(failure["well"]) != "failed":
            states[failure["well"]] = failure["kind"]
    well_indices = {well: index for index, well in enumerate(states)}
    failures.sort(key=lambda failure: (well_indices[failure["well"]], failure["site"] or 0))
    return states, failures


def format_failure(failure: FailureRecord) -> str:
    """Return one line of text, such as ``A01 site 2: missing data in DNA``."""
    site = "" if failure["site"] is None else f" site {failure['site']}"
    return f"{failure['well']}{site}: {failure['cause']}"
