"""The time-lapse section of the report page."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

import polars as pl

from platewise.models import FrameSource, composite
from platewise.report import Page

from .corrector import VirtualStains
from .intensities import compute_transmission
from .metrics import compute_flicker
from .pictures import ROW_WIDTH, encode_movie, get_center_region, join_panels, render_grayscale

MOVIE_SIDE = 512
"""The side of the displayed region of a field, in pixels."""


def add_time_lapse(page: Page, step: VirtualStains, sources: Sequence[FrameSource], max_frames: int) -> None:
    """Add a movie of a site's first frames, and their flicker for each `time_reference` and `noise`."""
    layout, site = sources[0].layout, sources[0].site
    region = get_center_region(site.shape, MOVIE_SIDE)
    frames = ((source.time, source.read_channel(*step.reads(layout))) for source in sources)
    crops = ((time_index, image[region].copy()) for time_index, image in frames if image is not None)
    brightfield = dict(islice(crops, max_frames))
    if len(brightfield) < 2:
        return
    page.section("Time-lapse", f"The center of {site.well} site {site.number}, in {len(brightfield)} frames.")
    generator, rows = step.create_generator(layout), []
    transmissions = [compute_transmission(image) for image in brightfield.values()]
    for time_reference, noise in product(("first", "none"), ("shared", "fresh")):
        settings = step.model_copy(update={"time_reference": time_reference, "noise": noise})
        variant, memory = replace(generator, settings=settings), dict[str, Any]()
        generated = [
            generator.levels.normalize_stains(variant.generate_stains(image, time_index, memory))
            for time_index, image in brightfield.items()
        ]
        is_selected = (time_reference, noise) == (generator.time_reference, step.noise)
        rows.append((time_reference, noise, compute_flicker(transmissions, generated), is_selected))
        if is_selected:
            movie_frames = [
                join_panels([render_grayscale(transmission), composite(stains, step.stains)], MOVIE_SIDE)
                for transmission, stains in zip(transmissions, generated, strict=True)
            ]
            page.pictures([encode_movie(movie_frames, "Brightfield and virtual stains")], width=ROW_WIDTH)
    page.table(pl.DataFrame(rows, ["time_reference", "noise", "Flicker", "In the movie"], orient="row"))
    page.note(
        "Flicker is the root mean square change between consecutive frames, as a fraction of each stain's "
        "range, after correcting for the drift of the field. It includes the movement of the cells."
    )
