"""Selecting the importer for a path that a user names, and proposing a pattern if there is none."""

import itertools
import math
import shlex
from pathlib import Path

from ..._utils.text import format_count, format_truncated_list
from ...errors import InputError, PlatewiseError
from ...recipes.recipe import RecipeSource
from ..plate import SCALE_TOLERANCE, resolve_channel_names
from .image_files import list_image_files
from .importer import Importer, Scan, find_importer
from .inference import analyze_names, propose_pattern
from .pattern import PatternImporter
from .plan import ImportPlan
from .unplated import UnplatedImporter

MAX_INFERRED_FILES = 100_000
"""The number of files above which no pattern is proposed, so that a wrong path is refused quickly."""


class UnknownNamesError(InputError):
    """No importer recognizes a directory."""

    pattern: str | None = None
    """A pattern that describes its file names, if one was found."""


def select_importer(source: Path, pattern: str | None = None, recipe: RecipeSource = None) -> Importer:
    """Return the importer for `source`. Unlike `find_importer`, it accepts images without wells."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    if pattern is not None:
        return PatternImporter(pattern=pattern)
    if importer := find_importer(source, recipe):
        return importer
    directories = sorted(child for child in source.iterdir() if child.is_dir()) if source.is_dir() else []
    if plates := [directory.name for directory in directories[:100] if find_importer(directory, recipe)]:
        raise InputError(
            f"{source} is not one plate. Specify one of its subdirectories: {format_truncated_list(plates)}."
        )
    names = list(itertools.islice(list_image_files(source), MAX_INFERRED_FILES + 1))
    is_inferable = len(names) <= MAX_INFERRED_FILES
    if is_inferable and UnplatedImporter().recognises(source):
        return UnplatedImporter()
    content = f"images such as {names[0]}" if names else "no images"
    proposal = _find_proposal(source, names) if names and is_inferable else None
    remedy = (
        f"With --pattern {shlex.quote(proposal[0])} it has {proposal[1]}. If that is right, import it with "
        "this option. Otherwise rename the groups, and check the result with platewise inspect."
        if proposal
        else "Specify the directory of one plate as the microscope wrote it, or describe the file names: for "
        r"B03_s1_DNA.tif, with --pattern '(?P<well>[A-P]\d\d)_s(?P<site>\d+)_(?P<channel>\w+)'."
    )
    error = UnknownNamesError(f"No importer recognizes {source}, which has {content}. {remedy}")
    error.pattern = proposal[0] if proposal else None
    raise error


def validate_square_pixels(scan: Scan, source: Path) -> None:
    """Raise `InputError` if the metadata has different scales along x and y."""
    width, height = scan.pixel_size, scan.pixel_height
    if width and height and not math.isclose(width, height, rel_tol=SCALE_TOLERANCE):
        raise InputError(
            f"{source} has unequal scales: {width:g} µm along x and {height:g} µm along y. Lengths and "
            "shapes require square pixels. Resample the images, or import them with --pixel-size if the "
            "metadata is wrong."
        )


def _find_proposal(source: Path, names: list[str]) -> tuple[str, str] | None:
    """Return an inferred pattern and the layout that it gives, or None if it does not give a valid plate."""
    pattern = propose_pattern(analyze_names(names))
    try:
        scan = PatternImporter(pattern=pattern).scan(source)
        barcodes = sorted({plane.barcode for plane in scan.planes if plane.barcode})
        plan = ImportPlan.from_scan(scan, str(source), barcodes[0] if barcodes else None)
        channels = resolve_channel_names(plan.channels, None, str(source))
    except PlatewiseError:
        return None
    wells = dict.fromkeys(site.well for site in plan.sites)
    parts = [
        f"{format_count(len(wells), 'well')} ({format_truncated_list(wells, 3)})",
        format_count(len(plan.sites), "site"),
        f"{format_count(len(channels), 'channel')} ({format_truncated_list(channels)})",
        format_count(max(site.z_count for site in plan.sites), "z plane"),
        format_count(plan.sites[0].time_count, "time point"),
    ]
    layout = f"{', '.join(parts)} and {format_count(plan.count_missing_images(), 'missing image')}"
    return pattern, layout + (f", in the first of {len(barcodes)} plates" if len(barcodes) > 1 else "")
