"""The report page of a dictionary: its atoms, its clusters, and its maps of a few frames."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps

from platewise import Fit, InputError
from platewise.models import (
    FrameSource,
    Inputs,
    Trained,
    find_frames,
    resize,
    sample_order,
    show_history,
    zoomed_shape,
)
from platewise.report import Page, Picture, draw_outlines

from .. import spd
from .clusters import Clusters
from .patches import upsample_nearest
from .settings import SegmentationSettings
from .steps import DictionarySegmenter

MAX_FRAMES = 4
MAX_PICTURE_SIDE, MAX_THUMBNAIL_SIDE = 720, 320
EXAMPLE_COUNT = 5


class _FrameResult(NamedTuple):
    """One frame and the model's output for it."""

    caption: str
    image: np.ndarray
    """The first channel, scaled for display."""
    weights: np.ndarray
    labels: np.ndarray
    pitch: float

    def resize_for_page(self, pixels: np.ndarray) -> np.ndarray:
        """Return grayscale or RGB pixels of the frame's shape, reduced to `MAX_PICTURE_SIDE`."""
        shape = zoomed_shape(self.image.shape, min(MAX_PICTURE_SIDE / max(self.image.shape), 1))
        return resize(pixels.T, shape[::-1]).T

    def render_outlines(self) -> Picture:
        """Return the frame with the outlines of its cells."""
        pixels = (np.dstack([self.resize_for_page(self.image)] * 3).clip(0, 1) * 255).astype(np.uint8)
        draw_outlines(pixels, {"Cells": self.labels}, {"Cells": "yellow"})
        return Picture.of(pixels, f"{np.count_nonzero(np.unique(self.labels))} cells")

    def render_map(self, grid: np.ndarray, caption: str) -> Picture:
        """Return a picture of `grid`, which has values from 0 to 1 for each patch."""
        return Picture.of(self.resize_for_page(upsample_nearest(grid, self.image.shape, self.pitch)), caption)


def explain_dictionary(trained: Trained, inputs: Inputs, page: Page, settings: SegmentationSettings) -> None:
    """Add the dictionary's sections to `page`."""
    step = DictionarySegmenter.parse({"model": inputs.model, **dict(settings)})
    candidates = (_process_frame(step, source) for source in sample_order(find_frames(inputs)))
    results = list(islice(filter(None, candidates), MAX_FRAMES))
    if not results:
        raise InputError(f"No site has data for {', '.join(trained.channels)}. Check the plate.")
    clusters = Clusters.from_arrays(trained.arrays)
    _add_maps(page, results, clusters, step.background_count)
    _add_clusters(page, results, clusters, step.background_count)
    _add_atoms(page, results, spd.from_vectors(step.network.atoms).cpu().numpy())
    titles = {"stein": "Stein divergence / spread", "spread": "Spread of the covariances"}
    text = "Measured on held-out wells. Constant features would reduce the spread to zero."
    show_history(page, trained.validation["history"], titles, text)


def _process_frame(step: DictionarySegmenter, source: FrameSource) -> _FrameResult | None:
    step.verify(source.layout)
    channels = step.reads(source.layout)
    if (frame := source.read(channels)) is None:
        return None
    image = frame.images[channels[0]]
    low, high = np.percentile(image[::3, ::3], (0.2, 99.8))
    labels = step.segment(frame, Fit())["Cells"]
    scaled = (image - low) / (high - low or 1)
    return _FrameResult(
        source.caption, scaled, step.compute_weights(frame), labels, step.get_pitch(frame.layout)
    )


def _add_maps(page: Page, results: Sequence[_FrameResult], clusters: Clusters, background_count: int) -> None:
    page.section(
        "Maps",
        "The model was trained without labels. Cluster colors range from dark for the lowest contrast to "
        "yellow for the highest.",
    )
    colors = colormaps["viridis"](np.linspace(0, 1, len(clusters.centers)))[:, :3]
    for result in results:
        probabilities = clusters.compute_probabilities(result.weights)
        page.heading(result.caption)
        page.pictures(
            [
                result.render_outlines(),
                result.render_map(
                    probabilities[..., background_count:].sum(axis=-1), "Probability of a cell"
                ),
                result.render_map(probabilities @ colors, "Clusters"),
            ]
        )


def _add_clusters(
    page: Page, results: Sequence[_FrameResult], clusters: Clusters, background_count: int
) -> None:
    page.section(
        "Clusters",
        f"The first {background_count} clusters are background. If the foreground includes debris or omits "
        "cells, change spd-dictionary.background. Contrast is the mean log eigenvalue of the covariance.",
    )
    indices = range(len(clusters.centers))
    examples = [
        _render_examples(results, [-np.square(result.weights - center).sum(axis=-1) for result in results])
        for center in clusters.centers
    ]
    page.table(
        {
            "Cluster": [index + 1 for index in indices],
            "Class": ["background" if index < background_count else "cell" for index in indices],
            "Contrast": clusters.contrasts.tolist(),
            "Training area, %": (100 * clusters.area_fractions).tolist(),
            "Nearest patches, with their surroundings": examples,
        }
    )
    page.heading(f"Probabilities in {results[0].caption}")
    probabilities = clusters.compute_probabilities(results[0].weights)
    page.pictures(
        (Picture.of(_subsample_grid(probabilities[..., index]), f"Cluster {index + 1}") for index in indices),
        width=160,
    )


def _add_atoms(page: Page, results: Sequence[_FrameResult], atoms: np.ndarray) -> None:
    page.section(
        "Atoms",
        "An atom is a change in the logarithm of the covariance of the CNN's features. Red is positive, "
        f"and blue is negative. The weight maps show {results[0].caption}.",
    )
    weights = [[result.weights[..., index] for result in results] for index in range(len(atoms))]
    page.table(
        {
            "Atom": list(range(1, len(atoms) + 1)),
            "Matrix": [[_render_signed_map(np.kron(atom, np.ones((12, 12))))] for atom in atoms],
            "Weights": [[_render_signed_map(_subsample_grid(grids[0]))] for grids in weights],
            "Standard deviation of the weights": [
                float(np.hstack([grid.ravel() for grid in grids]).std()) for grids in weights
            ],
            "Lowest weights": [_render_examples(results, [-grid for grid in grids], 3) for grids in weights],
            "Highest weights": [_render_examples(results, grids, 3) for grids in weights],
        }
    )


def _render_examples(
    results: Sequence[_FrameResult], scores: Sequence[np.ndarray], count: int = EXAMPLE_COUNT
) -> list[Picture]:
    """Return the surroundings of the `count` highest-scoring patches, with non-maximum suppression."""
    candidates, pictures = [np.full(grid.shape, -np.inf) for grid in scores], []
    for frame_scores, grid in zip(scores, candidates, strict=True):
        grid[3:-4, 3:-4] = frame_scores[3:-4, 3:-4]  # the surroundings of the other patches cross the edge
    for _ in range(count):
        result, grid = max(zip(results, candidates, strict=True), key=lambda pair: pair[1].max())
        row, column = np.unravel_index(grid.argmax(), grid.shape)
        grid[max(row - 8, 0) : row + 9, max(column - 8, 0) : column + 9] = -np.inf
        offsets = np.linspace(-3, 4, 64) * result.pitch
        rows, columns = ((index * result.pitch + offsets).astype(int) for index in (row, column))
        pictures.append(Picture.of(result.image.take(rows, 0, mode="clip").take(columns, 1, mode="clip")))
    return pictures


def _subsample_grid(grid: np.ndarray) -> np.ndarray:
    step = -(-max(grid.shape) // MAX_THUMBNAIL_SIDE)
    return grid[::step, ::step]


def _render_signed_map(values: np.ndarray) -> Picture:
    limit = np.percentile(np.abs(values), 99.5) or 1
    return Picture.of(colormaps["RdBu_r"](values / limit / 2 + 0.5)[..., :3])
