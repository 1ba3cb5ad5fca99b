"""Applying ``--exclude``, ``--within`` and ``--readout`` to the profiles that a screen has read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..columns import WITHIN_GROUP
from ..errors import InputError
from ..profiles.design import compute_well_statuses, select_roles
from ..profiles.exclusion import apply_exclusions
from ..profiles.groups import WellRoles, assign_groups, describe_found_groups, find_group_columns
from ..profiles.normalization import ProfileSettings
from ..profiles.readouts import add_profile_deviations, find_default_readouts, select_readouts
from ..profiles.selectors import find_column
from ..profiles.table import Profiles
from ..recipes.assays import ScreenDesign


@dataclass(frozen=True)
class ScreenInput:
    """The wells that a screen scores."""

    wells: Profiles
    within: list[str]
    """The full names of the columns that define groups."""
    messages: list[str]


def split_list(items: str | Sequence[str] | None) -> list[str]:
    """Return the items of a sequence or of a comma-separated string, without blank ones."""
    return [
        item.strip() for item in (items.split(",") if isinstance(items, str) else items or ()) if item.strip()
    ]


def select_screen_input(wells: Profiles, design: ScreenDesign, settings: ProfileSettings) -> ScreenInput:
    """Drop the excluded wells, assign the others to groups, and select the read-outs."""
    # The normalized profiles of an earlier screen have its groups.
    wells = replace(wells, metadata=wells.metadata.drop(WITHIN_GROUP, strict=False))
    wells, messages = apply_exclusions(wells, split_list(design.exclude))
    counts, measured = wells.cell_counts(settings.count_column), wells
    if readout := design.readout or find_default_readouts(wells, counts):
        wells = select_readouts(wells, readout, counts=counts, min_cells=settings.min_cells)
    if not wells.features:
        raise InputError("The profiles have no feature besides an exclusion column. Add a numeric column.")

    negative, _, treated = select_roles(
        wells.metadata, negative=design.negative, positive=design.positive, treatment=design.treatment
    )
    roles = WellRoles(negative, treated, compute_well_statuses(wells, counts, settings.min_cells) == 0)
    if design.within is None:
        within = find_group_columns(
            measured,
            roles,
            treatment=[find_column(wells.metadata, name) for name in design.treatment],
            dose=design.dose and find_column(wells.metadata, design.dose),
        )
    else:
        names = [name for name in split_list(design.within) if name.casefold() != "none"]
        within = list(dict.fromkeys(find_column(wells.metadata, name) for name in names))
    if within:
        wells = assign_groups(wells, roles, within, needs_controls=settings.reference == "controls")
        messages += [describe_found_groups(wells, within)] * (design.within is None)
    if wells.readouts:
        wells = add_profile_deviations(wells, measured, negative & roles.usable)
    return ScreenInput(wells, within, messages)
