"""Reading a table that lists images by well."""

from pathlib import Path

from ..._utils.tables import MAX_CELLS, translate_table_errors
from ...errors import InputError
from ..maps.layouts import TextTable, find_well_columns, is_well_header, parse_wells, read_well_table


def read_image_table(path: Path) -> tuple[TextTable, list[str]]:
    """Read a table as `read_well_table` does, but also from Parquet, and with ``nan`` as an empty cell.

    Parameters
    ----------
    path
        A Parquet file, or any file that `read_well_table` accepts.

    Returns
    -------
    tuple[TextTable, list[str]]
        The table of text cells, and the standard well name of each row.

    Raises
    ------
    InputError
        If the file cannot be read, has no well column, or has an invalid well name.
    """
    table, wells = _read_parquet(path) if path.suffix.lower() == ".parquet" else read_well_table(path)
    columns = {
        name: ["" if cell.lower() == "nan" else cell for cell in cells]
        for name, cells in table.columns.items()
    }
    return TextTable(columns, table.row_numbers), wells


def _read_parquet(path: Path) -> tuple[TextTable, list[str]]:
    import polars as pl

    with translate_table_errors(path):
        frame = pl.scan_parquet(path, glob=False)
        names = frame.collect_schema().names()
        if frame.select(pl.len()).collect().item() * len(names) > MAX_CELLS:
            raise InputError(f"{path} is over the limit of {MAX_CELLS:,} cells. Split it by plate.")
        text = frame.select(pl.all().cast(pl.String).fill_null("").str.strip_chars()).collect()
    if not is_well_header(names):
        raise InputError(f"{path} has no well column. Add the column Metadata_Well.")
    table = TextTable(text.to_dict(as_series=False), list(range(1, text.height + 1)))
    return table, parse_wells(table, find_well_columns(table), str(path))
