"""Finding the earlier import of a microscope directory that was renamed."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..._utils.hashing import hash_json
from ...errors import PlatewiseError
from ...recipes.recipe import RecipeSource
from ..ngff import PLATEWISE_KEY
from ..plate import read_plate_attributes
from ..store import Store
from .importer import find_importer
from .plan import ImportPlan
from .sampling import read_sample_images


def find_previous_import(source: Path, plates: Iterable[Path], recipe: RecipeSource = None) -> Path | None:
    """Return the one of `plates` that has the same first images as `source`, or None if there is none."""
    with suppress(PlatewiseError):  # the import reports the cause
        plates_by_fingerprint = {
            root[0].get(PLATEWISE_KEY, {}).get("origin", {}).get("fingerprint"): plate
            for plate in plates
            if (root := read_plate_attributes(Store(str(plate))))
        }
        if any(plates_by_fingerprint) and (importer := find_importer(source, recipe)):
            plan = ImportPlan.from_scan(importer.scan(source), str(source), None)
            samples = list(read_sample_images(importer, plan, source).values())
            if any(pixels.min() != pixels.max() for pixels in samples):  # any plate has blank images
                return plates_by_fingerprint.get(hash_json(samples))
    return None
