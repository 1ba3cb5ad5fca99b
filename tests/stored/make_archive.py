"""Store this release's results, for test_stored_results.py to open in every later one.

python tests/stored/make_archive.py
"""

import importlib.metadata
import json
import os
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import platewise
from platewise.engine.plan import describe_recipe
from platewise.plates import PlateWriter
from platewise.testing import Phenotype, simulate_field, simulate_timelapse

WELLS = [f"A{column:02}" for column in range(1, 9)]
RUNS = {
    "still": {"featurizers": "intensity", "intensity.channels": "DNA"},
    "lapse": {"featurizers": "morphometry"},
}


def write_plates():
    writer = PlateWriter(Path("still.zarr"), ["DNA", "AGP"], pixel_size=1.0)
    writer.write_plate(WELLS)
    for index, well in enumerate(WELLS):
        phenotype = Phenotype(dna=2 if index > 5 else 1)
        images, _ = simulate_field(seed=index, size=80, cells=8, diameter=10, phenotype=phenotype)
        writer.write_frame(well, 1, 0, [images[name] >> 9 << 8 | 128 for name in writer.channels])
        writer.write_image(well, 1, (80, 80))
        writer.write_well(well, [1])
    rows = (f"{well},{'Drug' if index > 5 else 'DMSO'}" for index, well in enumerate(WELLS))
    Path("still.platemap.csv").write_text("\n".join(["Well,Compound", *rows]))
    simulate_timelapse("lapse.zarr", {"A01": "DMSO"}, times=3, size=64, cells=3, seed=2)
    for path in Path().rglob("*"):  # times are part of a fingerprint, and tar keeps whole seconds
        os.utime(path, (1_700_000_000, 1_700_000_000))


def main():
    archive = Path(__file__).resolve().with_name(f"{importlib.metadata.version('platewise')}.tar.xz")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_plates()
        for name, settings in RUNS.items():
            platewise.run(f"{name}.zarr", out=name, platemap=f"{name}.platemap.csv", settings=settings)
        design = {"negative": "Compound=DMSO", "treatment": "Compound"}
        platewise.screen("still", out="screen", settings={"profiles.min_cells": 1}, **design)
        defaults = describe_recipe(platewise.load_recipe())
        Path("settings.json").write_text(json.dumps({"runs": RUNS, "defaults": defaults}))
        for report in Path().rglob("report.html"):
            report.write_text("")  # larger than all the rest, and never read
        with tarfile.open(archive, "x:xz", format=tarfile.GNU_FORMAT) as tar:
            tar.add(".")


if __name__ == "__main__":
    main()
