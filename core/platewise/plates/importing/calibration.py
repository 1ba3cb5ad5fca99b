"""The microscope's calibration, which an import stores with the plate for a run's correctors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .importer import Importer
from .plan import ImportPlan
from .records import PlateRecord


def read_calibration(importer: Importer, source: Path, plan: ImportPlan) -> list[Mapping[str, Any]]:
    """Return the calibration of each channel of `plan`, or an empty list if no channel has any."""
    keys = {index[1]: plane.channel for site in plan.sites for index, plane in site.planes.items()}
    calibration = list(importer.read_calibration(source, [keys[index] for index in sorted(keys)]))
    return calibration if any(calibration) else []


def build_calibration_record(
    importer: Importer, source: Path, plan: ImportPlan, previous: PlateRecord
) -> PlateRecord:
    """Return the record's entry. A plate that was imported without one never gets one: its results stay."""
    calibration = previous.get("calibration", [])
    if not previous or (calibration and len(calibration) != len(plan.channels)):
        calibration = read_calibration(importer, source, plan)
    return {"calibration": calibration} if calibration else {}
