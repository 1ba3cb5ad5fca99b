"""Time `platewise import` against a plain tifffile-to-ome-zarr loop, on copies of real images.

    python benchmarks/importing.py [--scale N]

Both write OME-Zarr 0.4 with the same pyramid levels, and the finest levels are compared pixel by pixel.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
import zarr
from common import get_shared_path, print_table
from ome_zarr.format import FormatV04
from ome_zarr.writer import write_image, write_plate_metadata, write_well_metadata

from platewise.plates import format_well, import_plate

PATTERN = r"(?P<well>[A-Z]+\d+)_(?P<channel>\d)"


def create_source(
    directory: Path, fields: Sequence[Sequence[Path]], count: int, *, decompress: bool
) -> list[str]:
    """Fill a directory with `count` wells of one site each, and return their names."""
    directory.mkdir()
    wells = [format_well(index // 48 + 1, index % 48 + 1) for index in range(count)]
    for index, well in enumerate(wells):
        for channel, file in enumerate(fields[index % len(fields)]):
            if decompress:
                tifffile.imwrite(directory / f"{well}_{channel}.tif", tifffile.imread(file))
            else:
                shutil.copyfile(file, directory / f"{well}_{channel}.tif")
    return wells


def import_with_ome_zarr(source: Path, plate: Path, wells: Sequence[str], channels: int, levels: int) -> None:
    """Import one site at a time with ome-zarr, using nearest-neighbor downsampling."""
    root, version = zarr.open_group(plate, mode="w", zarr_format=2), FormatV04()
    rows, columns = sorted({well[:-2] for well in wells}), sorted({well[-2:] for well in wells})
    write_plate_metadata(root, rows, columns, [f"{well[:-2]}/{well[-2:]}" for well in wells], fmt=version)
    for well in wells:
        group = root.require_group(well[:-2]).require_group(well[-2:])
        write_well_metadata(group, ["0"], fmt=version)
        pixels = np.stack([tifffile.imread(source / f"{well}_{channel}.tif") for channel in range(channels)])
        write_image(
            pixels, group.require_group("0"), axes="cyx", fmt=version, method="nearest",
            scale_factors=[2**level for level in range(1, levels)],
            storage_options={"chunks": (1, *pixels.shape[1:])},
        )  # fmt: skip


def measure_seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def read_full_resolution(image: Path) -> np.ndarray:
    group = zarr.open_group(image, mode="r")
    return group[group.attrs["multiscales"][0]["datasets"][0]["path"]][:].squeeze()


def time_imports(fields: Sequence[Sequence[Path]], count: int, *, decompress: bool) -> list[float]:
    """Return the seconds of the baseline and the import, their ratio, and the seconds of a re-import."""
    with tempfile.TemporaryDirectory() as directory:
        source, plate, baseline = (
            Path(directory, name) for name in ("images", "plate.zarr", "baseline.zarr")
        )
        wells = create_source(source, fields, count, decompress=decompress)
        run_import = partial(import_plate, source, plate, pattern=PATTERN)
        import_seconds, reimport_seconds = measure_seconds(run_import), measure_seconds(run_import)
        levels = len(list((plate / "A/01/0").glob("[0-9]")))
        baseline_seconds = measure_seconds(
            partial(import_with_ome_zarr, source, baseline, wells, len(fields[0]), levels)
        )
        for image in (f"{well[:-2]}/{well[-2:]}/0" for well in wells):
            np.testing.assert_array_equal(
                read_full_resolution(plate / image), read_full_resolution(baseline / image)
            )
    return [baseline_seconds, import_seconds, baseline_seconds / import_seconds, reimport_seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the number of sites")
    scale = parser.parse_args().scale
    cpjump1_files, bbbc013_files = (
        sorted(get_shared_path(f"{name}/images").iterdir()) for name in ("cpjump1", "bbbc013")
    )
    cpjump1_fields = [cpjump1_files[start : start + 6] for start in range(0, len(cpjump1_files), 6)]
    bbbc013_fields = list(zip(bbbc013_files[:96], bbbc013_files[96:], strict=True))
    time_imports(cpjump1_fields, 1, decompress=False)  # loads the libraries
    cases = [
        ("CPJUMP1, 6 x 1080², compressed TIFF", cpjump1_fields, 12, False),
        ("CPJUMP1, 6 x 1080², uncompressed TIFF", cpjump1_fields, 12, True),
        ("BBBC013, 2 x 640², 8 bits", bbbc013_fields, 10, False),
        ("BBBC013, 2 x 640², 8 bits", bbbc013_fields, 100, False),
    ]
    cores = os.process_cpu_count()
    print_table(
        ["Images", "Sites", "Plain loop (s)", "Import (s)", "Speed-up", "Nothing to do (s)"],
        [
            [name, n * scale, *time_imports(fields, n * scale, decompress=decompress)]
            for name, fields, n, decompress in cases
        ],
        title=f"Import on {cores} core(s)",
    )


if __name__ == "__main__":
    main()
