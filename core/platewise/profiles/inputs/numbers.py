"""Converting columns of text to numbers."""

import numpy as np
import polars as pl

from ...columns import METADATA
from ...errors import InputError

MISSING_MARKERS = (
    "", "na", "n/a", "#n/a", "nan", "none", "null", "-", "#div/0!", "#num!", "#value!", "1.#qnan", "-1.#ind",
    "1.#inf", "-1.#inf", "∞", "-∞",
)  # fmt: skip
MAX_VALUE = float(np.finfo(np.float32).max)
_GROUPED_NUMBER = r"^\s*-?\d+([,.\s]\d+)+\s*$"
"""A number with thousands separators or a decimal comma. It must not turn a feature into metadata."""


def parse_numbers(block: pl.DataFrame, name: str, first_row: int = 0) -> tuple[np.ndarray, list[str]]:
    """Return the block as floats, and the names of its columns that contain text but no number.

    `first_row` is the index of the block's first row in the table `name`.
    """
    texts = block.select(~pl.selectors.numeric() & ~pl.selectors.boolean()).cast(pl.String)
    parsed = texts.cast(pl.Float64, strict=False)
    text_columns, replacements = [], []
    for text, numbers in zip(texts, parsed, strict=True):
        if numbers.null_count() > text.null_count():
            stripped = text.str.strip_chars()
            replacements.append(numbers := stripped.cast(pl.Float64, strict=False))
            is_invalid = numbers.is_null() & ~stripped.str.to_lowercase().is_in(MISSING_MARKERS).fill_null(
                True
            )
            if is_invalid.any() and (
                numbers.is_finite().any() or text.filter(is_invalid).str.contains(_GROUPED_NUMBER).all()
            ):
                row = is_invalid.arg_true()[0]
                raise build_mixed_column_error(
                    name, text.name, f"{text[row]!r:.100} in data row {first_row + row + 1}"
                )
            text_columns += [text.name] * is_invalid.any()
    if texts.width == block.width:
        block = parsed.with_columns(replacements)
    elif texts.width or set(block.dtypes) != {pl.Float64}:
        block = block.with_columns(parsed).with_columns(replacements).cast(pl.Float64)
    values = block.to_numpy(writable=True)
    values[(values > MAX_VALUE) | (values < -MAX_VALUE)] = np.nan
    return values, text_columns


def build_mixed_column_error(name: str, column: str, text: str) -> InputError:
    """Return the error for a feature that contains `text` among its numbers."""
    return InputError(
        f"{name} has {text} of the feature {column}. Write it as a plain number, or name the column "
        f"{METADATA}{column} if it is not a feature."
    )
