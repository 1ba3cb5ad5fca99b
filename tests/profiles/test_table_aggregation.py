"""How tables of other programs become well profiles, and when they are refused."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pytest

import platewise
from platewise import InputError
from platewise.profiles import describe_table, is_table_source, read_profiles

HARMONY_PREAMBLE = "Database Name\tODA\nPlate Name\tP7\nEvaluation\tEvaluation2\n\n[Data]\n"
HARMONY_NAMES = (
    "Row\tColumn\tPlane\tTimepoint\tNuclei - Number of Objects\tBacteria - Number of Objects\t% infected\t"
    "Number of Analyzed Fields\tHeight [µm]\tTime [s]\tTemperature\tCompound\tCell Count\tSerum\t\n"
)


def write_text(directory, text, name="table.csv"):
    (directory / name).write_text(text, "utf-8")
    return directory / name


@pytest.fixture
def export(tmp_path):
    """A CellProfiler export of a foci assay, in which the well B02 has no cells."""
    write_text(
        tmp_path,
        "Count_Nuclei,Count_Spots,ExecutionTime_01,Height_DNA,ImageNumber,Mean_Nuclei_Area,"
        "Mean_Nuclei_Number_Object_Number,Metadata_Well\n"
        "2,4,0.1,512,1,15,1.5,A01\n1,2,0.2,512,2,90,1,A01\n0,0,0.3,512,3,nan,nan,B02\n",
        "Image.csv",
    )
    text = "ImageNumber,ObjectNumber,Area,Children_Spots_Count,Location_Center_X\n"
    text += "1,1,10,0,5\n1,2,20,1,6\n2,1,90,5,7\n"
    write_text(tmp_path, text, "Nuclei.csv")
    spots = "".join(f"{1 + (index > 3)},{index},{index},1\n" for index in range(6))
    write_text(tmp_path, "ImageNumber,ObjectNumber,Area,Parent_Nuclei\n" + spots, "Spots.csv")
    write_text(tmp_path, "Key,Value\nCellProfiler_Version,4.2.8\n", "Experiment.csv")
    return tmp_path


def test_harmony_time_series_gives_last_time_point(tmp_path):
    rows = "".join(
        f"2\t{column}\t1\t{time}\t{100 + column + time}\t900\t{column}\t4\t0\t"
        f"{time * 60 + column}\t37\tX\t5000\t10\t\n"
        for time in (-1, 10, 9)
        for column in (3, 4)
    )
    path = write_text(tmp_path, HARMONY_PREAMBLE + HARMONY_NAMES + rows, "PlateResults.txt")
    wells, description = read_profiles(path), describe_table(path)
    assert wells.values.tolist() == [[113, 900, 3], [114, 900, 4]]
    assert wells.cell_counts().tolist() == [113, 114]
    assert wells.numbers("Site_Count").tolist() == [4, 4]
    assert wells.numbers("Time [s]").tolist() == [603, 604]
    assert "only the last is used: Timepoint 10" in wells.notes[0]
    expected = {"format": "Harmony", "level": "well", "rows": 6, "plates": ["P7"], "wells": 2}
    assert description.items() >= expected.items()
    assert description["count_column"] == "Nuclei - Number of Objects"
    assert description["set_aside"].items() >= {"Temperature": "acquisition", "Serum": "plate layout"}.items()


def test_cells_give_medians_but_means_of_counts_and_flags(tmp_path):
    text = (
        "Well,Object No,Area,Number of Spots,Infected,X,Phase,Gene\n"
        "A1,1,10,0,0,1,G1,TP53\nA1,2,20,0,0,2,S,TP53\nA1,3,90,6,1,3,S,TP53\nA2,,,,,,,KRAS\n"
    )
    wells = read_profiles(write_text(tmp_path, text))
    np.testing.assert_allclose(wells.values, [[20, 2, 1 / 3], [np.nan] * 3])
    assert wells.metadata.select("Metadata_Gene", "Metadata_CellCount").rows() == [("TP53", 3), ("KRAS", 0)]
    assert not {"Metadata_X", "Metadata_Phase"} & set(wells.metadata.columns)


def test_sites_sum_their_counts_without_flagged_sites():
    sites = pl.DataFrame(
        {
            "Metadata_Well": ["A01"] * 3 + ["A02"],
            "Metadata_Site": [1, 2, 3, 1],
            "Metadata_QC_Used": [True, True, False, False],
            "Metadata_CellCount": [10, 20, 40, 5],
            "Metadata_TotalCellCount": [12, 23, 45, 6],
            "Area": [1.0, 2.0, 50.0, 3.0],
        }
    )
    wells = read_profiles(sites)
    np.testing.assert_array_equal(wells.values[:, 0], [1.5, np.nan])
    counts = wells.metadata.select("^Metadata_((Total)?Cell|(Usable)?Site)Count$")
    assert counts.rows() == [(30, 35, 3, 2), (0, 0, 1, 0)]


def test_vendor_site_counts_give_well_total_and_site_mean(tmp_path):
    text = "Well,Site ID,Time,Total Cells\nA1,1,0.5,10\nA1,2,0.7,20\nA1,3,0.9,60\nA2,1,1.4,40\n"
    wells = read_profiles(write_text(tmp_path, text))
    assert wells.values[:, 0].tolist() == [30, 40]
    assert wells.cell_counts().tolist() == [90, 40]


@pytest.mark.parametrize(
    ("text", "plates"),
    [
        ("barcode,well,Area\nP1,A1,1\nP2,A1,2\nP3,A1,3\n", ["P1", "P2", "P3"]),
        ("barcode,well,Area\nP1,A1,1\nP1,A2,2\n", ["P1", "P1"]),
        ("barcode,well,Area\nC1,A1,1\nC2,A2,2\nC3,A3,3\n", ["table"] * 3),
        ("Plate,Barcode,Well,Area\n1,P1,A1,1\n1,P2,A1,2\n", ["P1", "P2"]),
        ("PlateName,Barcode,Well,Area\nP1,C1,A1,1\nP1,C2,A2,2\n", ["P1", "P1"]),
        ("PlateName,PlateID,WellName,Area\nCopy,7,A1,1\nCopy,8,A1,2\n", ["7", "8"]),
        ("Barcode,Plate Name,Well,Area\n,P1,A1,1\n,P2,A1,2\n", ["P1", "P2"]),
        ("Result,Well,Area\nP1 > 2016-06-06,A1,1\nP2 > 2016-06-06,A1,2\n", ["P1", "P2"]),
        ("Plate,Well,Area\nP1,A1,1\nPlate,Well,Area\nP2,A1,2\n", ["P1", "P2"]),
        ("Well,Row,Col,Area\n1,A,1,1\n2,A,2,2\n", ["table"] * 2),
    ],
)
def test_chooses_plate_and_well_columns(tmp_path, text, plates):
    wells = read_profiles(write_text(tmp_path, text))
    assert (wells.plates.tolist(), wells.features) == (plates, ("Area",))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Well,Cell Number,Area\nA1,400,1\nA1,380,2\n", "A01 of the plate table is twice"),
        ("Well,Site,Area\nA1,1,1\nA1,2,1\nA1,1,2\n", "twice .* with the same Site"),
        ("Well,Site,ObjectNumber,Area\nA1,1,1,1\nA1,1,2,1\nA1,1,1,2\n", "same Site, ObjectNumber"),
        ("Well,Site,Compound,Area\nA1,1,a,1\nA1,2,b,2\n", "several values of Compound"),
        ("Well,Time,Area\nA1,early,1\nA1,late,2\n", "not numbered time points"),
        ("Well,Site,Area\nA1,1,1\nA1,2,2\n,3,4\n", "no plate or well in data row 3"),
        ("Row,Column,Area\n0,0,1\n0,1,2\n", "not a well"),
        ("Well,Area\nA1,1\nA2,2,5\nA3,1\n", "more values than column names"),
        ("Well;Area;Sum\nA1;1,5;1.250\nA2;2,5;980\n", "ambiguous number '1.250'"),
    ],
)
def test_rejects_ambiguous_rows(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as error:
        read_profiles(write_text(tmp_path, text))
    assert "table.csv" in str(error.value)


def test_export_keeps_spot_counts_and_wells_without_cells(export):
    wells = read_profiles(export)
    assert wells.features == ("Image_Count_Spots", "Nuclei_Area", "Nuclei_Children_Spots_Count", "Spots_Area")
    np.testing.assert_array_equal(wells.values, [[3, 20, 2, 2.5], [0, np.nan, np.nan, np.nan]])
    assert wells.cell_counts().tolist() == [3, 0]
    assert read_profiles(sorted(export.iterdir())).table().equals(wells.table())
    assert read_profiles(export / "Spots.csv").cell_counts().tolist() == [3, 0]
    assert read_profiles(export / "Image.csv").features == ("Count_Nuclei", "Count_Spots", "Mean_Nuclei_Area")
    assert is_table_source(export)


def test_combined_objects_keep_their_names_in_an_export(export):
    text = "Image,Nuclei,Nuclei,Spots\nImageNumber,ObjectNumber,Area,Area\n"
    text += "1,1,10,1\n1,2,20,2\n1,3,nan,6\n1,4,nan,7\n"
    wells = read_profiles(write_text(export, text, "DATA.csv"))
    assert (wells.numbers("Nuclei_Area")[0], wells.numbers("Spots_Area")[0]) == (15, 4)
    assert wells.cell_counts().tolist() == [3, 0]


def test_cytotable_cells_are_aggregated():
    names = "Image_Metadata_Well", "Metadata_ImageNumber", "Metadata_Cells_Number_Object_Number", "Cells_Area"
    rows = [("A01", 1, 1, 10.0), ("A01", 1, 2, 20.0), ("A01", 2, 1, 90.0)]
    assert read_profiles(pl.DataFrame(rows, names, orient="row")).values.tolist() == [[20]]


def test_rejects_batches_that_end_early(monkeypatch):
    monkeypatch.setattr(pl.LazyFrame, "collect_batches", lambda self, **_: [self.head(2).collect()])
    with pytest.raises(InputError, match="damaged after row 2"):
        read_profiles(pl.DataFrame({"Well": "A01", "Site": [1, 2, 3], "Area": 1.0}))


def test_rejects_objects_of_unknown_image(export):
    write_text(export, "ImageNumber,ObjectNumber,Area\n9,1,10\n", "Spots.csv")
    with pytest.raises(InputError, match=r"Spots\.csv has objects of ImageNumber 9"):
        read_profiles(export)


def test_real_export_agrees_with_pandas_as_csv_and_read_only_database(shared, tmp_path):
    directory, path = shared / "tables/cellprofiler-export", tmp_path / "plate.sqlite"
    wells = read_profiles(directory)
    with closing(sqlite3.connect(path)) as connection:
        for name in ("Image", "Nuclei", "Cells", "Cytoplasm"):
            table = pd.read_csv(directory / f"{name}.csv").drop(columns="ObjectNumber", errors="ignore")
            table = table.set_index("ImageNumber").add_prefix(f"{name}_").copy()
            table.to_sql(f"MyExpt_Per_{name}", connection)
            for column, median in table.filter(regex="_Intensity_|Zernike").median().items():
                assert wells.numbers(column)[0] == pytest.approx(median)
        connection.execute("CREATE VIEW MyExpt_Per_Object AS SELECT * FROM MyExpt_Per_Cells")
    contents = path.read_bytes()
    database = read_profiles(path)
    assert [name for name in wells.features if name.startswith("Image_")] == ["Image_Count_PH3"]
    assert sorted(database.features) == sorted(wells.features)
    assert [database.numbers(name)[0] for name in wells.features] == pytest.approx(wells.values[0].tolist())
    assert database.metadata.select("Metadata_Well", "Metadata_CellCount").rows() == [("D03", 289)]
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (contents, [path])


def test_screen_of_harmony_results_finds_only_the_active(tmp_path):
    rng, rows = np.random.default_rng(0), ""
    for row, column in np.ndindex(8, 12):
        compound = {1: "DMSO", 2: "DMSO", 5: "Active"}.get(column, f"Inactive{column}")
        values = *rng.poisson([400, 900]), rng.normal(60 if compound == "Active" else 20, 2)
        cells = (
            row + 1,
            column + 1,
            1,
            0,
            *values,
            9,
            0,
            80 * column + row,
            30 + column,
            compound,
            5000,
            column,
        )
        rows += "\t".join(map(str, cells)) + "\t\n"
    path = write_text(tmp_path, HARMONY_PREAMBLE + HARMONY_NAMES + rows, "PlateResults.txt")
    results = platewise.screen(
        path, out=tmp_path / "out", negative="Compound=DMSO", treatment="Compound", report=False
    )
    assert results.table("hits").filter("Hit")["Treatment"].to_list() == ["Active"]
