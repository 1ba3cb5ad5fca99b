import numpy as np
import polars as pl
import pytest

from platewise.profiles import simulate_profiles

CONTROL_COUNT = 200


@pytest.mark.parametrize(
    ("baseline", "rare_control", "treated"),
    [(6, 7, 7), (0.5, 0.75, 0.75), (0.5, 0.5, 0.75), (1, 0.9999, 0.99)],
    ids=["integer", "fraction", "constant", "saturated"],
)
def test_small_change_of_quantized_feature_is_not_top_shift(screen, baseline, rare_control, treated):
    table = simulate_profiles(["DMSO"] * CONTROL_COUNT + ["drug"] * 4, features=30)
    feature = pl.col("Cells_Simulated_7")
    table = table.with_columns(
        feature + 10 * feature.std() * (pl.col("Metadata_Compound") == "drug"),
        Cells_Quantized=np.array([rare_control] + [baseline] * (CONTROL_COUNT - 1) + [treated] * 4, float),
    )
    assert screen(table).hits()["TopFeature"].item() == "Cells_Simulated_7"


def test_large_change_of_quantized_feature_is_top_shift(screen):
    table = simulate_profiles(["DMSO"] * 24 + ["drug"] * 4, features=30)
    table = table.with_columns(Cells_Spots=np.array([0.0] * 24 + [11, 12, 12, 13]))
    assert screen(table).hits().select("TopFeature", "TopFeatureShift").row(0) == ("Cells_Spots", 12)
