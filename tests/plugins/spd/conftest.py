import numpy as np
import pytest

from platewise_plugins import spd


@pytest.fixture(params=spd.targets())
def target(request):
    """Each instruction set, the GPU emulation, and a GPU if there is one."""
    with spd.running_on(request.param):
        yield request.param


@pytest.fixture
def spectrum_factory():
    """A function that returns random matrices with the specified eigenvalues, and their eigenvectors."""
    rng = np.random.default_rng(0)

    def generate_matrices(values, count=19):
        n = np.shape(values)[-1]
        vectors = np.linalg.qr(rng.normal(size=(count, n, n))).Q
        matrices = (vectors * np.asarray(values)[..., None, :]) @ vectors.mT
        return (matrices + matrices.mT) / 2, vectors

    return generate_matrices


@pytest.fixture
def random_spd():
    """A function that returns well-conditioned positive definite matrices."""
    rng = np.random.default_rng(1)

    def generate_matrices(n, *batch_shape):
        samples = rng.normal(size=(*batch_shape, n, 2 * n + 2))
        return samples @ samples.mT / n

    return generate_matrices
