"""Recognizing the columns that are not measurements of a phenotype, in any vendor's spelling."""

import functools
import re
from collections.abc import Sequence

from ...columns import METADATA, is_position

ACQUISITION, LAYOUT, IDENTIFIER, BOOKKEEPING, POSITION, TEXT = (
    "acquisition", "plate layout", "identifier", "CellProfiler bookkeeping", "position", "text",
)  # fmt: skip
"""The reasons why a column is not a feature."""

_COUNTABLE_TERMS = "field site fov plane slice frame timepoint tile"
_ACQUISITION_TERMS = (
    f"{_COUNTABLE_TERMS} row col column well plate barcode time timestamp date elapsed temperature temp co2 "
    "o2 humidity exposure focus autofocus position stage offset coordinate wavelength binning magnification "
    "objective gain laser lamp series cycle acquisition imaging scan images x y z t"
)
_ACQUISITION_QUALIFIERS = (
    "acq measurement meas read run order sequence duration start end at of in on since target actual "
    "set setpoint chamber ambient incubator absolute abs relative rel image point step stamp name label "
    "index idx number nr no id analyzed analysed acquired imaged valid used pos coord center height top left "
    "power camera pixel view incubation unix epoch clock level concentration"
)
_LAYOUT_TERMS = (
    "compound drug treatment dose concentration conc molarity dilution replicate rep batch gene sirna sgrna "
    "guide control condition group sample experiment run day hour passage seeding seeded moi donor line type"
)
_LAYOUT_QUALIFIERS = (
    "log final stock cell density biological technical name number nr no index id per well time duration"
)
_UNITS = "s sec second ms min minute h hr hour day c deg celsius percent m um nm mm px ml ug ng"
_COUNT_WORDS = frozenset({"count", "total", "n", "num"})
_NUMBERED_NOUNS = "object|obj|image|table|measurement|analysis|evaluation|screen|track|roi|record|sequence"

_IDENTIFIER = re.compile(
    rf"(.* )?(id|uid|guid|uuid|objectid)|((({_NUMBERED_NOUNS}) ?)?(number|num|nr|no|index|idx|id))|"
    r".*\bobject no\b.*|cell ?(index|id)|level \d"
)
_SETTING = re.compile(
    r"\b(position|centroid|center|centre|location|coordinates?|cg|stage) [xyz]\b|"
    r"\b[xyz] (position|centroid|center|centre|location|coordinates?|coord|offset)\b|"
    r"\b(left|top) border\b|^bounding ?box$|^exposure\b|\bexposure time\b|\btemperature\b|\btime ?stamp\b|"
    r"\bfocus (score|offset|position|height|error)\b|^(number of )?(field|site|image)s per well$"
)
_CELLPROFILER_MARKER = re.compile(r"(Image_)?(ImageNumber$|(ExecutionTime|ModuleError|FileName|URL)_)")
_CELLPROFILER_BOOKKEEPING = re.compile(
    r"(Image_)?((Objects)?(FileName|PathName|URL|Series|Frame|Channel)|ChannelType|ExecutionTime|ModuleError|"
    r"MD5Digest|Scaling|Width|Height|Group|ImageSet|ImageQuality|Threshold|Thumbnail|Align|Crop|[CTZ])_"
)
_CELL_POPULATION = (
    r"((all|total|valid|selected|final|filtered|non border) )*(cells?|nuclei|nucleus|nuclear)"
    r"( (selected|final|filtered))*"
)
_CELL_COUNT = re.compile(
    rf"(image )?((count|number|num|no|n)( of)? )?{_CELL_POPULATION}( (count|number( of objects)?))?"
    r"( per well)?|(valid |selected )?object count|(cell|nuclei)count"
)
_SITE_COUNT = re.compile(r"(number of )?analy[sz]ed fields|fields analy[sz]ed|valid field count")


@functools.lru_cache(16)
def find_non_features(columns: tuple[str, ...]) -> dict[str, str]:
    """Return the reason for each column whose name shows that it is not a feature.

    ``Metadata_`` columns are not listed. A name is an acquisition or layout column if it consists only of
    that subject's terms, so ``Acquisition Time [s]`` is one and ``Doubling Time`` is not.
    """
    is_cellprofiler = any(map(_CELLPROFILER_MARKER.match, columns))
    reasons = {}
    for column in (column for column in columns if not column.startswith(METADATA)):
        words = split_words(column)
        if is_position(column):
            reasons[column] = POSITION
        elif is_cellprofiler and _CELLPROFILER_BOOKKEEPING.match(column):
            reasons[column] = BOOKKEEPING
        elif _is_acquisition(words) or (words == "height" and "width" not in map(split_words, columns)):
            reasons[column] = ACQUISITION
        elif _consists_of(words.removeprefix("log 10 ").split(), _LAYOUT_TERMS, _LAYOUT_QUALIFIERS):
            reasons[column] = LAYOUT
        elif _IDENTIFIER.fullmatch(words):
            reasons[column] = IDENTIFIER
    return reasons


def is_cell_count(column: str) -> bool:
    """Return whether a name denotes the number of all cells, as opposed to that of a subpopulation."""
    words = split_words(column)
    if words in ("cell", "cells", "nucleus", "nuclei", "nuclear"):  # "Nuclei (Mean)" may be an intensity
        return column.strip().casefold() in ("cells", "nuclei", "# cells", "# nuclei")
    return "%" not in column and _CELL_COUNT.fullmatch(words) is not None


def find_site_count(columns: Sequence[str]) -> str | None:
    """Return the column with the number of analyzed sites of each well."""
    return next((column for column in columns if _SITE_COUNT.fullmatch(split_words(column))), None)


@functools.lru_cache(2**14)
def split_words(column: str) -> str:
    """Return a name as lowercase words with single spaces, without bracketed units or module names."""
    name = re.sub(r"\[[^\[\]]*\]|\([^()]*\)", " ", column).replace("µ", "u").replace("₂", "2")
    name = re.sub(r"(?<=[a-z])(?=[A-Z][A-Za-z]|[XYZ]\b|\d)|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    words = " ".join(re.findall(r"[^\W_]+", name.casefold()))
    return re.sub(r"^(image )?metadata ", "", re.sub(r"\b(c?o) 2\b", r"\g<1>2", words))


def _is_acquisition(text: str) -> bool:
    if _SETTING.search(text):
        return True
    words = text.split()
    # "Field Count" is an acquisition column, but "Focus Count" and "T Count" are read-outs.
    terms = _ACQUISITION_TERMS if _COUNT_WORDS.isdisjoint(words) else f"{_COUNTABLE_TERMS} image"
    return _consists_of([word for word in words if word not in _COUNT_WORDS], terms, _ACQUISITION_QUALIFIERS)


def _consists_of(words: list[str], terms: str, qualifiers: str) -> bool:
    """Return whether `words` has one of `terms`, and otherwise only `qualifiers` and units."""
    term, qualifier = _compile_vocabulary(terms, qualifiers)
    others = [word for word in words if not term.fullmatch(word)]
    return len(others) < len(words) and all(map(qualifier.fullmatch, others))


@functools.cache
def _compile_vocabulary(terms: str, qualifiers: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return patterns for a term and a qualifier. A term may be plural, or joined as in ``wellrow``."""
    term, qualifier = terms.replace(" ", "|"), qualifiers.replace(" ", "|")
    long_term = "|".join(word for word in terms.split() if len(word) > 2)
    joined = f"({long_term}|{qualifier})?({long_term})s?({qualifier}|[xyz])?|pos[xyz]|[xyz]pos|{term}"
    return re.compile(joined), re.compile(f"({qualifier}|{_UNITS.replace(' ', '|')})s?")
