"""Models that earlier releases stored give the same outputs. make_model_archive.py wrote each archive."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import platewise

from .make_model_archive import TRAININGS, compute_outputs

SHIPPED_KINDS = ("shape-latent", "shape-classifier", "unet")
CASES = [
    *(("0.1.0", kind) for kind in TRAININGS if kind not in SHIPPED_KINDS),
    *(("0.2.0", kind) for kind in TRAININGS),
]


@pytest.fixture(scope="module")
def unpack_release(tmp_path_factory):
    @cache
    def unpack(release):
        directory = tmp_path_factory.mktemp(release)
        shutil.unpack_archive(Path(__file__).parent / f"models/{release}.tar.xz", directory, filter="data")
        return directory

    return unpack


def test_every_built_in_model_kind_is_archived():
    plugins = [plugin for plugin in platewise.plugins() if plugin.package == "platewise"]
    assert {step.name for plugin in plugins for step in plugin.steps if step.kind == "model"} == {*TRAININGS}


@pytest.mark.parametrize(("release", "kind"), CASES)
def test_stored_model_gives_the_same_output(unpack_release, release, kind, tmp_path):
    directory = unpack_release(release)
    expected = np.load(directory / "expected.npz")[kind]
    assert expected.std() > 0
    actual = compute_outputs(directory, kind, tmp_path)
    if kind == "unet":  # rounding on another CPU may move a boundary pixel
        assert np.mean(actual != expected) < 1e-3
    else:
        np.testing.assert_allclose(actual, expected, atol=1e-3 * expected.std(), rtol=1e-4)
