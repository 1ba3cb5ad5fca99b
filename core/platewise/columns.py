"""Standard column names, and the rule that separates features from other columns."""

import re
from collections.abc import Iterable

METADATA = "Metadata_"
PLATE = "Metadata_Plate"
WELL = "Metadata_Well"
SITE = "Metadata_Site"
TIME = "Metadata_Time"
OBJECT_NUMBER = "Metadata_ObjectNumber"
FRAME_FEATURE_PREFIX = "Image"
"""The prefix of per-frame features, used instead of a compartment name."""
TRACK_FEATURE_PREFIX = "Track"
"""The prefix of track features, used instead of a compartment name."""

TRACK = "Metadata_Track"
"""Cells and tracks: the track number, from 1 in each well. Null for the cells of a flagged frame."""
PARENT_TRACK = "Metadata_ParentTrack"
"""The track of the mother cell. Null unless the track started with a division."""
TRACK_Y = "Metadata_TrackY"
TRACK_X = "Metadata_TrackX"
"""Cells: the centroid that was tracked, in pixels."""
TRACK_START = "Metadata_TrackStart"
TRACK_END = "Metadata_TrackEnd"
"""Tracks: the first and the last time point."""

QC = "Metadata_QC_"
BORDER = "Metadata_QC_Border"
"""Cells: whether any compartment touches the edge of the site."""
FLAGS = "Metadata_QC_Flags"
"""Sites: the artifacts, missing data or failure, as text. Null if there is none."""
USED = "Metadata_QC_Used"
"""Cells and sites: whether the row is included in its well's profile."""
CELL_COUNT = "Metadata_CellCount"
"""Sites, wells and tracks: the number of cells in the profile."""
TOTAL_CELL_COUNT = "Metadata_TotalCellCount"
SITE_COUNT = "Metadata_SiteCount"
USABLE_SITE_COUNT = "Metadata_UsableSiteCount"
USABLE_AREA = "Metadata_UsableArea"
"""Sites and wells: the total area, in pixels, of the sites in the profile."""
GENERATED = "Metadata_GeneratedChannels"
"""The names of the channels that a model generated. Present only if there are any."""
IN_PLATEMAP = "Metadata_InPlateMap"
"""Present if a plate map was joined. A well that is not in the map is never a control or a treatment."""
WITHIN_GROUP = "Metadata_WithinGroup"
"""Screens: the group, such as a cell line, that has its own controls. Present only if there are groups."""
PLATEMAP_PREFIX = "Metadata_PlateMap_"
"""The prefix that replaces ``Metadata_`` for a plate map column whose name is already in use."""

_POSITION_PATTERN = re.compile(
    r"(?:^|_)(?:Location_|AreaShape_(?:Center|BoundingBoxM(?:in|ax)imum)_[XYZ]|Parent_|Number_Object_Number"
    r"|(?:(?:First|Second)Closest)?ObjectNumber|ImageNumber|TableNumber)"
)


def is_position(column: str) -> bool:
    """Return whether a column contains positions or object numbers, which do not describe a phenotype."""
    return _POSITION_PATTERN.search(column) is not None


def select_feature_columns(columns: Iterable[str]) -> list[str]:
    """Return the columns that belong in a profile.

    Parameters
    ----------
    columns
        The column names of a table.

    Returns
    -------
    list of str
        The names in their original order, without ``Metadata_`` columns, positions and object numbers.
    """
    return [name for name in columns if not name.startswith(METADATA) and not is_position(name)]
