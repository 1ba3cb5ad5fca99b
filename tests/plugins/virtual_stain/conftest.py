import numpy as np
import pytest
from scipy import ndimage

import platewise
from platewise.plates import PlateWriter

SIDE = 48
FAST_SETTINGS = {"steps": 2, "batch_size": 2, "crop": 16, "device": "cpu", "precision": "float32"}


def simulate_field(seed, side=SIDE):
    """Return images in camera counts, with nuclei that darken the brightfield."""
    rng = np.random.default_rng(seed)
    points = np.zeros((side, side))
    points[*rng.integers(8, side - 8, (2, side // 16))] = 1
    dna = ndimage.gaussian_filter((ndimage.distance_transform_edt(1 - points) < 6) * 1.0, 1)
    images = {
        "Brightfield": 20_000 - 3000 * dna,
        "DNA": 500 + 9000 * dna,
        "RNA": 500 + 6000 * ndimage.gaussian_filter(dna, 3),
    }
    return {name: rng.normal(image, 20).round().astype(np.uint16) for name, image in images.items()}


def write_plate(path, wells, channels=("Brightfield", "DNA", "RNA"), *, times=1, side=SIDE, pixel_size=1.0):
    writer = PlateWriter(path, channels, pixel_size=pixel_size, bit_depth=16)
    writer.write_plate(wells)
    for well in wells:
        images = simulate_field(list(well.encode()), side)
        for time_index in range(times):
            writer.write_frame(
                well, 1, time_index, [np.roll(images[name], 2 * time_index, 1) for name in channels]
            )
        writer.write_image(well, 1, (side, side), times=times)
        writer.write_well(well, [1])
    return path


@pytest.fixture(scope="package")
def plate_factory():
    return write_plate


@pytest.fixture(scope="package")
def fast_settings():
    return FAST_SETTINGS


@pytest.fixture(scope="package")
def stained_plate(tmp_path_factory):
    return write_plate(
        tmp_path_factory.mktemp("stained") / "stained.zarr", ["A01", "A02", "A03", "A04", "A05"]
    )


@pytest.fixture(scope="package")
def model(stained_plate, tmp_path_factory):
    pytest.importorskip("diffusers")
    settings = FAST_SETTINGS | {"steps": 30, "batch_size": 4, "holdout_wells": "A05"}
    return platewise.train(
        "virtual-stain", stained_plate, out=tmp_path_factory.mktemp("model"), settings=settings
    )
