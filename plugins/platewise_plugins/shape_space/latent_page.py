"""The page that ``platewise explain`` writes for a shape-latent model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from platewise import SettingError
from platewise.models import Cells, Inputs, Trained, load_model
from platewise.report import Page

from .cells import read_shapes
from .classifier import Classifier
from .distortion import NEIGHBOR_RADIUS, compute_lengths_and_angles, sample_neighbor_triples
from .grids import AXIS_LIMIT
from .latent import LatentSpace
from .latent_map import LatentMap, draw_glyphs, read_example_outlines
from .motion_page import add_motion_section
from .settings import CLASSIFIER_KIND, SHIPPED_DIRECTORY, LatentApplySettings

MAX_PLOTTED_CELLS = 10_000


def explain_latent(page: Page, trained: Trained, inputs: Inputs, settings: LatentApplySettings) -> None:
    """Add the latent map, the motion of tracked cells, the distortion and the validation to `page`."""
    space, columns = LatentSpace(trained), trained.preprocessing["columns"]
    classifier = _load_classifier(settings.classifier, columns)
    cells = read_shapes(inputs, columns, settings.compartment).select_usable_cells()
    scaled = space.scale_features(cells.values)
    latent, latent_map = space.encode(scaled), LatentMap(space, classifier)
    sample = np.random.default_rng(0).permutation(len(latent))[:MAX_PLOTTED_CELLS]
    colors = np.full(len(sample), "0.4", object)
    if classifier:
        states = classifier.assign_states(classifier.predict_probabilities(cells.values[sample]), 0)
        colors[states >= 0] = [f"C{state}" for state in states[states >= 0]]

    page.facts(
        {
            "Cells": len(latent),
            "Reconstruction error": abs(space.decode(latent[sample]) - scaled[sample]).mean(),
            "In the valid region": f"{np.mean(space.compute_bound_violation(latent[sample]) <= 0):.0%}",
        }
    )
    _add_map_section(page, latent_map, cells, latent, sample, colors, settings.compartment)
    add_motion_section(page, latent_map, cells, latent, settings)
    _add_distortion_section(page, scaled[sample], latent[sample], colors)
    _add_validation_section(page, trained)


def _load_classifier(directory: Path | None, columns: Sequence[str] | None) -> Classifier | None:
    """Load the classifier in `directory`. For the 13 measures, it defaults to the shipped model."""
    if directory is None and columns:
        return None
    trained = load_model(directory or SHIPPED_DIRECTORY / CLASSIFIER_KIND, kind=CLASSIFIER_KIND).trained
    if list(trained.preprocessing["columns"] or ()) != list(columns or ()):
        raise SettingError(
            f"classifier={directory} reads different columns from the shape-latent model. Train both models "
            "on the same columns."
        )
    return Classifier(trained)


def _add_map_section(
    page: Page,
    latent_map: LatentMap,
    cells: Cells,
    latent: np.ndarray,
    sample: np.ndarray,
    colors: np.ndarray,
    compartment: str,
) -> None:
    description = "Inside the red boundary, every decoded feature is within the bounds of real cells."
    if latent_map.classifier:
        description += " The color of a region is the most probable phenotype of its decoded shapes."
    page.section("The latent map", description)
    caption = "Each point is a cell."
    if glyphs := read_example_outlines(cells, latent, compartment):
        caption += " Right: the cell nearest to each grid node, all at the same scale."
    elif not cells.columns and (glyphs := latent_map.decode_ellipses()):
        caption += " Right: the decoded ellipses, because the input has no outlines."
    with page.figure(caption, size=(10 if glyphs else 6, 5.6)) as figure:
        panels = figure.subplots(1, 2 if glyphs else 1, squeeze=False)[0]
        for axes in panels:
            latent_map.draw_background(axes)
        panels[0].scatter(*latent[sample].T, s=5, c=colors.tolist(), linewidths=0, alpha=0.8, rasterized=True)
        if glyphs:
            draw_glyphs(panels[1], glyphs)
        figure.legend(handles=latent_map.build_legend_handles(), loc="outside upper center", ncols=6)
    if (extent := max((abs(line).max() for line in latent_map.boundary), default=0)) > AXIS_LIMIT:
        with page.figure("The entire boundary of the valid region.", size=(4.5, 4.5)) as figure:
            axes = figure.subplots()
            latent_map.draw_background(axes)
            axes.set(xlim=(-1.05 * extent, 1.05 * extent), ylim=(-1.05 * extent, 1.05 * extent))


def _add_distortion_section(page: Page, scaled: np.ndarray, latent: np.ndarray, colors: np.ndarray) -> None:
    page.section(
        "Distances and angles",
        f"Each point is a triple of cells A, B and C, where A and C are within {NEIGHBOR_RADIUS} of B in the "
        "scaled features. A continuous map preserves short distances, and a conformal map puts the angles on "
        "the diagonal.",
    )
    triples = sample_neighbor_triples(scaled)
    if not len(triples):
        page.text("No cell has two neighbors within that distance.")
        return
    pairs = zip(*(compute_lengths_and_angles(points[triples]) for points in (scaled, latent)), strict=True)
    with page.figure("Each point has the color of cell B.", size=(9, 4)) as figure:
        panels = figure.subplots(1, 2)
        for axes, (x, y), name in zip(panels, pairs, ("Distance AB", "Degrees from AB to BC"), strict=True):
            axes.scatter(
                x, y, s=6, c=colors[triples[:, 1]].tolist(), linewidths=0, alpha=0.8, rasterized=True
            )
            axes.set(xlabel=f"{name}, feature space", ylabel=f"{name}, latent space")
        panels[1].plot([0, 180], [0, 180], color="0.3", linewidth=0.8)


def _add_validation_section(page: Page, trained: Trained) -> None:
    if not (methods := trained.validation.get("methods")):
        return
    page.section(
        "Validation", f"Measured on held-out {trained.validation['held_out']} of the training input."
    )
    table = {
        "Method": [name.upper() for name in methods],
        "Reconstruction error": [metrics["error"] for metrics in methods.values()],
        **{
            f"{heading} {axis}": [metrics[key][axis] for metrics in methods.values()]
            for key, heading in {"mean": "Mean", "sd": "SD"}.items()
            for axis in (0, 1)
        },
    }
    if "neighbour_accuracy" in methods["aae"]:
        table["15-NN accuracy"] = [metrics["neighbour_accuracy"] for metrics in methods.values()]
    page.table(table)
