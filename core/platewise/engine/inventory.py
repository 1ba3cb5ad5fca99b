"""Comparing the stored results of a plate with its present input."""

from ..execution.pool import Pool
from ..execution.tasks import Failure, Task
from ..plates import Site
from ..results.identity import hash_well_content
from ..results.integrity import StoredWells
from ..results.records import RunRecord
from ..results.well_states import list_measured_frames
from .frames import FrameReader, MissingChannels
from .plan import Plan
from .work import PlateInventory


def build_inventory(plan: Plan, stored: StoredWells, pool: Pool) -> PlateInventory:
    """Hash the input, and read the changed wells to find those that have lost images."""
    input_hashes = {well: plan.hash_well_input(well) for well in plan.plate.wells}
    lost_sources: dict[str, str] = {}
    tasks: list[Task[str | None]] = []
    load_reader = pool.share_job(plan.reader)
    for name, commit in stored.commits.items():
        if input_hashes.get(name) == commit["input"] or not (frames := list_measured_frames(commit)):
            continue
        well = plan.plate.wells.get(name)
        sites = {site.number: site for site in well.sites} if well else {}
        if well is None or well.problem:
            lost_sources[name] = (well and well.problem) or "the plate no longer lists the well"
        elif lost := [
            number
            for number, time_index in frames
            if number not in sites or time_index >= sites[number].times
        ]:
            lost_sources[name] = f"site {min(lost)} has been removed, or has lost time points"
        else:
            for number, site in sites.items():
                if time_indices := sorted(time_index for other, time_index in frames if other == number):
                    tasks.append(
                        Task(_find_missing_frame, load_reader, (site, time_indices), len(time_indices))
                    )
    for task, result in zip(tasks, pool.map_tasks(tasks), strict=True):
        if result:
            site = task.arguments[0]
            lost_sources.setdefault(
                site.well, f"site {site.number}: {result.cause if isinstance(result, Failure) else result}"
            )
    # A commit without any measured frame has nothing to preserve if its well is gone.
    commits = {
        name: commit
        for name, commit in stored.commits.items()
        if input_hashes.get(name) or name in lost_sources
    }
    return PlateInventory(
        commits, input_hashes, dict.fromkeys(plan.requested_wells), stored.damaged_wells, lost_sources
    )


def _find_missing_frame(reader: FrameReader, site: Site, time_indices: list[int]) -> str | None:
    for time_index in time_indices:
        if isinstance(raw := reader.read_raw_images(site, time_index), MissingChannels):
            return f"missing data in {', '.join(raw.channels)}"
    return None


def is_other_plate(plan: Plan, inventory: PlateInventory, record: RunRecord | None) -> bool:
    """Return whether the input is a different plate from the one that the results were measured on.

    One unchanged or copied well proves that it is the same plate. Without one, a plate at the same location
    and with the same wells is the same unless several of its wells have other pixels.
    """
    commits = {well: commit for well, commit in inventory.commits.items() if list_measured_frames(commit)}
    if not commits or any(
        commit["input"] == inventory.input_hashes.get(well) for well, commit in commits.items()
    ):
        return False
    changed = {well: commit for well, commit in commits.items() if well not in inventory.lost_sources}
    if any(
        commit.get("content") == hash_well_content(plan.plate.wells[well]) for well, commit in changed.items()
    ):
        return False
    if record and (
        record["plate"]["location"] != plan.plate.location or plan.plate.wells.keys() - record["wells"]
    ):
        return True
    if record and record["plate"].get("origin", {}).get("fingerprint") not in (
        None,
        plan.plate.origin.get("fingerprint"),
    ):
        return True  # `import --overwrite` replaced the plate
    has_lost_wells = bool(commits.keys() - plan.plate.wells.keys())
    return sum("content" in commit for commit in changed.values()) > 1 or (bool(changed) and has_lost_wells)
