"""Plots of the latent space: its valid region, its phenotype regions, and example shapes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from platewise.models import Cells

from .._shared.morphometry import MEASURES
from .cells import PLATE, SITE, TIME, WELL
from .classifier import Classifier
from .grids import AXIS, AXIS_LIMIT, GRID
from .latent import LatentSpace

_MAX_RADIUS = 3.2
"""Less than 1% of the prior is outside this radius, so a classifier would extrapolate there."""
_NODE_SPACING = 0.7
_NODES = np.stack(np.meshgrid(*[np.arange(-4, 5) * _NODE_SPACING] * 2), axis=-1).reshape(-1, 2)
_BOUNDARY_COLOR = "#c00000"

type Glyph = tuple[np.ndarray, list[np.ndarray]]
"""A position in the latent space, and the closed contours of a shape, centered on the origin."""


@dataclass(frozen=True, eq=False)
class LatentMap:
    """The background of every plot of one latent space."""

    space: LatentSpace
    classifier: Classifier | None

    @cached_property
    def regions(self) -> np.ndarray:
        """The most probable class of the decoded shape at each point of `GRID`, or -1."""
        regions = np.full(GRID.shape[:2], -1)
        if self.classifier:
            is_valid = self._is_valid(GRID)
            lower = self.space.trained.arrays["bounds"][0] + 1e-3  # the ratios need positive lengths
            decoded = self.space.unscale_features(np.maximum(self.space.decode(GRID[is_valid]), lower))
            regions[is_valid] = self.classifier.assign_states(
                self.classifier.predict_probabilities(decoded), 0
            )
        return regions

    @cached_property
    def boundary(self) -> list[np.ndarray]:
        """The contours of the valid region, within 4 times `AXIS_LIMIT`."""
        axis = np.linspace(-4 * AXIS_LIMIT, 4 * AXIS_LIMIT, 281)
        violation = self.space.compute_bound_violation(np.stack(np.meshgrid(axis, axis), axis=-1))
        return [np.asarray(line) for line in contour_generator(axis, axis, violation).lines(0)]

    def draw_background(self, axes: Axes, *, filled: bool = True) -> None:
        """Draw the phenotype regions and the boundary of the valid region."""
        for index in np.unique(self.regions[self.regions >= 0]):
            mask = (self.regions == index).astype(float)
            axes.contour(AXIS, AXIS, mask, [0.5], colors="0.35", linewidths=0.5)
            if filled:
                axes.contourf(AXIS, AXIS, mask, [0.5, 2], cmap=ListedColormap([f"C{index}"]), alpha=0.16)
        for line in self.boundary:
            axes.plot(*line.T, color=_BOUNDARY_COLOR, linewidth=1.2)
        limits = (-AXIS_LIMIT, AXIS_LIMIT)
        axes.set(xlim=limits, ylim=limits, xlabel="Latent_0", ylabel="Latent_1", aspect=1)

    def build_legend_handles(self) -> list[Line2D]:
        """Return a legend handle for each class, and one for the boundary."""
        classes = enumerate(self.classifier.classes if self.classifier else ())
        handles = [
            Line2D([], [], color=f"C{index}", marker="o", linestyle="", label=name) for index, name in classes
        ]
        return [*handles, Line2D([], [], color=_BOUNDARY_COLOR, label="Valid region")]

    def decode_ellipses(self) -> list[Glyph]:
        """Return the ellipse with the decoded axis lengths at each valid grid node."""
        nodes = _NODES[self._is_valid(_NODES)]
        columns = [MEASURES.index("MjrAxisLength"), MEASURES.index("MnrAxisLength")]
        angles = np.linspace(0, 2 * np.pi, 40)
        circle = np.column_stack([np.cos(angles), np.sin(angles)]) / 2
        axis_lengths = self.space.unscale_features(self.space.decode(nodes))[:, columns]
        return [(node, [circle * lengths]) for node, lengths in zip(nodes, axis_lengths, strict=True)]

    def _is_valid(self, latent: np.ndarray) -> np.ndarray:
        is_in_range = np.linalg.norm(latent, axis=-1) < _MAX_RADIUS
        is_valid: np.ndarray = (self.space.compute_bound_violation(latent) <= 0) & is_in_range
        return is_valid


def read_example_outlines(cells: Cells, latent: np.ndarray, compartment: str) -> list[Glyph]:
    """Return the outline of the cell nearest to each grid node, if it is close and has a label image."""
    if not cells.plates:
        return []
    distances, nearest = KDTree(latent).query(_NODES)
    is_close = distances < _NODE_SPACING / 2
    glyphs = []
    for node, row in zip(_NODES[is_close], nearest[is_close], strict=True):
        cell = cells.table.row(int(row), named=True)
        results = cells.plates.get(cell[PLATE])
        if not results or not results.folder.joinpath("labels.zarr").exists():
            continue
        labels = results.labels(cell[WELL], cell[SITE], cell[TIME])
        label_image = labels.get(compartment, next(iter(labels.values())))
        pixels = np.argwhere(label_image == cell["Metadata_ObjectNumber"])
        if len(pixels):
            glyphs.append((node, _trace_contours(pixels, results.record["plate"]["pixel_size"] or 1)))
    return glyphs


def _trace_contours(pixels: np.ndarray, pixel_size: float) -> list[np.ndarray]:
    """Return the contours of (row, column) `pixels` as (x, y) points around the center, with y upward."""
    pixels = pixels - pixels.min(axis=0) + 1
    mask = np.zeros(pixels.max(axis=0) + 2)
    mask[tuple(pixels.T)] = 1
    center = np.array(mask.shape[::-1]) / 2
    lines = contour_generator(z=mask).lines(0.5)
    return [(np.asarray(line) - center) * [pixel_size, -pixel_size] for line in lines]


def draw_glyphs(axes: Axes, glyphs: list[Glyph]) -> None:
    """Draw each shape at its position, all at the same scale."""
    max_extent = max(abs(line).max() for _, lines in glyphs for line in lines)
    for node, lines in glyphs:
        for line in lines:
            points = node + line * 0.6 * _NODE_SPACING / max_extent
            axes.fill(*points.T, facecolor="0.8", edgecolor="0.1", linewidth=0.6)
