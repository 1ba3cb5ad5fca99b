"""Comparing the images in a source with those that were imported from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ...errors import InputError
from .plan import SitePlan
from .records import SiteRecord
from .sampling import read_planes
from .site_import import SiteImporter
from .source_files import read_stamp
from .stored_site import is_same_image

type _State = Literal["unchanged", "changed", "damaged"]


@dataclass
class Comparison:
    """The wells that have a source image in each state. A well may be in several lists, or in none."""

    wells: dict[_State, dict[str, None]] = field(
        default_factory=lambda: {"unchanged": {}, "changed": {}, "damaged": {}}
    )

    def list_wells(self, *states: _State) -> list[str]:
        """Return the wells that have an image in any of `states`."""
        return list({well: None for state in states for well in self.wells[state]})


def compare_images(
    site_importer: SiteImporter,
    plans: Sequence[SitePlan],
    records: Mapping[tuple[str, int], SiteRecord],
    *,
    stop_if_unchanged: bool,
) -> Comparison:
    """Compare the imported sites with their files. Only sites whose files have new stamps are read."""
    comparison, modified = Comparison(), []
    for plan in plans:
        if not (record := records[plan.key]).get("planes"):
            continue
        if site_importer.has_same_files(plan, record) and site_importer.has_source_files(plan, record):
            comparison.wells["unchanged"][plan.well] = None
            if stop_if_unchanged:
                return comparison
        else:
            modified.append(plan)
    for plan in modified:
        if plan.well not in comparison.wells["changed"] or not comparison.wells["unchanged"]:
            for state in _compare_channels(site_importer, plan, records[plan.key]):
                comparison.wells[state][plan.well] = None
        if stop_if_unchanged and comparison.wells["unchanged"]:
            break
    return comparison


def _compare_channels(site_importer: SiteImporter, plan: SitePlan, record: SiteRecord) -> Iterator[_State]:
    """For one source image of each imported channel, yield how it compares with that time point."""
    site = site_importer.get_site(*plan.key)
    try:
        time_count, channel_count, z_count = site.image.array.shape[:3]
    except InputError:
        return
    if "time_values" not in record and max(time_count, plan.time_count) > 1:
        return  # 0.1.0 did not record which time points it stored
    time_indices = {value: index for index, value in enumerate(record.get("time_values", plan.time_values))}
    missing, compared_channels = set(map(tuple, record["missing"])), set()
    for (source_time, channel, z), plane in sorted(plan.planes.items()):
        time = time_indices.get(plan.time_values[source_time])
        if time is None or (time, channel, z) in missing or channel in compared_channels:
            continue
        if not read_stamp(plane.path):
            continue
        compared_channels.add(channel)
        pixels = next(read_planes(site_importer.importer, str(plane.path), [plane]))
        # A new channel or z plane may have shifted the indices.
        stored_planes = (site.read_plane((time, c, k)) for c, k in np.ndindex(channel_count, z_count))
        if not any(is_same_image(pixels, stored_pixels) for stored_pixels in stored_planes):
            if any(site.read_plane((time, c, k)) is not None for c, k in np.ndindex(channel_count, z_count)):
                yield "damaged" if isinstance(pixels, Exception) or not pixels.any() else "changed"
        elif not isinstance(pixels, Exception) and pixels.min() != pixels.max():  # any plate has blank images
            yield "unchanged"
