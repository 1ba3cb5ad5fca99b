import numpy as np
import polars as pl
import pytest

from platewise.plates import format_well
from platewise.profiles import read_profiles, select_wells
from platewise_plugins.scoring.variogram import compute_terms, fit_variogram

ROWS, COLUMNS = np.divmod(np.arange(384), 24)
Y, X = ROWS / 7.5 - 1, COLUMNS / 11.5 - 1
IS_SIDE = (COLUMNS < 2) | (COLUMNS > 21)
GROUPS = {
    "adjacent": ROWS // 2 * 12 + COLUMNS // 2,
    "row": ROWS * 6 + (COLUMNS + 2) // 4,
    "column": ROWS // 4 * 24 + COLUMNS,
    "single": np.arange(384),
}
CONFOUNDED = "confounded with position"


def build_plate(groups, is_control, values, **metadata):
    columns = {
        "Metadata_Well": [
            format_well(row + 1, column + 1) for row, column in zip(ROWS, COLUMNS, strict=True)
        ],
        "Metadata_Compound": np.where(is_control, "DMSO", np.char.add("c", groups.astype(str))),
        **{f"Metadata_{name}": column for name, column in metadata.items()},
    }
    return pl.DataFrame(columns | {f"Cells_Feature{index}": column for index, column in enumerate(values.T)})


def simulate_values(random, feature_count, amplitude=1.0):
    fields = np.column_stack([Y, X, X**2 + Y**2, (np.abs(Y) == 1) | (np.abs(X) == 1)])
    return random.normal(size=(384, feature_count)) + amplitude * fields @ random.normal(
        size=(4, feature_count)
    )


def get_hits(results):
    return set(results.hits().filter("Hit")["Treatment"])


def is_corrected(results):
    return any(message.startswith("Position effects were confirmed") for message in results.messages)


@pytest.mark.parametrize("feature_count", [3, 40])
@pytest.mark.parametrize("layout", GROUPS)
def test_only_actives_are_hits_on_plate_with_gradients(screen, layout, feature_count):
    random, groups = np.random.default_rng(0), GROUPS[layout]
    values, actives = simulate_values(random, feature_count), groups[[30, 157, 330]]
    for group in actives:
        values[groups == group, : -(-feature_count // 4)] += 10
    results = screen(build_plate(groups, IS_SIDE, values))
    assert is_corrected(results)
    assert get_hits(results) == {f"c{group}" for group in actives}


def test_position_effects_false_disables_correction_and_test(screen):
    table = build_plate(GROUPS["adjacent"], IS_SIDE, simulate_values(np.random.default_rng(0), 40))
    results = screen(table, settings={"profiles.position_effects": False})
    assert len(get_hits(results)) > 10
    assert results.hits()["Position_P"].is_null().all()


def test_plate_without_position_effects_is_unchanged(screen):
    table = build_plate(GROUPS["row"], IS_SIDE, simulate_values(np.random.default_rng(0), 20, amplitude=0))
    expected = screen(table, settings={"profiles.position_effects": False}).normalized()
    assert screen(table).normalized().equals(expected)


def test_correction_does_not_depend_on_row_order(screen):
    table = build_plate(GROUPS["row"], IS_SIDE, simulate_values(np.random.default_rng(0), 10))
    expected = screen(table).hits()["Distance"]
    np.testing.assert_allclose(
        screen(table.sample(fraction=1, shuffle=True, seed=0)).hits()["Distance"], expected, 1e-5
    )


@pytest.mark.parametrize("amplitude", [0, 1])
def test_dose_series_along_rows_keep_their_common_response(screen, amplitude):
    values = simulate_values(np.random.default_rng(0), 20, amplitude)
    doses = 2.0 ** (COLUMNS - 14)
    values[:, :5] += np.where(IS_SIDE, 0, 20 * doses / (doses + 1))[:, None]
    table = build_plate(ROWS, IS_SIDE, values, Dose=doses)
    results = screen(table, dose="Dose")
    assert results.hits()["Hit"].all()
    assert results.table("dose_curves")["EC50"].median() == pytest.approx(1, rel=0.3)
    assert not results.table("doses").filter(pl.col("Metadata_Dose") < 0.01)["Hit"].any()


def test_common_activity_of_all_treatments_is_not_removed(screen):
    values = simulate_values(np.random.default_rng(0), 20) + 8 * ~IS_SIDE[:, None]
    assert screen(build_plate(GROUPS["adjacent"], IS_SIDE, values)).hits()["Hit"].all()


def test_status_names_shift_that_layout_cannot_separate_from_position(screen):
    """The controls fill one column, and say nothing about the other side of the plate."""
    values = np.random.default_rng(0).normal(size=(384, 40))
    values += np.select([COLUMNS == 22, COLUMNS == 23], [1.5, 8])[:, None] * np.resize([1, -1], 40)
    table = build_plate(COLUMNS, COLUMNS == 0, values).filter(np.isin(COLUMNS, (0, 22, 23)))
    assert screen(table).hits().select("Hit", "Status").rows() == [(False, CONFOUNDED), (True, "scored")]


def test_variogram_recovers_row_effect():
    random = np.random.default_rng(0)
    coordinates = np.column_stack([ROWS, COLUMNS, 0 * ROWS])[COLUMNS % 3 == 0].astype(float)
    values = (
        random.normal(size=(128, 200)) + random.normal(0, 0.5**0.5, (16, 200))[coordinates[:, 0].astype(int)]
    )
    variogram = fit_variogram([(values[None], coordinates[None])], max_unseen_slope=0)
    assert variogram.noise == pytest.approx(1, rel=0.05)
    assert variogram.weights[3] == pytest.approx(0.5, rel=0.1)
    assert compute_terms(coordinates[:1], coordinates[8:9])[3].item() == 1


@pytest.mark.parametrize("row", "ABFJ")
def test_lincs_row_of_controls_is_not_hit(screen, shared, row):
    wells = read_profiles(shared / "tables/lincs/SQ00015054_normalized_feature_select.csv.gz")
    table = wells.take(select_wells(wells.metadata, "pert_type=control")).table()
    names = (
        pl.when(pl.col("Metadata_Well").str.starts_with(row)).then(pl.lit("row")).otherwise(pl.lit("DMSO"))
    )
    assert get_hits(screen(table.with_columns(Metadata_Compound=names))) == set()
