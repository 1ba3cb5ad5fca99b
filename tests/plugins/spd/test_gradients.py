from functools import partial

import numpy as np
import pytest

from platewise import InputError
from platewise_plugins import spd
from platewise_plugins.spd.backends import Backend

torch = pytest.importorskip("torch")

FUNCTIONS = {
    "logm": spd.logm,
    "floored logm": partial(spd.logm, floor=1.5),
    "expm": spd.expm,
    "sqrtm": spd.sqrtm,
    "invsqrtm": spd.invsqrtm,
    "cholesky": spd.cholesky,
    "nearest_spd": partial(spd.nearest_spd, floor=1.5),
    "log_euclidean_mean": spd.log_euclidean_mean,
    "affine_invariant_mean": spd.affine_invariant_mean,
    "stein": lambda m: spd.stein_divergence(m[:2], m[2] * 2),
    "affine": lambda m: spd.affine_invariant_distance(m[:2], m[2] * 2),
    "log_euclidean": lambda m: spd.log_euclidean_distance(m[:2], m[2] * 2),
    "tangent": lambda m: spd.tangent_vectors(m[:2], reference=m[2]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("values", [[0.5, 2, 3], [1, 1, 2], [2, 2, 2 + 1e-13]], ids=str)
def test_gradcheck_with_distinct_and_repeated_eigenvalues(spectrum_factory, name, values):
    matrices = torch.tensor(spectrum_factory(values, 3)[0], requires_grad=True)
    assert torch.autograd.gradcheck(FUNCTIONS[name], matrices)
    assert np.allclose(FUNCTIONS[name](matrices).detach(), FUNCTIONS[name](matrices.detach().numpy()))


def test_gradcheck_on_every_target(target, random_spd):
    matrices = torch.tensor(random_spd(4, 3), requires_grad=True)
    for name in ("floored logm", "expm", "sqrtm", "invsqrtm", "nearest_spd"):
        assert torch.autograd.gradcheck(FUNCTIONS[name], matrices, fast_mode=True)


def test_gradcheck_of_eigh(random_spd):
    def compute_sign_invariant_eigh(matrices):
        values, vectors = spd.eigh(matrices)
        return values, vectors**2

    assert torch.autograd.gradcheck(
        compute_sign_invariant_eigh, torch.tensor(random_spd(4, 2), requires_grad=True)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_are_finite_at_the_identity_and_at_zero_distance(dtype):
    distances = (spd.stein_divergence, spd.affine_invariant_distance, spd.log_euclidean_distance)
    for function in [
        *FUNCTIONS.values(),
        lambda m: spd.eigh(m)[1],
        *(lambda m, d=d: d(m, m) for d in distances),
    ]:
        matrices = torch.eye(5, dtype=dtype).repeat(3, 1, 1).requires_grad_()
        function(matrices).sum().backward()
        assert matrices.grad.isfinite().all()


@pytest.mark.parametrize(("size", "step"), [(4, 2), (3, 2), (2, 3), (3, 1)])
def test_gradcheck_of_patch_covariances(size, step):
    images = torch.tensor(np.random.default_rng(0).normal(size=(2, 2, 6, 7)), requires_grad=True)
    assert torch.autograd.gradcheck(partial(spd.patch_covariances, size=size, step=step), images)


def test_gradcheck_of_object_covariances():
    rng = np.random.default_rng(0)
    images = torch.tensor(rng.normal(size=(3, 5, 6)), requires_grad=True)
    assert torch.autograd.gradcheck(
        spd.object_covariances, (images, torch.tensor(rng.integers(3, size=(5, 6))))
    )


def test_tensors_and_views_are_read_in_place(monkeypatch, random_spd):
    jobs = []
    monkeypatch.setattr(Backend, "run_job", lambda self, kernel, job: jobs.append(job))
    matrices = random_spd(6, 8)
    for view in (matrices[::2, :3, :3], torch.from_numpy(matrices)[::2, :3, :3]):
        result = spd.logm(view)
        assert type(result) is type(view)
        assert jobs[-1]["a"] == (matrices.ctypes.data, (72, 6, 1))
        assert jobs[-1]["matrices"] == np.asarray(result).ctypes.data


def test_rejects_unsupported_tensors():
    for matrices in (torch.eye(2).half(), torch.eye(2, device="meta"), torch.eye(2).to_sparse()):
        with pytest.raises(InputError):
            spd.logm(matrices)
    with pytest.raises(InputError, match="same size, dtype and device"):
        spd.stein_divergence(torch.eye(2), np.eye(2, dtype="f4"))
