"""Literal values of the hashes that stored results depend on. A changed hash makes every plate recompute."""

import shutil
from pathlib import Path

import numpy as np

from platewise._utils.hashing import hash_json
from platewise.plates import open_plate


def test_json_hash_of_plain_values():
    assert hash_json(["A01", 1]) == "f458ebacd1486e3a151d"
    assert hash_json({"b": [1.5, None, True], "a": "é"}) == "76c938b46f9e6b849207"


def test_json_hash_of_arrays():
    assert hash_json({"field": np.arange(6, dtype="<f4").reshape(2, 3)}) == "26c6fb13dc704f6b751a"


def test_site_fingerprint(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0.2.0.tar.xz"), tmp_path, filter="data")
    assert open_plate(tmp_path / "still.zarr").sites[0].fingerprint() == "7eb65a92a661dc2c94671c94"
    assert open_plate(tmp_path / "lapse.zarr").sites[0].fingerprint() == "ce0cafbfe1e23ef4833015c5"
