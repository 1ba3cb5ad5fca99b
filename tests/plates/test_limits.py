import os
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
import tifffile

# Libraries reserve address space as they load, so the limit is set after the imports.
SCRIPT = """
import resource, sys, time
import openpyxl, psutil, tifffile
from platewise import InputError
from platewise.plates import import_plate, open_plate, read_platemap, find_importer
find_importer(".")
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 400 * 2**20,) * 2)
for call in sys.argv[1:]:
    start = time.process_time()
    try:
        print("accepted", eval(call))
    except InputError as error:
        print(time.process_time() - start, error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_rejects_oversized_input_quickly_under_memory_limit(tmp_path, external_plate, random_pixels):
    arrays = {
        "site": ([2, 100_000, 100_000], [1, 1000, 1000]),
        "chunk": ([2, 4, 4], [1, 100_000, 100_000]),
        "chunks": ([2, 10_000, 10_000], [1, 1, 1]),
        "channels": ([10**9, 4, 4], [1, 4, 4]),
    }
    for name, (shape, chunks) in arrays.items():
        plate = external_plate(name=name).add_image("A/1/0", random_pixels(2, 4, 4))
        plate.edit_json(
            "A/1/0/s0/.zarray", lambda metadata, s=shape, c=chunks: metadata.update(shape=s, chunks=c)
        )
    os.truncate(
        external_plate(name="metadata").add_image("A/1/0", random_pixels(2, 4, 4)).path / ".zattrs", 2**33
    )
    for directory in ("tiff", "index"):
        (tmp_path / directory).mkdir()
    tifffile.imwrite(
        tmp_path / "tiff/r01c01f01p01-ch1sk1fk1fl1.tiff", shape=(30_000, 30_000), dtype=np.uint16
    )
    for name in ("index/MeasurementData.mlf", "bytes.csv"):
        (tmp_path / name).write_text("Well,Gene\n")
        os.truncate(tmp_path / name, 2**33)
    (tmp_path / "cells.csv").write_text("Well,Gene\n" + ",\n" * 3_000_000)
    workbook = openpyxl.Workbook()
    workbook.active.merged_cells.add("A1:XFD1048576")
    workbook.save(tmp_path / "merged.xlsx")
    calls = [f"open_plate({name!r})" for name in (*arrays, "metadata")]
    calls += [f"import_plate({name!r}, 'new.zarr')" for name in ("tiff", "index")]
    calls += [f"read_platemap({name!r})" for name in ("bytes.csv", "cells.csv", "merged.xlsx")]
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *calls], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    for call, line in zip(calls, result.stdout.splitlines(), strict=True):
        assert "the limit of" in line, call
        assert float(line.split()[0]) < 2, call
