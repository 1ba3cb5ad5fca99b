import numpy as np
import pytest
import zarr

import platewise
from platewise.testing import (
    CHANNELS,
    DEMO_EC50,
    Phenotype,
    build_demo_layout,
    simulate_field,
    simulate_plate,
)


def test_field_is_deterministic_and_labels_are_consistent():
    field = simulate_field(seed=3, size=(96, 160), cells=6)
    np.testing.assert_equal(field, simulate_field(seed=3, size=(96, 160), cells=6))
    assert not np.array_equal(
        field.images["DNA"], simulate_field(seed=4, size=(96, 160), cells=6).images["DNA"]
    )
    assert tuple(field.images) == CHANNELS
    assert all(image.dtype == np.uint16 and image.shape == (96, 160) for image in field.images.values())
    nuclei, cells, cytoplasm = field.labels.values()
    assert np.unique(nuclei).tolist() == list(range(7))
    np.testing.assert_array_equal(nuclei + cytoplasm, cells)
    assert field.images["DNA"][nuclei > 0].mean() > 4 * field.images["DNA"][nuclei == 0].mean()


@pytest.mark.parametrize(
    "change", [{"vignette": 0.5}, *({"artefact": artifact} for artifact in ("blur", "debris", "saturation"))]
)
def test_optical_effects_change_pixels_but_not_labels(change):
    clean, changed = simulate_field(), simulate_field(**change)
    np.testing.assert_equal(clean.labels, changed.labels)
    assert np.abs(clean.images["DNA"].astype(int) - changed.images["DNA"]).mean() > 50


def test_phenotype_factors_scale_intensity_area_and_count():
    untreated, bright, large, sparse = (
        simulate_field(size=256, cells=20, phenotype=Phenotype(**change))
        for change in ({}, {"mito": 2}, {"nucleus_size": 1.5}, {"survival": 0.25})
    )
    excess = [field.images["Mito"].mean() - np.median(field.images["Mito"]) for field in (untreated, bright)]
    assert excess[1] / excess[0] == pytest.approx(2, rel=0.05)
    areas = [np.count_nonzero(field.labels["Nuclei"]) for field in (untreated, large)]
    assert areas[1] / areas[0] == pytest.approx(1.5**2, rel=0.2)
    assert sparse.labels["Nuclei"].max() == 5
    assert Phenotype(er=3).scaled(0.5) == Phenotype(er=2)


def test_demo_layout_has_controls_and_doses_around_ec50():
    treatments = list(build_demo_layout().values())
    assert len(treatments) == 96
    assert [
        sum(treatment.control == kind for treatment in treatments) for kind in ("negative", "positive")
    ] == [24, 8]
    doses = {treatment.dose for treatment in treatments if treatment.compound == "Titrazole"}
    assert min(doses) < DEMO_EC50 / 10 < 10 * DEMO_EC50 < max(doses)


def test_site_pixels_are_independent_of_other_wells(tmp_path):
    single_well, two_wells = (
        simulate_plate(tmp_path / f"{len(wells)}.zarr", wells=wells, size=64, keep_labels=True)
        for wells in (["b2"], ["A01", "B02"])
    )
    pixels = [
        zarr.open_array(min(plate.path.glob("B/*/*/0")), mode="r")[:] for plate in (single_well, two_wells)
    ]
    np.testing.assert_array_equal(*pixels)
    assert two_wells.cell_counts == {
        site: labels["Nuclei"].max() for site, labels in two_wells.labels.items()
    }
    assert platewise.read_platemap(two_wells.platemap)["Metadata_Well"].to_list() == ["A01", "B02"]


def test_overwrites_only_simulated_plates(tmp_path):
    (tmp_path / "notes.txt").write_text("keep")
    with pytest.raises(platewise.InputError, match="not a simulated plate"):
        simulate_plate(tmp_path, wells=["A01"])
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    for _ in range(2):
        simulate_plate(tmp_path / "plate.zarr", wells=["A01"], size=32)
