"""Detection of a channel's role from the words in its name.

Roles are part of a stored identity, so a name whose role is correct must keep that role in later releases.
"""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import cache

_SEPARATOR = "[ _./-]?"

_DYES = ("dapi", "hoechst", "draq5", "h33342", "h33258")
_NUCLEAR_WORDS = ("dna", "nuclei", "nucleus", "nuclear", "nuc", "h2b")
_NUCLEAR_MARKERS = (
    "damage", "repair", "breaks?", "synthesis", "replication", "methyl(ation|ated)?", "foci", "fish", "edu",
    "brdu", "g?h2ax", "pk(cs)?", "pol(ymerase)?", "ligase", "ss", "mt", "mito(chondrial?)?", "cytosolic",
    "cytoplasmic", "viral", "plasmid", "phospho", "envelope", "membrane", "pores?", "speckles?", "lamina?",
    "micro", "dead", "apoptotic",
)  # fmt: skip
"""Next to one of these, a word such as DNA names a marker that only some nuclei or parts of them have."""

_BODY_DYES = (
    "agp", "syto", "phalloidine?", "phallo?", f"ph{_SEPARATOR}golgi", "wga", "cell ?mask", "cell ?tracker",
    "calcein",
)  # fmt: skip
_BODY_WORDS = ("rna", "actin", "tubulin", "cyto", "cytoplasm")
_BODY_MARKERS = (
    f"(m|si|sh|mi|s?g|ds|lnc|viral){_SEPARATOR}rna", f"rna{_SEPARATOR}(pol(ymerase)?|(sm)?fish|scope|foci)",
    f"cyto{_SEPARATOR}(c(?![0-9])|id|tox)", f"(gamma|g|\N{GREEK SMALL LETTER GAMMA}){_SEPARATOR}tubulin",
)  # fmt: skip

_TRANSMITTED_METHODS = (
    "bright[ _-]?field", "dark[ _-]?field", "(?!(?-i:HbF))(?:[hl]|highz|lowz)?bf", "transmitted", "dic",
    "dpc", f"phase{_SEPARATOR}contrast", "phc", f"t{_SEPARATOR}pmt", "esid", "transillumination",
)  # fmt: skip
_TRANSMITTED_WORDS = ("transmission", "trans", "tl", "phase")
_TRANSMITTED_MARKERS = (
    "golgi", "tgn", "membrane", "synaptic", "edu", "brdu", "pcna", "fucci", "cell ?cycle", "separat(ion|ed)",
    "tl1a", "snare", "endothelial", "trans-?activat(or|ion)",
    f"(s|m|g[012]|inter|pro|prometa|meta|ana|telo|fluid){_SEPARATOR}phase",
)  # fmt: skip

_NEUTRAL_WORDS = (
    # Acquisition and processing
    "orig", "raw", "corr(ected)?", "resized", "image", "img", "channel", "chan", "ch", "c", "w", "x", "z",
    "nm", "ms", "max", "mip", "proj(ection)?", "confocal", "widefield", "cycle", "round", "live", "fixed",
    "cells?", "all", "total",
    # Reagents
    "(counter)?stain(ing|ed)?", "dye", "label", "marker", "mask", "content", "hcs", "id", "sir", "spy",
    "light", "spot", "histone", "nls",
    # Fluorophores and colors
    "uv", "violet", "blue", "cyan", "green", "yellow", "orange", "red", "far", "deep", "nir", "alexa",
    "fluor", "af", "cy", "fitc", "tritc", "m", "e", "i", "mi", "td", "tag", "[mei]?[bcgyr]fp", "m?cherry",
    "m?scarlet", "m?ruby", "m?kate", "m?neon", "m?turquoise", "m?venus", "(td)?tomato",
)  # fmt: skip
"""Words that do not change what a channel shows."""


class _NuclearRank(IntEnum):
    """How reliably a name identifies a stain of all nuclei. The lowest value takes the role."""

    DYE = 0
    NUCLEI = 1
    HISTONE = 2
    """A fusion protein, which untransfected cells lack."""
    QUALIFIED = 3
    """A name with an unknown word, such as dsDNA."""


@cache
def _compile_word_pattern(words: tuple[str, ...]) -> re.Pattern[str]:
    # A word ends at a non-letter or at a change of case, as in "OrigDNA" and "HOECHST33342".
    start, end = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))", r"(?:(?![A-Za-z])|(?=[A-Z][a-z]))"
    return re.compile(f"{start}(?i:{'|'.join(words)}){end}")


def _has_word(name: str, *words: str) -> bool:
    return _compile_word_pattern(words).search(name) is not None


def _rank_nuclear_name(name: str) -> _NuclearRank | None:
    if name.casefold() == "dna" or _has_word(name, *_DYES):  # "DNA" skips compiling the long patterns.
        return _NuclearRank.DYE
    words = re.sub("(?<=[a-z])(?=[A-Z][A-Za-z])", " ", name)  # Separates a prefix, as in "mtDNA".
    if not _has_word(name, *_NUCLEAR_WORDS) or _has_word(words, *_NUCLEAR_MARKERS):
        return None
    if re.search("[A-Za-z]", _compile_word_pattern(_NUCLEAR_WORDS + _NEUTRAL_WORDS).sub("", words)):
        # With an unknown word, "nuclear" and "nuc" give the location of a marker, as in "p65_nuc".
        return _NuclearRank.QUALIFIED if _has_word(name, "dna", "nuclei", "nucleus", "h2b") else None
    if _has_word(name, "dna"):
        return _NuclearRank.DYE
    return _NuclearRank.HISTONE if _has_word(name, "h2b") else _NuclearRank.NUCLEI


def find_nuclear_candidates(names: Sequence[str]) -> tuple[str, ...]:
    """Return the names that are most likely to be the nuclear stain. Several names are a tie."""
    ranks = {name: rank for name in names if (rank := _rank_nuclear_name(name)) is not None}
    return tuple(name for name, rank in ranks.items() if rank == min(ranks.values()))


def is_body_stain(name: str) -> bool:
    """Return whether `name` is that of a stain that fills the cell body."""
    return _has_word(name, *_BODY_DYES) or (
        _has_word(name, *_BODY_WORDS) and not _has_word(name, *_BODY_MARKERS)
    )


def is_transmitted_light(name: str) -> bool:
    """Return whether `name` is that of a transmitted-light channel."""
    return _has_word(name, *_TRANSMITTED_METHODS) or (
        _has_word(name, *_TRANSMITTED_WORDS) and not _has_word(name, *_TRANSMITTED_MARKERS)
    )
