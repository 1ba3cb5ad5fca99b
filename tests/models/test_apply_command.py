import shutil
from pathlib import Path

import numpy as np

from platewise.plates import PlateWriter


def test_apply_exits_without_a_nanobind_leak_warning(cli, tmp_path):
    # The virtual stain model imports diffusers, which imports triton, a nanobind extension.
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/models/0.2.0.tar.xz", tmp_path, filter="data")
    writer = PlateWriter(tmp_path / "plate.zarr", ["Brightfield"], pixel_size=1.0)
    writer.write_plate(["A01"])
    writer.write_frame("A01", 1, 0, [np.random.default_rng(0).integers(1000, 2000, (32, 32), np.uint16)])
    writer.write_image("A01", 1, (32, 32))
    writer.write_well("A01", [1])
    result = cli("apply", tmp_path / "virtual-stain", tmp_path / "plate.zarr", "--out", tmp_path / "out.zarr")
    assert "nanobind" not in result.stderr
