import polars as pl
import pytest

from platewise import InputError
from platewise.profiles import read_profiles

WELLS = pl.DataFrame({"Metadata_Well": ["A01", "A02", "A03"]})
NON_FEATURES = [
    "Row", "Column", "COL", "WellRow", "well_column", "Plane", "Timepoint", "Time [s]", "Time..s.", "time_s",
    "Time Point", "Elapsed", "Elapsed Time (h)", "AcquisitionTime", "Acquisition Time Stamp",
    "MeasurementDate", "Number of Analyzed Fields", "ValidFieldCount", "n_fields", "Sites imaged",
    "Image Count", "Height [µm]", "Temperature", "Target Temperature", "CO2", "Target CO2", "CO2 [%]",
    "Temp (°C)", "Chamber temperature at start", "Humidity", "X", "Z", "Position X [µm]", "StageY", "PosZ",
    "Stage_X_um", "Nuclei - Position X [µm] - Mean per Well", "XCentroid", "Primary Target cg X wv1",
    "Focus Offset", "Laser focus score", "Exposure DAPI [ms]", "ScreenID", "MEASUREMENT SET ID",
    "Run Settings ID", "measurementid", "index", "Cell: ObjectID (Transfluor)",
    "Infected - Object No in Nuclei", "Concentration", "Dose (µM)", "dose_uM", "Conc [nM]", "Replicate",
    "Compound ID", "Seeding density", "Batch",
    "Imaging Order", "Run Time", "Number of Images", "Fields per Well", "Cycle Nr.", "CO2 level", "# Fields",
]  # fmt: skip
FEATURES = [
    "Doubling Time", "Mitotic Index", "Z score", "z0", "x1", "f0", "Channel 1", "Channel_2_Mean",
    "Focus Count", "Foci", "Pos", "% Positive", "Count", "Total", "T Count", "Nucleus Height [µm]",
    "Protein Concentration", "Lipid", "Volume", "Intensity", "Area", "Stage score", "Image_Count_Nuclei",
    "Image_Embedding_0", "Track_Duration", "Cells_AreaShape_BoundingBoxArea", "Spots per Field",
    "Percent of control", "Total Cells (MultiWaveScoring)", "Cells - Number of Spots - Mean per Well",
    "Well Mean", "Radial Relative Deviation", "Width", "Laminin", "Signal", "Colocalization",
    "Time to division",
    "Cell Cycle", "Duration", "Count per Field", "Measurement", "Cell Density", "Day 3",
]  # fmt: skip


def test_acquisition_and_layout_columns_are_metadata():
    wells = read_profiles(
        WELLS.with_columns(**dict.fromkeys(["Signal", *NON_FEATURES], pl.Series([1, 2, 3])))
    )
    assert wells.features == ("Signal",)
    for name in NON_FEATURES:
        assert wells.numbers(name).tolist() == [1, 2, 3]


def test_readouts_with_similar_names_are_features():
    assert list(read_profiles(WELLS.with_columns(**dict.fromkeys(FEATURES, 1.5))).features) == FEATURES


@pytest.mark.parametrize(
    ("column", "feature"),
    [
        ("Metadata_CellCount", "CellCount"),
        ("Metadata_Count_Nuclei", "Count_Nuclei"),
        ("Cell Count", "Cell Count"),
        ("Nuclei - Number of Objects", "Nuclei - Number of Objects"),
        ("Total Cells (MultiWaveScoring)", "Total Cells (MultiWaveScoring)"),
    ],
)
def test_cell_count_alone_is_the_feature(column, feature):
    wells = read_profiles(WELLS.with_columns(pl.Series(column, [400, 0, 380]), Row=1))
    assert wells.features == (feature,)
    assert wells.values[:, 0].tolist() == wells.cell_counts().tolist() == [400, 0, 380]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("Infected Cells - Number of Objects", [400, 0, 380]),
        ("Cells (% positive)", [40, 0, 38]),
        ("Nucleus", [400, 0, 380]),
        ("Cell Count", [1.0, 0.1, 0.9]),
        ("Count_Cells", [30.0, -20.0, 25.0]),
        ("Cell Count", [5000, 5000, 5000]),
    ],
)
def test_subpopulation_normalized_or_seeded_count_is_not_the_cell_count(column, values):
    assert read_profiles(WELLS.with_columns(pl.Series(column, values))).cell_counts() is None


def test_rejects_table_with_only_acquisition_columns():
    with pytest.raises(InputError, match="no features"):
        read_profiles(WELLS.with_columns(Row=1, Temperature=37.0))
