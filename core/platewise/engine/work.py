"""Deciding which wells to keep and which to measure. This module does no I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..results.records import CommitRecord, FailureRecord
from ..results.well_states import build_failure


@dataclass(frozen=True)
class PlateInventory:
    """The stored results of a plate, and its present input."""

    commits: Mapping[str, CommitRecord]
    input_hashes: Mapping[str, str | None]
    """The hash of the input of each well of the plate, or None if the well cannot be read."""
    requested_wells: Collection[str]
    damaged_wells: Collection[str] = ()
    """The committed wells whose tables or labels are damaged."""
    lost_sources: Mapping[str, str] = field(default_factory=dict)
    """For each committed well that has lost some of the images it was measured from, the evidence."""

    @property
    def retained_wells(self) -> list[str]:
        """The committed wells that this run cannot measure again. They determine the settings and fits."""
        return [
            well for well in self.commits if well in self.lost_sources or well not in self.requested_wells
        ]


@dataclass(frozen=True)
class WorkPlan:
    """What a run does with the wells of one plate."""

    wells_to_measure: list[str]
    replaces_plate: bool
    """Whether the stored results have another basis, so that they must be replaced all at once."""
    failures: list[FailureRecord]
    """The problems of the retained wells."""


def plan_work(inventory: PlateInventory, *, basis: str, overwrite: bool) -> WorkPlan:
    """Select the requested wells that are new, changed, damaged or failed.

    Parameters
    ----------
    inventory
        The plate's results and input.
    basis
        The hash of the current settings and fits.
    overwrite
        Whether to measure the requested wells even if their results are valid.
    """
    commits, retained_wells = inventory.commits, inventory.retained_wells
    replaces_plate = any(commit["basis"] != basis for commit in commits.values())

    def is_outdated(well: str) -> bool:
        return well in inventory.damaged_wells or commits[well]["input"] != inventory.input_hashes[well]

    wells_to_measure = [
        well
        for well in inventory.requested_wells
        if inventory.input_hashes.get(well) is not None
        and well not in inventory.lost_sources
        and (
            well not in commits
            or overwrite
            or replaces_plate
            or is_outdated(well)
            or _needs_retry(commits[well])
        )
    ]
    failures = []
    for well in retained_wells:
        damage = " The well's cell table or labels are damaged." if well in inventory.damaged_wells else ""
        if evidence := inventory.lost_sources.get(well):
            cause = f"The results are kept, but their source images are not available: {evidence.rstrip('.')}"
            failures.append(build_failure("without source", well, f"{cause}.{damage}"))
        elif is_outdated(well):
            cause = damage.strip() or "The images have changed since they were measured."
            failures.append(build_failure("outdated", well, f"{cause} Run again without --wells."))
    return WorkPlan(wells_to_measure, replaces_plate, failures)


def has_failed_site(commit: CommitRecord) -> bool:
    """Return whether a site of the well failed for another reason than missing data."""
    return any(failure["kind"] == "failed" for failure in commit["failures"])


def _needs_retry(commit: CommitRecord) -> bool:
    # Releases up to 0.2.0, whose commits have no checksums, could mistake an all-zero chunk for missing data.
    return has_failed_site(commit) or (bool(commit["failures"]) and "files" not in commit)
