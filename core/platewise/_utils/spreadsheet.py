"""Table output that is safe to open in a spreadsheet program."""

from pathlib import Path

import polars as pl

from .files import atomic_path

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER_OR_SIGN = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?$"


def write_table(table: pl.DataFrame, out: Path, *, name: str = "table") -> Path:
    """Write a table atomically as CSV, TSV or Parquet.

    In CSV and TSV, text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    Numbers, including those stored as text, and a single ``+`` or ``-`` are unchanged. The items of a list
    column are joined with semicolons.

    Parameters
    ----------
    table
        The table to write.
    out
        A path that ends in ``.csv``, ``.tsv`` or ``.parquet``. Any other path is treated as a directory.
    name
        If `out` is a directory, the file in it is named ``<name>.parquet``.

    Returns
    -------
    Path
        The path of the written file.
    """
    separator = {".csv": ",", ".tsv": "\t"}.get(out.suffix.lower())
    path = out if separator or out.suffix.lower() == ".parquet" else out / f"{name}.parquet"
    with atomic_path(path) as temporary_path:
        if separator is None:
            table.write_parquet(temporary_path)
        else:
            header = _escape_formulas(pl.Series(table.columns))
            text_columns = [
                _escape_formulas(_convert_to_text(column))
                for column in table
                if not column.dtype.is_numeric()
            ]
            table = table.with_columns(text_columns).rename(dict(zip(table.columns, header, strict=True)))
            table.write_csv(temporary_path, separator=separator)
    return path


def _convert_to_text(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.List):
        return column.cast(pl.List(pl.String)).list.join("; ")
    return column.cast(pl.String)


def _escape_formulas(text: pl.Series) -> pl.Series:
    is_safe = ~text.str.contains(_FORMULA) | text.str.contains(_NUMBER_OR_SIGN)
    return text.zip_with(is_safe.fill_null(True), "'" + text)
