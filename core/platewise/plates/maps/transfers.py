"""Reducing a dispenser's transfers to one row for each destination well."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum

from ...errors import InputError
from .layouts import match_columns
from .well_columns import SOURCE, SOURCE_WELL

type Row = Mapping[str, str]
type WellKey = tuple[str, ...]

BACKFILL_VOLUME = "Backfill Volume"
REQUESTED_VOLUME = "(transfer|xfer|dispensed?)?vol(ume)?([nuμ]l)?"
_ACTUAL_VOLUME = "actual(transfer)?vol(ume)?([nuμ]l)?"
_ADDITIVE = f"{REQUESTED_VOLUME}|{_ACTUAL_VOLUME}|(destination|dispensed)conc(entration)?(.?m)?"
_AMOUNT = ".*(vol|conc|dose)(?!.*units?$).*"
_NAME = (
    "(compound|cpd|sample|drug|treatment|reagent|substance|perturbation|gene|sirna)(name|id)?|(fluid)?name"
)
_PLACEHOLDERS = ("", "n/a", "na", "none", "-", "unknown", "unknownbarcode")
_SUCCESS = re.compile(
    r"ok|succe\w+|completed?|done|pass(ed)?|transferred|dispensed|no errors?", re.IGNORECASE
)
_FAILURE = re.compile(r"fail|error|skip|abort", re.IGNORECASE)
_SOLVENT = re.compile(
    r"(\d+ ?% ?)?(dmso|water|h2o|pbs|buffer|medium|media|ethanol|etoh|vehicle|solvent)([\W_]*\d+ ?%)?",
    re.IGNORECASE,
)
_BACKFILL = re.compile(r"back[\W_]?fill|normali[sz]ation", re.IGNORECASE)


class _Role(IntEnum):
    """A well is described by its transfers of the lowest role. The others only add volume."""

    SUBSTANCE = 0
    SOLVENT = 1
    BACKFILL = 2


def is_placeholder(cell: str) -> bool:
    """Return whether a cell is empty, or has text such as ``N/A`` that a dispenser writes for no value."""
    return cell.casefold() in _PLACEHOLDERS


def is_solvent(name: str) -> bool:
    """Return whether `name` is that of a common solvent, such as DMSO."""
    return bool(_SOLVENT.fullmatch(name))


def parse_amount(cell: str) -> float | None:
    """Return the finite number in a cell, or None."""
    try:
        return value if math.isfinite(value := float(cell)) else None
    except ValueError:
        return None


def has_outcome_columns(header: Iterable[str]) -> bool:
    """Return whether a table can record that a transfer failed."""
    return bool(match_columns(header, f"{_ACTUAL_VOLUME}|(transfer)?status"))


class TransferMerger:
    """The transfers of one table, grouped by destination plate and well.

    Parameters
    ----------
    rows
        The cells of each transfer by header, for each row number of the file.
    keys
        The destination well, and plate if there is one, of each of `rows`.
    exception_lines
        The row numbers that the report lists as exceptions.
    location
        The file and sheet, for error messages.
    """

    def __init__(
        self,
        rows: Mapping[int, Row],
        keys: Iterable[WellKey],
        exception_lines: Collection[int],
        location: str,
    ) -> None:
        self._rows, self._exception_lines, self._location = rows, exception_lines, location
        self._lines: dict[WellKey, list[int]] = defaultdict(list)
        for line, key in zip(rows, keys, strict=True):
            self._lines[key].append(line)
        header = list(next(iter(rows.values())))
        self._names = match_columns(header, _NAME)
        self._sources = match_columns(
            header, f"{SOURCE_WELL}|{SOURCE}(plate)?(name|barcode|id|row|col(umn)?|)"
        )
        self._requested = match_columns(header, REQUESTED_VOLUME)[:1]
        self._actual = match_columns(header, _ACTUAL_VOLUME)[:1]
        self._transfer_statuses = match_columns(header, "transferstatus")
        self._statuses = match_columns(header, "status")
        self._additive = set(match_columns(header, _ADDITIVE))
        self._amounts = set(match_columns(header, _AMOUNT))
        self._plates = match_columns(
            header, f"barcode|(?!{SOURCE}|intermediate|template|.*(type|well)).*plate.*"
        )
        # "Fluid Type" and "Solvent" are DMSO for a compound too.
        self._labels = self._names or match_columns(header, "(?!.*(fluid|type|solvent|vehicle|diluent)).*")
        self._backfill_labels = self._labels + match_columns(
            header, f"{SOURCE}plate(name)?|.*(group|role|type)"
        )
        self._backfill_sources = {
            self._get_source(line)
            for lines in self._lines.values()
            if lines[1:] and any(self._get_name(line) and not self._get_labeled_role(line) for line in lines)
            for line in lines
            if not self._get_name(line)
        }

    def merge_wells(self) -> tuple[dict[WellKey, Row], list[WellKey], list[int]]:
        """Return the row of each well, the wells that have none, and the row numbers of failed transfers."""
        merged, omitted, failed_lines = {}, [], list[int]()
        for key, lines in self._lines.items():
            exceptions = {tuple(self._rows[line].values()) for line in lines if line in self._exception_lines}
            # A report may list an exception again in its details.
            failed = {
                line
                for line in lines
                if self._has_failed(line) or tuple(self._rows[line].values()) in exceptions
            }
            failed_lines += failed
            row = self._merge_lines(lines, failed) if failed or lines[1:] else self._rows[lines[0]]
            if row is None:
                omitted.append(key)
            else:
                merged[key] = row
        return merged, omitted, sorted(failed_lines)

    def _merge_lines(self, lines: Sequence[int], failed: Collection[int]) -> Row | None:
        self._validate_one_plate(lines)
        lines = [line for line in lines if self._get_volume(line, self._requested) != 0] or lines
        roles = {line: self._get_role(line) for line in lines}
        lowest_role = min(roles.values())
        substances = defaultdict(list)
        for line in (line for line in lines if roles[line] == lowest_role):
            if line not in failed:
                substances[self._get_name(line) or self._get_source(line)].append(self._rows[line])
            elif self._get_volume(line, self._actual):
                return None  # The transfer stopped partway, so the dose is not the intended one.
        if not substances:
            return None
        parts = [self._sum_rows(substances[identity]) for identity in sorted(substances)]
        merged = {
            name: _join_cells([part[name] for part in parts], keep_repeats=name in self._amounts)
            for name in parts[0]
        }
        backfills = [line for line in lines if roles[line] != lowest_role and line not in failed]
        if volume := sum(
            self._get_volume(line, self._actual) or self._get_volume(line, self._requested) or 0
            for line in backfills
        ):
            merged.setdefault(BACKFILL_VOLUME, f"{volume:.12g}")
        return merged

    def _validate_one_plate(self, lines: Sequence[int]) -> None:
        lines = [line for line in lines if line not in self._exception_lines]
        for name in self._plates:
            for line in lines[1:]:
                if self._rows[line][name] != self._rows[lines[0]][name]:
                    raise InputError(
                        f"{self._location}, rows {lines[0]} and {line}, have the same destination well and "
                        f"differ in {name!r}. Rename that column Destination Plate Barcode or Source Plate."
                    )

    def _sum_rows(self, rows: Sequence[Row]) -> Row:
        """Merge the transfers of one substance."""
        if len(rows) == 1:
            return rows[0]
        merged = {}
        for name in rows[0]:
            cells = [row[name] for row in rows]
            amounts = [parse_amount(cell) for cell in cells] if name in self._additive else [None]
            if None in amounts:
                merged[name] = _join_cells(sorted(set(cells) - {""}), keep_repeats=False)
            else:
                merged[name] = f"{sum(filter(None, amounts)):.12g}"
        return merged

    def _has_failed(self, line: int) -> bool:
        row = self._rows[line]
        return (
            any(
                not (is_placeholder(row[name]) or _SUCCESS.fullmatch(row[name]))
                for name in self._transfer_statuses
            )
            or any(
                _FAILURE.search(row[name]) and not _SUCCESS.fullmatch(row[name]) for name in self._statuses
            )
            or (self._get_volume(line, self._actual) == 0 and self._get_volume(line, self._requested) != 0)
        )

    def _get_volume(self, line: int, columns: Sequence[str]) -> float | None:
        return parse_amount(self._rows[line][columns[0]]) if columns else None

    def _get_name(self, line: int) -> tuple[str, ...]:
        return tuple(cell for name in self._names if not is_placeholder(cell := self._rows[line][name]))

    def _get_source(self, line: int) -> tuple[str, ...]:
        return tuple(self._rows[line][name] for name in self._sources or self._labels)

    def _get_labeled_role(self, line: int) -> _Role:
        row = self._rows[line]
        if any(_BACKFILL.search(row[name]) for name in self._backfill_labels):
            return _Role.BACKFILL
        return _Role.SOLVENT if any(is_solvent(row[name]) for name in self._labels) else _Role.SUBSTANCE

    def _get_role(self, line: int) -> _Role:
        """An unnamed transfer is a back-fill only if its source also feeds a well with a named substance."""
        if not self._get_name(line) and self._get_source(line) in self._backfill_sources:
            return _Role.BACKFILL
        return self._get_labeled_role(line)


def _join_cells(cells: Sequence[str], *, keep_repeats: bool) -> str:
    """Join the values of a well's transfers with plus signs, or return the value that they share."""
    if len(set(cells)) <= 1 and not (keep_repeats and parse_amount(cells[0])):
        return next(iter(cells), "")
    return " + ".join(cell or "?" for cell in cells)
