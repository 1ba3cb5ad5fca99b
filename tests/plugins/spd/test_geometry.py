import numpy as np
import pytest

from platewise import InputError
from platewise_plugins import spd

DISTANCES = [spd.stein_divergence, spd.affine_invariant_distance, spd.log_euclidean_distance]
MEANS = [spd.log_euclidean_mean, spd.affine_invariant_mean]


@pytest.mark.parametrize("n", [1, 2, 8, 32])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-3)])
def test_geometry_matches_pyriemann(target, random_spd, n, dtype, tolerance):
    from pyriemann.geometry import distance, mean, tangentspace

    a, b = random_spd(n, 9).astype(dtype), random_spd(n).astype(dtype)
    a64, b64 = a.astype(float), b.astype(float)
    for actual, expected in [
        (spd.stein_divergence(a, b), distance.distance_logdet(a64, b64, squared=True)),
        (spd.affine_invariant_distance(a, b), distance.distance_riemann(a64, b64)),
        (spd.log_euclidean_distance(a, b), distance.distance_logeuclid(a64, b64)),
        (spd.log_euclidean_mean(a), mean.mean_logeuclid(a64)),
        (spd.affine_invariant_mean(a), mean.mean_riemann(a64, tol=1e-13, maxiter=200)),
        (spd.tangent_vectors(a, reference=b), tangentspace.tangent_space(a64, b64)),
        (spd.from_tangent_vectors(spd.tangent_vectors(a, reference=b), reference=b), a64),
    ]:
        assert actual.dtype == dtype
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def test_distances_between_inverse_matrices_of_condition_1e12(target, spectrum_factory):
    values = np.geomspace(1e-6, 1e6, 8)
    a, vectors = spectrum_factory(values)
    b = (vectors / values) @ vectors.mT
    expected_distance = np.linalg.norm(2 * np.log(values))
    assert spd.affine_invariant_distance(a, b) == pytest.approx(expected_distance, rel=1e-4)
    assert spd.log_euclidean_distance(a, b) == pytest.approx(expected_distance, rel=1e-4)
    assert spd.stein_divergence(a, b) == pytest.approx(np.log((values + 1 / values) / 2).sum(), rel=1e-4)


@pytest.mark.parametrize(("condition", "tolerance"), [(10, 1e-13), (1e6, 1e-9), (1e12, 1e-3)])
def test_tangent_vectors_at_the_mean_sum_to_zero(spectrum_factory, caplog, condition, tolerance):
    matrices, _ = spectrum_factory(np.geomspace(1, condition, 8))
    tangents = spd.tangent_vectors(matrices, reference=spd.affine_invariant_mean(matrices))
    assert np.linalg.norm(tangents.mean(0)) < tolerance
    assert not caplog.records


def test_vectors_match_known_values():
    assert spd.to_vectors([[1.0, 2.0], [2.0, 3.0]]) == pytest.approx([1, 2 * 2**0.5, 3])
    assert spd.tangent_vectors(np.diag([np.e, 1.0])) == pytest.approx([1, 0, 0])


@pytest.mark.parametrize("distance", DISTANCES)
def test_distances_broadcast_and_give_nan_for_invalid_matrices(target, random_spd, distance):
    matrices = random_spd(4, 6)
    matrices[4], matrices[5, 0, 1] = -matrices[4], np.nan
    distances = distance(matrices[:, None], matrices)
    assert np.isnan(distances[4:]).all() and np.isnan(distances[:, 4:]).all()
    assert distances[:4, :4] == pytest.approx(distances[:4, :4].T)
    assert distances.diagonal()[:4] == pytest.approx(0, abs=1e-14)
    assert distances[1, 2] == pytest.approx(distance(matrices[1], matrices[2]))


@pytest.mark.parametrize("mean", MEANS)
def test_means_of_a_batch_of_sets_are_independent(random_spd, mean):
    sets = random_spd(3, 3, 5)
    sets[1, 2] = np.nan
    means = mean(sets)
    assert np.isnan(means[1]).all()
    assert means[2] == pytest.approx(mean(sets[2]), rel=1e-11)
    assert mean(sets[0, :1]) == pytest.approx(sets[0, 0])
    with pytest.raises(InputError, match="count"):
        mean(sets[0, :0])


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("other", [np.eye(4), np.eye(1), np.eye(3, dtype="f4"), np.ones((5, 3, 3))])
def test_rejects_mismatched_pairs(distance, other):
    with pytest.raises(InputError):
        distance(np.ones((2, 3, 3)), other)
