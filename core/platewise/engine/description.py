"""Describing a plate's run in its initial ``run.json`` and in the log."""

import importlib.metadata
import logging
import platform
from typing import cast

from ..frames.projection import describe_projection
from ..results.records import PlateIdentity, RunRecord
from .fitting import hash_fit_basis
from .frames import FrameStream
from .plan import Plan, get_package_versions

log = logging.getLogger(__name__)

LIBRARIES = ("numpy", "numba", "zarr", "polars", "distributed")


def build_run_record(plan: Plan, stream: FrameStream, start_time: str) -> RunRecord:
    """Return everything that is known before the first site is measured, except the wells' states."""
    plate, layout, scale = plan.plate, stream.pipeline.layout, stream.scale
    identity = cast("PlateIdentity", {**plan.assay, "scale": scale.divisor, "time": plan.recipe.choices.time})
    if "tracking" in plan.settings:
        identity["tracking"] = plan.settings["tracking"]
        # Rounded, because time stamps differ slightly from plate to plate.
        identity["frame_interval"] = layout.frame_interval and float(f"{layout.frame_interval:.2g}")
    libraries = {name: importlib.metadata.version(name) for name in LIBRARIES}
    return {
        "state": "running",
        "started": start_time,
        "basis": hash_fit_basis(plan, stream),
        "plate": {
            "id": plate.id,
            "location": plate.location,
            "channels": list(plate.channels),
            "dtype": plate.dtype.name,
            "pixel_size": layout.pixel_size,
            "frame_interval": layout.frame_interval,
            "sites": len(plan.sites),
            "times": plan.time_count,
            "planes": plan.plane_count,
            "origin": dict(plate.origin),
            "labels_read": list(plan.input_labels),
        },
        "recipe": {
            **plan.recipe.choices.model_dump(mode="json"),
            "channels": plan.recipe.channels.model_dump(),
        },
        "settings": plan.settings,
        "identity": identity,
        "roles": plan.roles,
        "compartments": list(layout.compartments),
        "scale": {"divisor": scale.divisor, "reason": scale.reason},
        "fits": {key: fit.summary for key, fit in stream.pipeline.fits.items()},
        "versions": {**get_package_versions(plan.recipe), "python": platform.python_version(), **libraries},
        "import_failures": list(plan.import_failures),
        "platemap": None,
        "wells": {},
        "failures": [],
    }


def log_plate(plan: Plan) -> None:
    """Log the plate's size, its channel roles and its projection."""
    plate, wells, layout = plan.plate, plan.requested_wells, plan.pipeline.layout
    site_count = sum(len(plate.wells[well].sites) for well in wells)
    log.info("%s: %d wells, %d sites, from %s", plate.id, len(wells), site_count, plate.location)
    roles = {
        "nuclear": [layout.nuclear] if layout.nuclear else [],
        "cell body": layout.body,
        "transmitted": layout.transmitted,
        "other stains": [name for name in layout.stains if name not in (layout.nuclear, *layout.body)],
    }
    description = "; ".join(f"{role} {', '.join(names)}" for role, names in roles.items() if names)
    log.info("%s: channels: %s", plate.id, description)
    if projection := describe_projection(plan.recipe.choices.projection, [plan.plane_count]):
        log.info("%s: each image is the %s", plate.id, projection)


def log_fits(plan: Plan, stream: FrameStream) -> None:
    """Log the intensity scale and the summary of each fit."""
    log.info("%s: intensity scale %d (%s)", plan.plate.id, stream.scale.divisor, stream.scale.reason)
    for summary in filter(None, (fit.summary for fit in stream.pipeline.fits.values())):
        log.info("%s: %s", plan.plate.id, summary)
