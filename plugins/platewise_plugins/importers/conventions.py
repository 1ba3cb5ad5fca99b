"""The file naming conventions of microscopes, for directories that have no index."""

import re
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Convention:
    """The names that one instrument or program gives to its images."""

    name: str
    pattern: str
    """It matches a relative path without the suffix, and has the groups of ``--pattern``. Further groups are
    ``variant``, ``order`` (the position of a named channel) and ``component`` (a channel's number in a list
    of names)."""
    suffixes: str = "tiff?|png|jpe?g|bmp"
    subdirectory: str = ""
    """A pattern for the subdirectories that are part of the plate."""
    variants: tuple[str, ...] = ()
    """Patterns for the group ``variant``, least processed first. Only the first that occurs is imported."""
    has_barcode: bool = False
    """Whether the group ``plate`` identifies a plate. Otherwise it only separates a directory's plates."""

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """The expression for a whole relative path."""
        return re.compile(rf"(?:{self.pattern})\.(?i:{self.suffixes})")


_ROW = "(?:[A-Z]|A[A-F])"
_WELL, _SHORT_WELL = rf"(?P<well>{_ROW}\d\d)", rf"(?P<well>{_ROW}\d\d?)"
_PREFIX = "(?:(?P<plate>[^/]*)_)?"
_INCUCYTE_CHANNEL = "(?i:phase|bright ?field|bf|green|red|orange|nir|[gr]fp|mcherry)"
_MICRO_MANAGER_POSITION = rf"{_SHORT_WELL}-Site_(?P<site>\d+)"
_NIS_CHANNEL = r"(?:_Channel(?P<channel>[^/]+?))?"

CONVENTIONS = (
    Convention(
        "IN Cell",
        rf"(?:(?P<plate>[^/]*)[_ ])?(?P<row>{_ROW})(?: - )?(?P<column>\d\d?)\((?=fld|wv)"
        r"(?:fld (?P<site>\d+) ?)?(?:wv (?P<channel>[^/]+?)(?: - (?P=channel))?)?(?: wix (?P<order>\d+))?"
        r"(?: z (?P<z>\d+))?(?: ?- time (?P<time>\d+)(?: - \d+ ms)?)?\)",
    ),
    Convention(
        "EVOS",
        r"(?P<plate>[^/]*)_(?P<variant>T?[RDM])_p(?P<time>\d+)(?:_z(?P<z>\d+))?_\d+_"
        rf"{_WELL}f(?P<site>\d+)(?:d(?P<channel>\d+))?",
        variants=("R", "TR", "D", "TD", "M", "TM"),
    ),
    Convention(
        "CellInsight or ArrayScan",
        rf"(?P<plate>[^/]+?)(?:i3t(?P<time>\d+)|_){_WELL}f(?P<site>\d+)(?P<variant>[do])(?P<channel>\d+)",
        suffixes="tiff?|c01|dib|png|jpe?g|bmp",
        variants=("d", "o"),
        has_barcode=True,
    ),
    Convention(
        "Cytation",
        rf"(?:(?P<plate>[^/]*?)_)??{_SHORT_WELL}_-?\d\d?_(?P<order>\d+)_(?P<site>\d+)(?:Z(?P<z>\d+))?_"
        r"(?P<variant>(?:[\w ]+\[)*)(?P<channel>[A-Za-z][^/\[\]]*?)(?: \d+,\d+)?\]*_(?P<time>\d{3,})",
        variants=("", r"\w+\[", ".+"),
    ),
    Convention(
        "Incucyte",
        rf"(?:(?P<channel>{_INCUCYTE_CHANNEL})/)?(?:(?P<plate>[^/]*?)_)??"
        rf"(?:(?P<channel_in_name>{_INCUCYTE_CHANNEL})_+)?{_SHORT_WELL}_(?P<site>\d+)_"
        r"(?P<time>\d{4}y\d\dm\d\dd_\d\dh\d\dm|\d+d\d\dh\d\dm)",
        subdirectory=_INCUCYTE_CHANNEL,
    ),
    Convention(
        "CellVoyager",
        rf"{_PREFIX}{_WELL}_T(?P<time>\d+)F(?P<site>\d+)L\d+A\d+Z(?P<z>\d+)C(?P<channel>\d+)",
        subdirectory="Images?",
        has_barcode=True,
    ),
    Convention(
        "ImageXpress",
        rf"(?:(?P<plate>[^/]*?)_)??(?:t(?P<time>\d+)_)?{_WELL}(?=_[sw]\d)(?:_s(?P<site>\d+?))?"
        r"(?:_w(?P<channel>\d+?))?(?:_z(?P<z>\d+))?(?:_?[\dA-Fa-f]{8}(?:-[\dA-Fa-f]{4}){3}-[\dA-Fa-f]{12})?",
    ),
    Convention("Opera", r"(?P<row>\d{3})(?P<column>\d{3})(?P<site>\d{3})", suffixes="flex"),
    Convention(
        "Micro-Manager",
        rf"{_MICRO_MANAGER_POSITION}/img_channel(?P<channel>\d+)_position\d+_time(?P<time>\d+)_z(?P<z>\d+)",
        subdirectory=_MICRO_MANAGER_POSITION,
    ),
    Convention(
        "Micro-Manager 1.4",
        rf"{_MICRO_MANAGER_POSITION}/img_(?P<time>\d{{9}})_(?P<channel>[^/]*)_(?P<z>\d+)",
        subdirectory=_MICRO_MANAGER_POSITION,
    ),
    Convention("Micro-Manager stacks", rf"(?P<plate>[^/]*)MMStack_{_MICRO_MANAGER_POSITION}\.ome"),
    Convention(
        "NIS-Elements",
        rf"(?:[^/]*?_)??(?:Time(?P<time>\d+)_)?Well{_SHORT_WELL}(?:_Point[^/_]*(?:_(?P<site>\d+))?)?"
        rf"(?:_ZStack(?P<z>\d+))?{_NIS_CHANNEL}_Seq\d+"
        r"(?i:_?(?:t(?P<time_in_suffix>\d+)|xy(?P<site_in_suffix>\d+)|z(?P<z_in_suffix>\d+)"
        r"|c(?P<component>\d+)))*",
    ),
    Convention(
        "OME-TIFF",
        # One digit after a prefix, as in Screen_P1, is more often a plate than a well.
        rf"(?:(?P<plate>[^/]*?)[_ -](?=Well|{_ROW}\d\d))??(?:Well_?)?{_SHORT_WELL}"
        r"(?:[_-](?i:s|f|site|field|fov)_?(?P<site>\d+))?\.ome",
        suffixes="tiff?|btf|tf8",
    ),
)
"""The first convention wins if several match equally many files. A group such as ``z_in_suffix`` is another
position of the group ``z``."""
