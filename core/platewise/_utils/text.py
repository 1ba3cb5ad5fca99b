"""Text formatting for messages and reports."""

from collections.abc import Iterable

from ..columns import METADATA, QC


def format_count(count: int, noun: str) -> str:
    """Format a count with a singular or plural noun, such as ``1 well`` or ``1,536 wells``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_truncated_list(names: Iterable[object], limit: int = 8, separator: str = ", ") -> str:
    """Join the first items of a list, and count the rest.

    Parameters
    ----------
    names
        The items, which are converted with `str`.
    limit
        The maximum number of items to show.
    separator
        The text between two items.

    Returns
    -------
    str
        Text such as ``A01, B02 and 12 more``. It is empty if `names` is empty.
    """
    names = list(names)
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return separator.join(map(str, names[:limit])) + suffix


def strip_column_prefix(column: str) -> str:
    """Remove the ``Metadata_QC_`` or ``Metadata_`` prefix from a column name."""
    return column.removeprefix(QC).removeprefix(METADATA)
