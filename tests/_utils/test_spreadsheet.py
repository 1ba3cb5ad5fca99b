import csv

import polars as pl
import pytest

from platewise import write_table

FORMULAS = ["=1+1", "+cmd", "-A1", "@SUM(A1)", "\t=1", " =1", "\r=1"]
SAFE_VALUES = ["-", "+", "-1.5", "+3e-2", "a=b", 'says "hi", twice', "line\nbreak", "007", "µM"]


@pytest.mark.parametrize(("name", "separator"), [("table.csv", ","), ("table.TSV", "\t")])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_escapes_only_formulas(tmp_path, name, separator, dtype):
    table = pl.DataFrame({"=Name": pl.Series([*FORMULAS, *SAFE_VALUES, None], dtype=dtype), "Value": -0.1})
    with write_table(table, tmp_path / name).open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["'=Name", "Value"]
    assert rows == [[text, "-0.1"] for text in [*("'" + formula for formula in FORMULAS), *SAFE_VALUES, ""]]


def test_writes_unescaped_parquet_into_directory(tmp_path):
    table = pl.DataFrame({"Name": FORMULAS})
    assert write_table(table, tmp_path / "new", name="scores") == tmp_path / "new" / "scores.parquet"
    assert pl.read_parquet(tmp_path / "new" / "scores.parquet").equals(table)
