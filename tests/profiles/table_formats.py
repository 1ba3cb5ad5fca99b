"""Random screens, and writers for each program's export format."""

import csv
import io
import sqlite3
from contextlib import closing

import numpy as np
import openpyxl
import pandas as pd

from platewise.plates import format_well

FEATURES = ["Area", "Signal"]
KEYS = ["plate", "well"]


def simulate_cells(rng):
    """Return cells in a random subset of the wells of one to three plates of a random size."""
    row_count, column_count = [(2, 3), (8, 12), (16, 24), (32, 48)][rng.integers(4)]
    indices = rng.choice(row_count * column_count, rng.integers(3, 7), replace=False).tolist()
    positions = [(index // column_count + 1, index % column_count + 1) for index in indices]
    records, image_number = [], 0
    for plate in ["000123", "1E4", "Plate µ"][: rng.integers(1, 4)]:
        for row, column in positions:
            for site in range(1, rng.integers(3, 5)):
                image_number += 1
                key = plate, format_well(row, column), row, column, site, image_number
                records += [(*key, number) for number in range(1, rng.integers(3, 6))]
    cells = pd.DataFrame(records, columns=[*KEYS, "row", "column", "site", "image", "object"])
    cells[FEATURES] = rng.normal(100, 30, (len(cells), 2)).round(4)
    cells.loc[rng.integers(len(cells)), "Signal"] = np.nan
    return cells


def reduce_cells(cells, level):
    """Return the rows that a program exports at `level`."""
    if level == "cell":
        return cells
    keys = [*KEYS, "row", "column", *(["site", "image"] if level == "site" else [])]
    return cells.groupby(keys, sort=False)[FEATURES].mean().reset_index()


def format_rows(rows, names, separator="\t", **options):
    """Return the columns that `names` renames as text, in that order."""
    selected = rows[[name for name in names if name in rows]].rename(columns=names)
    return selected.to_csv(sep=separator, index=False, lineterminator="\n", na_rep="NaN", **options)


def write_generic(directory, rows, rng):
    names = {
        "plate": rng.choice(["Barcode", "plate_name", "Metadata_Plate", "Plate ID"]),
        "well": rng.choice(["Well", "WELL LABEL", "well_id"]),
        "site": rng.choice(["Site", "FOV", "FieldIndex"]),
        "object": rng.choice(["ObjectNumber", "OBJECT ID", "CellNumber"]),
    }
    if "object" in rows or rng.random() < 0.5:
        rows = rows.sample(frac=1, random_state=rng)
    separator, decimal = [",.", "\t.", ";,", "\t,"][rng.integers(4)]
    text = format_rows(rows, names | {name: name for name in FEATURES}, separator, decimal=decimal)
    (directory / "results.csv").write_text(text, rng.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="\r\n")
    return directory / "results.csv"


def write_parquet(directory, rows, rng):
    rows.drop(columns="image", errors="ignore").rename(columns={"object": "ObjectNumber"}).to_parquet(
        directory / "results.parquet", row_group_size=7
    )
    return directory / "results.parquet"


def write_workbook(directory, rows, rng):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Results")
    text = format_rows(rows, {name: name for name in [*KEYS, "site", "object", *FEATURES]}, ",")
    for row in [["Screen of May"], [], *csv.reader(io.StringIO(text))]:
        sheet.append(row)
    workbook.save(directory / "results.xlsx")
    return directory / "results.xlsx"


def write_harmony(directory, rows, rng):
    names = {"row": "Row", "column": "Column", "time": "Timepoint", "site": "Field", "object": "Object No"}
    names |= {name: f"Cells - {name}" for name in FEATURES}
    if "object" not in rows:
        names |= {"fields": "Number of Analyzed Fields"}
    names |= {"seconds": "Time [s]", "custom": "Pretreatment µM"}
    rows = rows.assign(time=0, fields=4, seconds=rng.random(len(rows)), custom=rows["row"])
    population = "Population\tPopulation - Cells\n" * ("object" in rows)
    paths = []
    for index, (plate, part) in enumerate(rows.groupby("plate")):
        text = f"Database Name\tODA\nPlate Name\t{plate}\nEvaluation\tEvaluation1\n{population}\n[Data]\n"
        paths.append(directory / f"{index}_PlateResults.txt")
        paths[-1].write_text(text + format_rows(part, names).replace("\n", "\t\n"), "utf-8", newline="\r\n")
    return directory


def write_columbus(directory, rows, rng):
    names = {"screen": "ScreenName", "plate": "PlateName", "id": "PlateID", "measurement": "MeasurementID"}
    names |= {
        "well": "WellName",
        "row": "Row",
        "column": "Column",
        "site": "Field",
        "object": "Object Number",
    }
    ids = rows.groupby("plate").ngroup() + 500
    rows = rows.assign(screen="S", id=ids, measurement=ids + 50)
    text = format_rows(rows, names | {name: f"Cells - {name}" for name in FEATURES})
    (directory / "S[1].result.1.txt").write_text(text, "utf-8")
    return directory / "S[1].result.1.txt"


def write_metaxpress(directory, rows, rng):
    names = {"id": "Plate ID", "well": "Well Name", "site": "Site ID", "object": "Cell ID"}
    names |= {name: f"{name} (Assay)" for name in FEATURES}
    blocks = [
        f'ATF\t1\n2\t6\n"Barcode [Plate Info]={plate}"\n"Plate Name [Plate Info]=Example"\n'
        + format_rows(part.assign(id=index), names, quoting=csv.QUOTE_NONNUMERIC)
        for index, (plate, part) in enumerate(rows.groupby("plate"))
    ]
    text = "".join(block.rstrip() if rng.random() < 0.5 else block for block in blocks)
    (directory / "export.txt").write_text(text, "utf-8", newline="\r\n")
    return directory / "export.txt"


IMAGE_NAMES = {
    "image": "ImageNumber",
    "plate": "Metadata_Plate",
    "well": "Metadata_Well",
    "site": "Metadata_Site",
}


def write_cellprofiler_csv(directory, rows, rng):
    """Write one export, or one for each site as a cluster job does."""
    names = {"image": "ImageNumber", "object": "ObjectNumber", **{name: name for name in FEATURES}}
    is_split = rows["image"].nunique() < 12
    for index, part in rows.groupby(rows["image"] * is_split):
        (directory / str(index)).mkdir()
        part = part.assign(image=1) if is_split else part
        images = part.drop_duplicates("image").assign(seconds=index)
        text = format_rows(images, {"seconds": "ExecutionTime_01Images", **IMAGE_NAMES}, ",")
        (directory / f"{index}/MyExpt_Image.csv").write_text(text, "utf-8")
        (directory / f"{index}/MyExpt_Cells.csv").write_text(format_rows(part, names, ","))
    return directory


def write_two_header_rows(directory, rows, rng):
    text = format_rows(
        rows, IMAGE_NAMES | {"object": "ObjectNumber"} | {name: name for name in FEATURES}, ","
    )
    (directory / "Cells.csv").write_text("Image,Image,Image,Image,Cells,Cells,Cells\n" + text, "utf-8")
    return directory / "Cells.csv"


def write_sqlite(directory, rows, rng):
    """Write a table for each object, one table for all objects, or cytominer-database's layout."""
    layout = rng.integers(3)
    image_table, object_table = [
        ("E_Per_Image", "E_Per_Cells"),
        ("Per_Image", "Per_Object"),
        ("Image", "Cells"),
    ][layout]
    if layout == 2:
        rows = rows.assign(table=rows["image"], image=1)
    keys = {"image": "ImageNumber"} | ({"table": "TableNumber"} if layout == 2 else {})
    image_names = {key: f"Image_{name}" for key, name in IMAGE_NAMES.items()} | keys
    object_names = keys | {"object": "ObjectNumber" if layout else "Cells_Number_Object_Number"}
    object_names |= {name: f"Cells_{name}" for name in FEATURES}
    with closing(sqlite3.connect(directory / "My #1.db")) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        for table, names in ((image_table, image_names), (object_table, object_names)):
            rows[list(names)].drop_duplicates().rename(columns=names).to_sql(table, connection, index=False)
    return directory / "My #1.db"


WRITERS = [
    *(
        (writer, level)
        for writer in (write_generic, write_parquet, write_harmony, write_columbus, write_metaxpress)
        for level in ("well", "site", "cell")
    ),
    *(
        (writer, "cell")
        for writer in (write_workbook, write_cellprofiler_csv, write_two_header_rows, write_sqlite)
    ),
]
