"""Parsing the time points in file names and tables: numbers, elapsed times and dates."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from ...errors import InputError

_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = r"(\d+(?:\.\d+)?) ?(ms|d(?:ays?)?|h(?:ours?|rs?)?|m(?:ins?)?|s(?:ecs?)?)"
_DURATION = re.compile(rf"(?:t_?)?(?:{_DURATION_PART}[ _-]?)+", re.IGNORECASE)
_DATE = re.compile(
    r"((?:19|20)\d\d)[-_.y]?(\d\d)[-_.m]?(\d\d)d?(?:[T _-]?(\d\d)[-_.:h]?(\d\d)(?:[-_.:m]?(\d\d)s?|m)?)?",
    re.IGNORECASE,
)


def parse_times(texts: Iterable[str]) -> dict[str, tuple[float, float | None]]:
    """Parse the time points of one plate.

    Parameters
    ----------
    texts
        Text with one number such as ``t003``, elapsed times such as ``00d04h30m`` or ``90min``, or dates
        that start with the year, such as ``2024y03m05d_10h00m`` or ``2024-03-05T10:00:00``.

    Returns
    -------
    dict[str, tuple[float, float | None]]
        `Plane.time` and `Plane.seconds` for each text. A date's seconds are its Unix time, in the local zone.

    Raises
    ------
    InputError
        If a text has none of these forms, or if the texts have different forms.
    """
    distinct = sorted(set(texts))
    numbers = {text: re.findall(r"\d+", text) for text in distinct}
    if all(map(_DURATION.fullmatch, distinct)):
        parts = {text: re.findall(_DURATION_PART, text.lower()) for text in distinct}
        units = {_get_unit_seconds(unit) for pairs in parts.values() for _, unit in pairs}
        if len(units) > 1 or any(len(found) > 1 for found in numbers.values()):
            seconds = {
                t: sum(float(n) * _get_unit_seconds(u) for n, u in pairs) for t, pairs in parts.items()
            }
            # In the smallest unit, "30min" keeps its value when "2h" is added.
            return {text: (value / min(units), value) for text, value in seconds.items()}
    if all(len(found) == 1 for found in numbers.values()):
        return {text: (float(found[0]), None) for text, found in numbers.items()}
    return {text: _parse_date(text) for text in sorted(distinct, key=lambda text: len(numbers[text]) == 1)}


def _get_unit_seconds(unit: str) -> float:
    return _SECONDS_PER_UNIT[unit if unit == "ms" else unit[0]]


def _parse_date(text: str) -> tuple[float, float]:
    try:
        if match := _DATE.fullmatch(text):
            year, month, day, hour, minute, second = map(int, match.groups("0"))
            date_time = datetime(year, month, day, hour, minute, second)
        else:
            date_time = datetime.fromisoformat(text)
        return date_time.replace(tzinfo=date_time.tzinfo or UTC).timestamp(), date_time.timestamp()
    except ValueError, OverflowError:
        raise InputError(
            f"The time {text!r} cannot be ordered. All times must be single numbers, elapsed times such as "
            "00d04h30m, or dates that start with the year."
        ) from None
