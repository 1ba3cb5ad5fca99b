import numpy as np
import pytest
from scipy import ndimage
from skimage.graph import MCP_Geometric

import platewise


def measure_radial(image, labels, **settings):
    settings = {"featurizers": "radial", **{f"radial.{key}": value for key, value in settings.items()}}
    table = platewise.measure({"DNA": np.float32(image)}, {"Cells": np.array(labels, int)}, settings=settings)
    return table[:, 2:].rename(lambda name: name.split("_", 2)[2].replace("_DNA", "")).to_dicts()


def compute_reference_rings(image, mask, bins, radius):
    distances = ndimage.distance_transform_edt(mask)
    center = np.argwhere(distances == distances.max())[-1]
    paths, _ = MCP_Geometric(np.where(mask, 1.0, np.inf)).find_costs([center])
    reached = np.isfinite(paths)
    paths, values, (dy, dx) = paths[reached], image[reached], (np.argwhere(reached) - center).T
    rings = np.minimum(paths / (radius or paths + distances[reached] + 0.001) * bins, bins).astype(int)
    wedges = (dy > 0) + 2 * (dx > 0) + 4 * (abs(dy) > abs(dx))
    expected = {}
    for ring in range(bins + bool(radius)):
        name, inside = f"{ring + 1}of{bins}" if ring < bins else "Overflow", rings == ring
        means = [values[inside & (wedges == wedge)].mean() for wedge in set(wedges[inside])]
        expected[f"FracAtD_{name}"] = values[inside].sum() / values.sum()
        expected[f"MeanFrac_{name}"] = values[inside].mean() / values.mean() if means else 0
        expected[f"RadialCV_{name}"] = np.std(means) / np.mean(means) if means else 0
    return expected


@pytest.mark.parametrize(("bins", "radius"), [(4, None), (11, None), (3, 10)])
@pytest.mark.parametrize("smoothing", [0, 1.5, 5])
def test_rings_match_dijkstra_for_concave_and_disconnected_objects(smoothing, bins, radius):
    rng = np.random.default_rng(bins)
    noise = ndimage.gaussian_filter(rng.normal(size=(70, 90)), smoothing)
    labels = np.digitize(noise, np.quantile(noise, [0.1, 0.45]))
    image = rng.random(labels.shape, np.float32).astype(float)
    rows = measure_radial(image, labels, bins=bins, scaled=radius is None, maximum_radius=radius or 100)
    assert len(rows) == 2
    for object_id, actual in enumerate(rows, 1):
        assert actual == pytest.approx(
            compute_reference_rings(image, labels == object_id, bins, radius), abs=1e-5
        )


def test_rings_of_a_small_square():
    image = np.pad([[4]], 2, constant_values=1) / 4
    (actual,) = measure_radial(image, np.pad(np.ones((3, 3)), 1), bins=3)
    assert [actual[f"FracAtD_{ring}of3"] for ring in (1, 2, 3)] == pytest.approx([1 / 3, 2 / 3, 0])
    assert [actual[f"MeanFrac_{ring}of3"] for ring in (1, 2, 3)] == pytest.approx([3, 0.75, 0])


def test_zero_intensity_gives_null_fractions():
    (actual,) = measure_radial(np.zeros((5, 5)), np.pad(np.ones((3, 3)), 1))
    assert all(value == (0 if name.startswith("RadialCV") else None) for name, value in actual.items())


def test_object_that_fills_the_image_gives_nulls():
    assert set(measure_radial(np.ones((4, 4)), np.ones((4, 4)))[0].values()) == {None}


@pytest.mark.parametrize(("row", "column", "phase"), [(3, 2, np.pi / 2), (2, 3, 0), (1, 2, -np.pi / 2)])
def test_zernike_phase_is_the_direction_of_a_bright_pixel(row, column, phase):
    image = np.zeros((5, 5))
    image[row, column] = 1
    (actual,) = measure_radial(image, np.ones((5, 5)), zernike="magnitudes-and-phases", zernike_degree=1)
    assert actual["ZernikeMagnitude_0_0"] == pytest.approx(1 / 25)
    assert actual["ZernikeMagnitude_1_1"] == pytest.approx(8**-0.5 / 25)
    assert actual["ZernikePhase_1_1"] == pytest.approx(phase)


def test_magnitudes_setting_omits_phases():
    (actual,) = measure_radial(np.ones((3, 3)), np.eye(3), zernike="magnitudes")
    assert [sum(part in name for name in actual) for part in ("Magnitude", "Phase")] == [30, 0]
