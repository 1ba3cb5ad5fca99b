"""Real fields with their labels, and a runner for the peer programs in peers/."""

import json
import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tifffile
from common import get_shared_path

FAMILIES = ("shape", "intensity", "texture", "granularity", "radial", "colocalization", "neighbors")
COMPARTMENTS = ("Nuclei", "Cells", "Cytoplasm")
PEER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")},
    "MALLOC_MMAP_THRESHOLD_": "33554432",  # the values that cellprofiler-fast's runner sets
    "MALLOC_TRIM_THRESHOLD_": "134217728",
}


@dataclass(frozen=True)
class Field:
    images: dict[str, np.ndarray]
    labels: dict[str, np.ndarray]

    @classmethod
    def from_cpjump1(cls, well: str) -> Field:
        """Load the five stains and CellProfiler's labels of a CPJUMP1 well."""
        stem = f"cpjump1/images/r{ord(well[0]) - 64:02}c{well[1:]}f05p01"
        images = {
            name: tifffile.imread(get_shared_path(f"{stem}-ch{number}sk1fk1fl1.tiff"))
            for number, name in enumerate(("Mito", "AGP", "RNA", "ER", "DNA"), 1)
        }
        directory = get_shared_path(f"cpjump1/cellprofiler/{well}")
        return cls(
            images, {name: tifffile.imread(directory / f"{name.lower()}.tif") for name in COMPARTMENTS}
        )

    def apply_flat_field(self) -> Field:
        """Divide the images by a smooth flat field, which makes nearly all their values distinct.

        The flat field is at least 1, because CellProfiler's MeasureTexture rejects pixels above 1.
        """
        images = {}
        for i, (name, image) in enumerate(self.images.items()):
            y, x = np.ix_(*(np.linspace(-1, 1, size) for size in image.shape))
            flat_field = 1.4 - 0.15 * ((x - 0.03 * i) ** 2 + (y + 0.07) ** 2)
            images[name] = (image / np.iinfo(image.dtype).max / flat_field).astype(np.float32)
        return replace(self, images=images)

    def write_tiffs(self, directory: Path) -> None:
        """Write the TIFF files that the scripts in peers/ read."""
        for name, array in (
            self.images | {name.lower(): labels for name, labels in self.labels.items()}
        ).items():
            tifffile.imwrite(directory / f"{name}.tif", array)


def run_peer(venv: Path, script: str, *arguments: object) -> dict[str, float]:
    """Run a script in peers/ on one thread, and return the seconds that it reports."""
    command = [venv / "bin/python", Path(__file__).parent / "peers" / script, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | PEER_ENVIRONMENT)
    if result.returncode:
        raise SystemExit(f"{script} failed in {venv}:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])
