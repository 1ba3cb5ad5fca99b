import gzip
import json

import numpy as np
import polars as pl
import pytest

from platewise import InputError, SettingError
from platewise.plates.maps import reading as platemap
from platewise.profiles import read_profiles, reading, select_wells
from platewise.results.records import RunRecord

VALID_CSV = (
    "Metadata_Plate,Metadata_Well,Metadata_Id,Area,Mean\n000123,A01,1E4,10.5,-2\n000123,B02,x,11,3e-2\n"
)
TABLE = pl.DataFrame({"Metadata_Plate": "P1", "Metadata_Well": ["A01", "A02"], "Area": [1.0, 2.0]})


def write_text_table(directory, text, name="wells.csv"):
    path = directory / name
    path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return path


def write_plate_results(directory, plate, wells=("A01", "A02"), **identity):
    """Write the parts of a plate's results directory that `read_profiles` reads."""
    (directory / plate).mkdir()
    TABLE.with_columns(Metadata_Plate=pl.lit(plate)).write_parquet(directory / plate / "wells.parquet")
    identity = {"steps": {"texture": {"levels": 256}}, "roles": {"nuclear": "DNA"}, "scale": 4095} | identity
    record = dict.fromkeys(RunRecord.__required_keys__)
    record |= {"format_version": 1, "plate": {"id": plate}, "identity": identity}
    (directory / plate / "run.json").write_text(json.dumps(record | {"wells": dict.fromkeys(wells, "done")}))
    return directory / plate


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (VALID_CSV, "wells.csv"),
        (VALID_CSV, "wells.csv.gz"),
        (VALID_CSV.replace(",", "\t"), "wells.tsv"),
        ("\ufeff" + VALID_CSV.replace("\n", "\r\n"), "wells.csv"),
        ("Title\r" + VALID_CSV.replace("\n", "\r"), "wells.csv"),
        (VALID_CSV.replace(",", ";").replace("10.5", "10,5"), "wells.csv"),
        ("Screen of May,,,,\n\n" + VALID_CSV + ",,,,\n", "wells.csv"),
        (VALID_CSV.replace("Metadata_", "Metadata "), "wells.csv"),
        (VALID_CSV.replace("A01", "a1").replace("B02", "r02c02"), "wells.csv"),
        (VALID_CSV.replace("Metadata_Well", "Well").replace("Metadata_Plate", "metadata_plate"), "wells.csv"),
        ("".join(f"{i or ''},{line}\n" for i, line in enumerate(VALID_CSV.splitlines())), "wells.csv"),
    ],
)
def test_reads_equivalent_text_formats(tmp_path, text, name):
    wells = read_profiles(write_text_table(tmp_path, text, name))
    assert wells.metadata.rows() == [("000123", "A01", "1E4"), ("000123", "B02", "x")]
    assert wells.features == ("Area", "Mean")
    assert wells.values.tolist() == [[10.5, -2], [11, 0.03]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (VALID_CSV.splitlines()[0], "no rows"),
        (VALID_CSV.replace("Metadata_Well", "Metadata_Spot"), "no column Metadata_Well"),
        (VALID_CSV.replace("B02", "A1"), "A01 of the plate 000123 is twice"),
        (VALID_CSV.replace("B02", "middle"), "middle"),
        (VALID_CSV.replace("B02", ""), "no plate or well in data row 2"),
        (VALID_CSV.replace("11", "11 px"), "'11 px' in data row 2 of the feature Area"),
        ("Well\tArea\tCount\nA1\t1,250\t1\nA2\t1 250\t2\n", "'1,250' in data row 1 of the feature Area"),
        (VALID_CSV.replace("Mean", "Area"), "two columns named Area"),
    ],
)
def test_rejects_malformed_table_with_name_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as error:
        read_profiles(write_text_table(tmp_path, text))
    assert "wells.csv" in str(error.value)


def test_rejects_corrupt_parquet_file(tmp_path):
    with pytest.raises(InputError, match=r"wells\.parquet cannot be read"):
        read_profiles(write_text_table(tmp_path, "PAR1 and no more", "wells.parquet"))


def test_numeric_columns_except_positions_are_features():
    others = {"Image_Embedding_0": 1, "Speed": 2.0, "Cells_Location_Center_X": 3.0, "Note": pl.lit("dry")}
    wells = read_profiles(TABLE.with_columns(**others).to_pandas())
    assert wells.features == ("Area", "Image_Embedding_0", "Speed")
    assert wells.metadata["Metadata_Note"].to_list() == ["dry", "dry"]


def test_nan_and_infinity_are_written_as_null():
    wells = read_profiles(TABLE.with_columns(Area=pl.Series([np.inf, np.nan]), Mean=pl.Series([-np.inf, 1])))
    assert wells.table().select("Area", "Mean").rows() == [(None, None), (None, 1)]


@pytest.mark.parametrize("max_float64_values", [100, 3])
def test_concatenates_plates_by_column_name(monkeypatch, max_float64_values):
    monkeypatch.setattr(reading, "MAX_FLOAT64_VALUES", max_float64_values)
    first = TABLE.with_columns(Mean=5.0)
    second = first.with_columns(Metadata_Plate=pl.lit("P2")).select(reversed(first.columns))
    wells = read_profiles([first, second])
    assert wells.values.tolist() == [[1, 5], [2, 5]] * 2
    assert wells.values.dtype == (np.float64 if max_float64_values == 100 else np.float32)


def test_rejects_mismatched_features_and_duplicate_wells():
    with pytest.raises(InputError, match=r"different features.*Mean"):
        read_profiles([TABLE, TABLE.with_columns(Metadata_Plate=pl.lit("P2"), Mean=1.0)])
    with pytest.raises(InputError, match="A01 of the plate P1 is in both"):
        read_profiles([TABLE, TABLE])


@pytest.mark.parametrize("file", ["", "wells.parquet"])
@pytest.mark.parametrize(
    ("identity", "difference"),
    [
        ({"steps": {"texture": {"levels": 64}}}, "steps.texture.levels is 64 and 256"),
        ({"roles": {"nuclear": "RNA"}}, "roles.nuclear is 'RNA' and 'DNA'"),
        ({"scale": 65535}, "scale is 65535 and 4095"),
    ],
)
def test_rejects_plates_with_different_identity(tmp_path, identity, difference, file):
    plates = [
        write_plate_results(tmp_path, "P1"),
        write_plate_results(tmp_path, "P2"),
        write_plate_results(tmp_path, "P3", **identity),
    ]
    assert len(read_profiles([plate / file for plate in plates[:2]])) == 4
    with pytest.raises(
        InputError, match=f"P3.* and .*P1.* were measured with different settings: {difference}"
    ):
        read_profiles([plate / file for plate in plates])


def test_reports_unmeasured_wells(tmp_path):
    wells = read_profiles(write_plate_results(tmp_path, "P1", wells=("A01", "A02", "A03")))
    assert wells.notes == ("Wells of P1 that are not measured yet: A03.",)


def test_platemap_is_left_joined_and_unmapped_wells_never_match(tmp_path):
    wells = read_profiles(
        TABLE, platemap=write_text_table(tmp_path, "Well,Compound\nA1,\nC3,drug\n", "map.csv")
    )
    assert select_wells(wells.metadata, "Compound=").tolist() == [True, False]
    assert wells.notes == ("Wells in map.csv that have no profile row: P1 C03.",)


def test_selectors_ignore_case_and_match_numbers_by_value():
    metadata = pl.DataFrame({"Metadata_Drug": ["DMSO ", "1E4", "10000"], "Metadata_Dose": [0.0, 1.0, 1.0]})
    assert select_wells(metadata, "drug = dmso").tolist() == [True, False, False]
    assert select_wells(metadata, "Metadata_Drug=1E4").tolist() == [False, True, False]
    assert select_wells(metadata, "Dose=1").tolist() == [False, True, True]
    for selector, cause in (("Drug=DSMO", "mean 'DMSO'"), ("Drugs=x", "mean 'Drug'"), ("DMSO", "COL=VALUE")):
        with pytest.raises(SettingError, match=cause):
            select_wells(metadata, selector)


def test_multi_plate_map_is_read_once_and_replaces_columns(tmp_path, monkeypatch):
    table = pl.concat([TABLE.with_columns(Metadata_Plate=pl.lit(plate)) for plate in ("P2", "P1")])
    table = table.with_columns(Metadata_Gene=pl.lit("old"), Metadata_PlateMap_Time=1, Metadata_Time=0)
    path = write_text_table(tmp_path, "Plate,Well,Gene,Time\nP1,A1,a,24\nP2,A2,b,48\nP3,A1,c,72\n", "map.csv")
    opened, read = [], platemap.read_sheets
    monkeypatch.setattr(platemap, "read_sheets", lambda file: opened.append(file) or read(file))
    metadata = read_profiles(table, platemap=path).metadata.drop("Metadata_Plate", "Metadata_Well")
    assert metadata.rows() == [
        (0, None, None, False),
        (0, "b", 48, True),
        (0, "a", 24, True),
        (0, None, None, False),
    ]
    assert opened == [path]
