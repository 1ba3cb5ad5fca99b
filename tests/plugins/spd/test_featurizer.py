import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg

import platewise
from platewise_plugins import spd
from platewise_plugins.spd import backends, featurizer


@pytest.fixture
def field():
    rng = np.random.default_rng(0)
    images = {name: rng.random((20, 30), np.float32) for name in ("RNA", "DNA")}
    return images, {"Cells": np.repeat([0, 4, 9], 10) * np.ones((20, 1), int)}


def measure_covariance(images, labels, **settings):
    settings = {f"covariance.{key}": value for key, value in settings.items()}
    recipe = platewise.load_recipe(settings={"featurizers": "covariance", **settings})
    return platewise.measure(images, labels, recipe=recipe).select("^.*_Covariance_.*$")


def test_columns_name_the_entries_of_the_logarithm(field):
    images, labels = field
    table = measure_covariance(images, labels, derivatives=False)
    logarithm = scipy.linalg.logm(np.cov([images[name][labels["Cells"] == 9] for name in ("DNA", "RNA")]))
    assert table.row(1, named=True) == pytest.approx(
        {
            "Cells_Covariance_IntensityIntensity_DNA_DNA": logarithm[0, 0],
            "Cells_Covariance_IntensityIntensity_DNA_RNA": logarithm[0, 1] * 2**0.5,
            "Cells_Covariance_IntensityIntensity_RNA_RNA": logarithm[1, 1],
        },
        rel=1e-5,
    )
    assert "Cells_Covariance_LaplacianGradient_DNA_RNA" in measure_covariance(images, labels).columns


def test_features_are_invariant_to_rotation_and_reflection(field):
    transformed = [{name: image.T[::-1] for name, image in part.items()} for part in field]
    assert measure_covariance(*transformed).to_numpy() == pytest.approx(
        measure_covariance(*field).to_numpy(), abs=1e-5
    )


def test_only_single_pixel_objects_give_non_finite_features(field):
    images, labels = field
    images["DNA"][:] = 1
    labels["Cells"][0, :3] = [1, 2, 2]
    assert np.isfinite(measure_covariance(images, labels).to_numpy()).all(axis=1).tolist() == [
        False,
        True,
        True,
        True,
    ]


def test_profile_is_the_log_euclidean_mean(random_spd):
    from pyriemann.geometry.mean import mean_logeuclid

    matrices = random_spd(3, 7)
    values = np.vstack([spd.tangent_vectors(matrices), np.full(6, np.nan)])
    assert spd.from_tangent_vectors(spd.Covariance().aggregate(values)) == pytest.approx(
        mean_logeuclid(matrices)
    )
    assert np.isnan(spd.Covariance().aggregate(values[-1:])).all()


def test_verify_rejects_too_many_channels():
    with pytest.raises(platewise.SettingError, match=r"covariance\.channels"):
        spd.Covariance().verify(platewise.Layout(tuple("ABCDEFGHIJK")))


@pytest.mark.parametrize("failure", [None, "differ", "no kernel image"])
def test_gpu_is_used_only_if_it_matches_the_cpu(field, monkeypatch, caplog, failure):
    expected = measure_covariance(*field).to_numpy()
    emulator, launches = backends.load_cpu_runners()["emulated-cuda"], []

    def run_matrix_job(job):
        launches.append(job["count"])
        if failure == "no kernel image":
            raise RuntimeError(failure)
        emulator.matrices(job | {"function": "sqrt"} if failure else job)

    stream = SimpleNamespace(
        workspace_bytes=emulator.workspace_bytes,
        covariances=emulator.covariances,
        matrices=run_matrix_job,
        wait=int,
    )
    cuda = SimpleNamespace(Stream=lambda *_: stream, managed_bytes=lambda size: np.empty(size, np.uint8))
    monkeypatch.setattr(backends, "load_cuda_module", lambda: cuda)
    for module in (backends, featurizer):
        monkeypatch.setattr(module, "gpu_count", lambda: 1)
    featurizer.select_verified_target.cache_clear()
    try:
        for _ in range(2):
            assert measure_covariance(*field).to_numpy() == pytest.approx(expected, abs=1e-6)
    finally:
        featurizer.select_verified_target.cache_clear()
    assert launches[1:] == ([] if failure else [2, 2])
    assert failure in caplog.text if failure else not caplog.text


def test_extension_is_loaded_lazily_and_torch_is_not_imported():
    script = """
import sys
from platewise_plugins import spd
assert "platewise_plugins.spd._cpu" not in sys.modules
spd.gpu_count(), spd.logm([[1.0]])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
