"""Describing an acquisition, and checking that it is the one that a plate was imported from."""

import itertools
import shlex
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from ..._utils.text import format_truncated_list
from ...errors import InputError
from .comparison import Comparison, compare_images
from .importer import Scan
from .plan import SitePlan, find_measurement_number
from .records import PlateOrigin, PlateRecord, SiteRecord
from .site_import import SiteImporter
from .source_files import read_stamp

MAX_PAUSE_HOURS = 12
"""Without a barcode, wells that are written after a longer pause may belong to another plate."""
MAX_REIMAGED_FRACTION = 0.25
"""Without a barcode, more changed wells than this fraction may belong to another plate."""
_MIN_WELL_SECONDS = 1
"""A shorter interval between wells is that of a copy, not of an acquisition."""
_MAX_PAUSE_WELLS = 3


def describe_acquisition(scan: Scan, source: Path) -> PlateOrigin:
    """Return the id, time and number of an acquisition, as far as they are known."""
    origin: PlateOrigin = {}
    if scan.acquisition_id:
        origin["acquisition"] = scan.acquisition_id
    if scan.start_time is not None:
        origin["time"] = datetime.fromtimestamp(scan.start_time, UTC).isoformat(timespec="seconds")
    if number := scan.acquisition_number or find_measurement_number(source):
        origin["number"] = str(number)
    return origin


def has_identifier(origin: PlateOrigin) -> bool:
    """Return whether the metadata tells a plate from other plates."""
    return "barcode" in origin or "acquisition" in origin


def measure_timing(plans: Sequence[SitePlan], previous: PlateRecord) -> list[float]:
    """Return the Unix time at which the last well was written, and the median interval between wells."""
    times = sorted(_read_well_times(plans).values())
    intervals = [end - start for start, end in itertools.pairwise(times)] or previous.get("timing", [])[1:]
    return [times[-1], statistics.median(intervals or [0])] if times else []


def validate_same_metadata(plate: Path, record: PlateRecord, previous: PlateRecord, scan: Scan) -> None:
    """Raise `InputError` if the importer or the vendor's metadata shows that the source is another one."""
    old, new = previous["imported"], record["imported"]
    if (old["importer"], old["settings"]) != (new["importer"], new["settings"]):
        importer = f"{old['importer']} {old['settings'].get('pattern', '')}".rstrip()
        raise _build_conflict_error(plate, record, previous, f"it was imported with the importer {importer}")
    for label, old_value, new_value in (
        ("barcode", old["barcode"], new["barcode"]),
        ("acquisition id", previous["origin"].get("acquisition"), scan.acquisition_id),
    ):
        if old_value and new_value and old_value != new_value:
            cause = f"the {label} was {old_value}, and is now {new_value}"
            raise _build_conflict_error(plate, record, previous, cause)


def validate_same_images(
    plate: Path,
    record: PlateRecord,
    previous: PlateRecord,
    site_importer: SiteImporter,
    plans: Sequence[SitePlan],
    records: Mapping[tuple[str, int], SiteRecord],
) -> None:
    """Raise `InputError` unless the images and their modification times are those of the same plate."""
    origin = record["origin"]
    comparison = compare_images(site_importer, plans, records, stop_if_unchanged=has_identifier(origin))
    if comparison.list_wells("unchanged"):
        cause = None if has_identifier(origin) else _find_partial_conflict(comparison, plans, previous)
    elif wells := comparison.list_wells("changed", "damaged"):
        # Once the old files are deleted, only a barcode shows that a changed well was imaged again.
        is_reimaged = origin["source"] == previous["origin"]["source"] and len(wells) <= ("barcode" in origin)
        cause = f"all images of {format_truncated_list(wells)} differ, and no imported image is unchanged"
        cause = None if is_reimaged else cause
    elif origin["source"] != previous["origin"]["source"]:
        cause = "the two have no image in common"
    else:
        cause = None if has_identifier(origin) else _find_disjoint_conflict(plans, previous)
    if cause:
        error = _build_conflict_error(plate, record, previous, cause)
        raise InputError(f"{error} If it is the same plate, use --same-plate instead of --overwrite.")


def validate_same_channels(
    plate: Path, site_importer: SiteImporter, plans: Sequence[SitePlan], record: SiteRecord
) -> None:
    """Raise `InputError` if the files of the first site give fewer channels than when they were imported."""
    stored, channels = record.get("channels", ()), site_importer.source_channels
    paths = {plane.path for plane in plans[0].planes.values() if not record.get("missing")}
    if len(stored) > len(channels) and paths == set(site_importer.paths.list_files(record)):
        raise InputError(
            f"{plate} has {len(stored)} channels, but the same files now give {len(channels)}: "
            f"{format_truncated_list(channels)}. Restore the files, or import again with --overwrite."
        )


def _find_partial_conflict(
    comparison: Comparison, plans: Sequence[SitePlan], previous: PlateRecord
) -> str | None:
    """Return why the changed and new wells beside unchanged ones may be another plate's, if they may."""
    changed, imported = comparison.list_wells("changed"), set(previous["wells"])
    wells = list(dict.fromkeys([*changed, *(plan.well for plan in plans if plan.well not in imported)]))
    if len(wells) < 2:
        return None
    cause = f"there is no barcode, and the images of {format_truncated_list(wells)} are changed or new"
    if changed and len(wells) > MAX_REIMAGED_FRACTION * len(imported):
        return cause
    times = _read_well_times(plans)
    old_times = [times[well] for well in (times.keys() - wells) & set(comparison.list_wells("unchanged"))]
    new_times = [times[well] for well in wells if well in times]
    if not (old_times and new_times):
        return None
    hours = max(min(new_times) - max(old_times), min(old_times) - max(new_times)) / 3600
    return (
        f"{cause}, and were written {hours:.0f} hours apart from the others"
        if hours > MAX_PAUSE_HOURS
        else None
    )


def _find_disjoint_conflict(plans: Sequence[SitePlan], previous: PlateRecord) -> str | None:
    """Return a cause if all wells are new, unless they continue the imported wells at the same rate."""
    times = _read_well_times(plans)
    if not times or not times.keys().isdisjoint(previous["wells"]):
        return None
    last_time, interval = previous.get("timing") or (0, 0)
    if interval >= _MIN_WELL_SECONDS and 0 <= min(times.values()) - last_time <= min(
        _MAX_PAUSE_WELLS * interval, 3600 * MAX_PAUSE_HOURS
    ):
        return None
    return "there is no barcode and no well in common, and the files were not written in one sequence"


def _read_well_times(plans: Sequence[SitePlan]) -> dict[str, float]:
    """Return the modification time of each well that has a file, from the last plane of each site."""
    times: dict[str, float] = defaultdict(float)
    for plan in plans:
        stamps = (read_stamp(plan.planes[index].path) for index in sorted(plan.planes, reverse=True))
        if stamp := next(filter(None, stamps), None):
            times[plan.well] = max(times[plan.well], stamp[1] / 1e9)
    return dict(times)


def _build_conflict_error(plate: Path, record: PlateRecord, previous: PlateRecord, cause: str) -> InputError:
    source, settings = record["origin"]["source"], record["imported"]["settings"]
    pattern = ["--pattern", settings["pattern"]] if record["imported"]["importer"] == "pattern" else []
    command = shlex.join(["platewise", "import", source, str(plate), *pattern, "--overwrite"])
    return InputError(
        f"{source} is not the plate that was imported from {previous['origin']['source']} to {plate}: "
        f"{cause}. To keep both, import it to another path; for `platewise run`, rename its directory. "
        f"To replace the earlier plate, run `{command}`."
    )
