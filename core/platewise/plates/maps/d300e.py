"""Summarizing the per-fluid columns of a Tecan D300e's "Tabular" table."""

import re
from collections.abc import Mapping, Sequence

from .layouts import match_columns
from .transfers import is_placeholder, is_solvent, parse_amount

_QUANTITY = r"(?P<quantity>conc\w*\.?|volume) ?\((?P<unit>[^()]*)\)"
_FLUID_HEADERS = (
    f"{_QUANTITY} (?P<fluid>.+)",
    rf"(?!(total|dispensed|single|well|additional|assay|final)\b)(?P<fluid>.+) {_QUANTITY}",
)
_NORMALIZATION = re.compile(r" normali[sz]ation$", re.IGNORECASE)


def summarize_fluids(columns: Mapping[str, Sequence[str]], row_count: int) -> dict[str, list[str]]:
    """Return the columns ``Compound`` and ``Dose``, unless `columns` has either, or has no fluid's column.

    The report's own "Well contents" is "2 fluids" for every combination, so it does not identify replicates.
    """
    amounts: dict[str, tuple[Sequence[str], str]] = {}
    for name, cells in columns.items():
        if match := next(
            filter(None, (re.fullmatch(form, name, re.IGNORECASE) for form in _FLUID_HEADERS)), None
        ):
            if match["quantity"].casefold() == "volume":
                amounts.setdefault(match["fluid"], (cells, f" {match['unit']}"))
            else:
                amounts[match["fluid"]] = cells, ""
    if all(map(_NORMALIZATION.search, amounts)) or match_columns(columns, "compound|dose"):
        return {}
    substances: list[dict[str, str]] = [{} for _ in range(row_count)]
    solvents: list[set[str]] = [set() for _ in range(row_count)]
    for fluid, (cells, unit) in sorted(amounts.items()):
        solvent = _NORMALIZATION.sub("", fluid)
        is_substance = solvent == fluid and not is_solvent(fluid)
        for index, cell in enumerate(cells):
            if not is_placeholder(cell) and parse_amount(cell) != 0:
                if is_substance:
                    substances[index][fluid] = cell + unit
                else:
                    solvents[index].add(solvent)
    for name in (name for name in columns if name.casefold() == "dmso %"):
        for names, cell in zip(solvents, columns[name], strict=True):
            names.update(["DMSO"] if parse_amount(cell) else [])
    wells = list(zip(substances, solvents, strict=True))
    return {
        "Compound": [" + ".join(doses or sorted(names)) for doses, names in wells],
        "Dose": [" + ".join(doses.values()) or ("0" if names else "") for doses, names in wells],
    }
