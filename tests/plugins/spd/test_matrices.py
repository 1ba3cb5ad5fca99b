import threading
import time

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from platewise import InputError, SettingError
from platewise_plugins import spd

ORACLES = {
    spd.logm: scipy.linalg.logm,
    spd.expm: scipy.linalg.expm,
    spd.sqrtm: scipy.linalg.sqrtm,
    spd.invsqrtm: lambda matrix: scipy.linalg.inv(scipy.linalg.sqrtm(matrix)),
    spd.cholesky: lambda matrix: scipy.linalg.cholesky(matrix, lower=True),
    spd.nearest_spd: lambda matrix: matrix,
}


def compute_relative_error(actual, expected):
    return np.max(np.linalg.matrix_norm(actual - expected) / np.linalg.matrix_norm(expected))


@pytest.mark.parametrize("n", [1, 2, 3, 8, 15, 32])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_functions_match_scipy(target, random_spd, n, dtype, tolerance):
    matrices = random_spd(n, 3).astype(dtype)
    for function, oracle in ORACLES.items():
        actual = function(matrices)
        assert actual.dtype == dtype
        assert (
            compute_relative_error(actual, np.array([oracle(m) for m in matrices.astype(float)])) < tolerance
        )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_eigh_is_accurate_for_difficult_spectra_at_every_size(target, spectrum_factory, dtype):
    eps = np.finfo(dtype).eps
    for n in range(1, 33):
        indices = np.arange(n)
        spectra = [
            np.logspace(-12, 0, n),
            np.ones(n),
            1 + eps * indices,
            indices % 3 - 1.0,
            (indices == 0) * 1.0,
            np.zeros(n),
        ]
        off_diagonal = np.eye(n, k=1) + np.eye(n, k=-1)
        scales = np.logspace(-15, 0, n)
        structured = [
            off_diagonal,
            np.diag(abs(indices - n // 2)) + off_diagonal,
            np.ones((n, n)),
            np.outer(scales, scales),
        ]
        matrices = np.concatenate([*(spectrum_factory(s, 3)[0] for s in spectra), structured]).astype(dtype)
        values, vectors = spd.eigh(matrices)
        tolerance = 10 * n * eps * np.linalg.matrix_norm(matrices, ord=2)[:, None]
        assert (abs(values - np.linalg.eigvalsh(matrices.astype(float))) <= tolerance).all()
        assert (abs(matrices @ vectors - vectors * values[:, None]).max(1) <= tolerance).all()
        assert abs(vectors.mT @ vectors - np.eye(n)).max() < 10 * n * eps


@given(st.integers(1, 9).flatmap(lambda n: arrays(float, (5, n, n), elements=st.floats(-1e100, 1e100))))
def test_eigh_reconstructs_the_symmetric_part_of_finite_matrices(matrices):
    values, vectors = spd.eigh(matrices)
    residual = (vectors * values[:, None]) @ vectors.mT - (matrices + matrices.mT) / 2
    assert (abs(residual).max((1, 2)) <= 1e-13 * abs(matrices).max((1, 2)) + 1e-300).all()


@pytest.mark.parametrize("condition", [1e3, 1e6, 1e9, 1e12])
@pytest.mark.parametrize("n", [2, 8, 32])
def test_logm_error_is_bounded_by_the_condition_number(target, spectrum_factory, n, condition):
    values = np.geomspace(1, condition, n)
    matrices, vectors = spectrum_factory(values)
    assert (
        compute_relative_error(spd.logm(matrices), (vectors * np.log(values)) @ vectors.mT)
        < 1e-16 * condition + 1e-14
    )
    assert compute_relative_error(spd.expm(spd.logm(matrices)), matrices) < 1e-12


@pytest.mark.parametrize(("dtype", "scale"), [(float, 1e-290), (float, 1e290), ("f4", 1e-30), ("f4", 1e30)])
def test_extreme_scales_only_shift_the_logarithm(target, random_spd, dtype, scale):
    matrices = random_spd(5, 4)
    assert (
        compute_relative_error(
            spd.logm((matrices * scale).astype(dtype)), spd.logm(matrices) + np.log(scale) * np.eye(5)
        )
        < 1e-6
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n", [2, 3, 8, 32])
def test_singular_matrices_give_nan_unless_floored(target, spectrum_factory, n, dtype):
    values = np.linspace(0, 1, n)
    exact, vectors = spectrum_factory(values, 100)
    matrices = exact.astype(dtype)
    for function in (spd.logm, spd.invsqrtm):  # in float32, a few appear merely ill-conditioned
        assert np.isnan(function(matrices)).mean() >= (1 if dtype is np.float64 else 0.9)
    assert compute_relative_error(spd.sqrtm(matrices) @ spd.sqrtm(matrices), exact) < 1e-5
    assert (
        compute_relative_error(
            spd.logm(matrices, floor=1e-3), (vectors * np.log(values.clip(1e-3))) @ vectors.mT
        )
        < 1e-5
    )
    assert np.isfinite(spd.logm(spd.nearest_spd(matrices * 1e9))).all()


def test_nearest_spd_clamps_only_small_eigenvalues(target):
    assert np.allclose(spd.nearest_spd([[0.0, 3.0], [1.0, 0.0]], floor=0.5), [[1.25, 0.75], [0.75, 1.25]])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_matrix_gives_nan_without_affecting_the_batch(target, random_spd, value):
    valid = random_spd(6, 21)
    corrupted = valid.copy()
    corrupted[3, 1, 4] = corrupted[20, 5, 5] = value
    is_finite = np.isfinite(corrupted).all((1, 2))
    for function in [*ORACLES, lambda m: spd.eigh(m)[0], lambda m: spd.eigh(m)[1]]:
        assert np.isnan(function(corrupted)[~is_finite]).all()
        assert np.array_equal(function(corrupted)[is_finite], function(valid)[is_finite])
        assert np.array_equal(function(valid[7]), function(valid)[7])


def test_domain_errors_and_overflow_give_nan(target):
    for function in (spd.logm, spd.sqrtm, spd.invsqrtm, spd.cholesky):
        assert np.isnan(function(np.diag([1.0, -1e-3]))).all()
    assert np.isnan(spd.expm(np.diag([1.0, 1e4]))).all()
    assert not spd.sqrtm(np.zeros((3, 3))).any()


def test_supports_any_strides_and_batch_shape(target, random_spd):
    matrices = random_spd(6, 4, 5)
    unaligned = np.frombuffer(b"\0" + matrices.tobytes(), offset=1).reshape(matrices.shape)
    for view in (
        matrices[::-1, ::2],
        matrices[0, :, ::-2, ::-2],
        np.asfortranarray(matrices),
        np.broadcast_to(matrices[0, 0], (3, 6, 6)),
        matrices[:, :0],
        unaligned,
    ):
        assert np.array_equal(spd.logm(view), spd.logm(view.copy()))
        assert spd.logm(view).shape == view.shape


@pytest.mark.parametrize(
    ("matrices", "cause"),
    [
        (np.ones(3), "shape"),
        (np.ones((2, 3)), "shape"),
        (np.ones((4, 0, 0)), "shape"),
        (np.eye(33), "1 to 32"),
        (np.eye(2, dtype=int), "int64"),
        (np.eye(2, dtype="f2"), "float16"),
        (np.eye(2, dtype=complex), "complex"),
        (np.eye(2, dtype=">f8"), ">f8"),
        (None, "object"),
    ],
)
def test_rejects_unsupported_shapes_and_dtypes(matrices, cause):
    with pytest.raises(InputError, match=cause):
        spd.logm(matrices)


def test_rejects_invalid_floor_and_target():
    with pytest.raises(SettingError, match="positive"):
        spd.logm(np.eye(2), floor=0)
    with pytest.raises(SettingError, match="baseline"), spd.running_on("unknown"):
        pass


def test_kernels_release_the_gil(random_spd):
    worker = threading.Thread(target=spd.logm, args=[np.broadcast_to(random_spd(32), (10_000, 32, 32))])
    worker.start()
    sleep_count = 0
    while worker.is_alive():
        time.sleep(0.001)
        sleep_count += 1
    assert sleep_count > 10
