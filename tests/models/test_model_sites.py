import shutil

import numpy as np
import pandas as pd
import pytest

import platewise
from platewise.models import Inputs, read_sites


def read_paths(*paths, platemap=None):
    return read_sites(Inputs(paths, platewise.load_recipe(None, {"profiles.min_cells": 2}), platemap))


@pytest.fixture
def export(tmp_path):
    directory = tmp_path / "P7"
    directory.mkdir()
    (directory / "MyExpt_Image.csv").write_text(
        "Count_Cells,ImageNumber,Metadata_Well,Metadata_Stage\n3,1,a1,early\n0,2,A01,early\n1,3,B02,late\n"
    )
    (directory / "MyExpt_Cells.csv").write_text(
        "ImageNumber,ObjectNumber,AreaShape_Area,Location_Center_X,Children_Spots_Count\n"
        "1,1,10,5,1\n1,2,nan,5,1\n1,3,20,5,1\n3,1,7,5,1\n"
    )
    (directory / "MyExpt_Experiment.csv").write_text("Key,Value\nCellProfiler_Version,4.2.5\n")
    return directory


def test_export_gives_median_per_image(export):
    sites = read_paths(export)
    assert sites.features == ("Cells_AreaShape_Area",)
    np.testing.assert_array_equal(sites.values[:, 0], [15, np.nan, np.nan])  # B02 has too few cells
    assert sites.metadata.select("Metadata_Plate", "Metadata_Well", "Metadata_CellCount").rows() == [
        ("P7", "A01", 3),
        ("P7", "A01", 0),
        ("P7", "B02", 1),
    ]


def test_export_accepts_file_paths_and_semicolon_separators(export):
    expected = read_paths(export).table()
    for path in export.iterdir():
        path.write_text(path.read_text().replace(",", ";").replace(";10;", ";10,0;"))
    assert read_paths(export / "MyExpt_Cells.csv").table().equals(expected)
    assert read_paths(*export.iterdir()).table().equals(expected)


@pytest.mark.parametrize("number", ['"1,250"', "(20)", "20-", "about 20"])
def test_formatted_number_error_names_file_and_column(export, number):
    cells = export / "MyExpt_Cells.csv"
    cells.write_text(cells.read_text().replace(",20,", f",{number},"))
    with pytest.raises(platewise.InputError, match=r"MyExpt_Cells\.csv.*AreaShape_Area"):
        read_paths(export)


def test_rejects_duplicate_or_incomplete_exports(export, tmp_path):
    with pytest.raises(platewise.InputError, match="is in 2 exports"):
        read_paths(export, shutil.copytree(export, tmp_path / "again" / "P7"))
    (export / "MyExpt_Image.csv").write_text("ImageNumber,Count_Cells\n1,3\n")
    with pytest.raises(platewise.InputError, match="which well"):
        read_paths(export)
    (export / "MyExpt_Image.csv").unlink()
    with pytest.raises(platewise.InputError, match="needs one Image"):
        read_paths(export / "MyExpt_Cells.csv")


def test_real_export_agrees_with_pandas(shared, tmp_path):
    directory = shared / "tables/cellprofiler-export"
    (tmp_path / "map.csv").write_text("Well,Stage\nD03,late\n")
    (site,) = read_paths(directory, platemap=tmp_path / "map.csv").table().to_dicts()
    assert (site["Metadata_Well"], site["Metadata_Stage"], site["Metadata_CellCount"]) == ("D03", "late", 289)
    for compartment in ("Nuclei", "Cells", "Cytoplasm"):
        medians = pd.read_csv(directory / f"{compartment}.csv").filter(regex="^Intensity_|Zernike").median()
        assert [site[f"{compartment}_{name}"] for name in medians.index] == pytest.approx(list(medians), 1e-6)
