"""Measure the microscopes' own corrections on real images. docs/illumination.md has the results."""

import argparse
import time
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from platewise_plugins._shared.calibration import decode_shading
from platewise_plugins._shared.metadata import iterate_xml_records
from platewise_plugins.flatfield.correction import remove_shading
from platewise_plugins.flatfield.registration import (
    build_matrix,
    score_directions,
    select_direction,
    warp_image,
)
from platewise_plugins.importers.harmony_calibration import read_harmony_calibration


def measure_harmony(data: Path) -> None:
    """Print the coefficient of variation of the background, over 8 x 8 tiles."""
    directory = data / "vendor/operetta/Images"
    shading = decode_shading(read_harmony_calibration(directory / "Index.idx.xml")["1"]["shading"])
    for path in sorted(directory.glob("*.tiff")):
        image = tifffile.imread(path).astype(np.float32)
        once = remove_shading(image, shading)
        for name, pixels in {"raw": image, "corrected": once, "twice": remove_shading(once, shading)}.items():
            levels = np.quantile(pixels.reshape(8, 135, 8, 135), 0.02, axis=(1, 3))
            print(f"{path.name} {name}: {levels.std() / levels.mean():.1%}")


def load_aligned_field(path: Path, channels: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Load two stains of a CPJUMP1 field, without the offset of about a pixel that they have."""
    first, second = (
        tifffile.imread(str(path).replace("-ch5", f"-ch{c}")).astype(np.float32) for c in channels
    )
    edges = [ndimage.gaussian_laplace(np.log(image), 2) for image in (first, second)]
    shift = phase_cross_correlation(*edges, upsample_factor=20, normalization=None)[0]
    return first, ndimage.shift(second, shift, mode="nearest")


def measure_registration(data: Path) -> None:
    """Displace a stain by transforms of a CV8000, in each direction or none, and print the decisions."""
    path = next(data.glob("vendor/yokogawa/*/geometry_parameter.xml"))
    records = [
        record for _, record in iterate_xml_records(path, ["AffineParameter"]) if record["Use"] == "true"
    ]
    affines = [[float(record[key]) for key in "ABCDEF"] for record in records[::6]]
    for pair, channels in {"DNA and AGP": (5, 2), "ER and RNA": (4, 3)}.items():
        fields = [load_aligned_field(path, channels) for path in sorted(data.glob("cpjump1/images/*-ch5*"))]
        for affine in affines:
            outcomes = []
            for direction in (-1, 0, 1):
                matrix = build_matrix(affine, -direction)
                correlations = [
                    score_directions({"a": first, "b": warp_image(second, matrix)}, {"b": affine})
                    for first, second in fields
                ]
                selected = select_direction(np.concatenate(correlations))
                outcomes.append(
                    "undecided" if selected is None else "right" if selected == direction else "wrong"
                )
            points = np.array([[x, y, 1] for x in range(0, 1080, 120) for y in range(0, 1080, 120)])
            displacement = np.linalg.norm(points @ matrix.T - points[:, :2], axis=1).mean()
            print(f"{pair}, {displacement:.2f} pixels: {', '.join(outcomes)}")
    image = np.tile(fields[0][0], (2, 2))[:2000, :2000].copy()
    for _ in range(2):
        start = time.process_time()
        warp_image(image, matrix)
    print(f"Resampling 2000 x 2000 pixels: {time.process_time() - start:.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    measure_harmony(arguments.data)
    measure_registration(arguments.data)
