"""Simulation of one Cell Painting field: cell geometry, staining, optics and camera noise."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy import ndimage

CHANNELS = ("AGP", "DNA", "ER", "Mito", "RNA")
"""The channel names of a simulated Cell Painting field, in stored order."""
type Artifact = Literal["blur", "debris", "saturation"]

CAMERA_OFFSET = 400
_COUNTS_PER_PHOTON = 4
_BACKGROUND_COUNTS = 300
_TYPICAL_COUNTS = 7000
_NUCLEUS_AREAS_PER_CELL = 8.5
"""The field area per cell at the default density, in squared nuclear diameters."""


@dataclass(frozen=True)
class Phenotype:
    """The differences from untreated cells. Each attribute is a factor, and 1 means no change."""

    survival: float = 1.0
    """The number of cells."""
    nucleus_size: float = 1.0
    """The radius of the nucleus."""
    cell_size: float = 1.0
    """The radius of the cell."""
    elongation: float = 1.0
    """The deviation of the cell outline from a circle. At 0, cells are circular."""
    texture: float = 1.0
    """The contrast of chromatin, ER and stress fibers."""
    nucleoli: float = 1.0
    """The contrast of the nucleoli."""
    agp: float = 1.0
    """The intensity of the AGP channel."""
    dna: float = 1.0
    """The intensity of the DNA channel."""
    er: float = 1.0
    """The intensity of the ER channel."""
    mito: float = 1.0
    """The intensity of the Mito channel."""
    rna: float = 1.0
    """The intensity of the RNA channel."""

    def scaled(self, effect: float) -> Self:
        """Interpolate linearly between untreated cells and this phenotype.

        Parameters
        ----------
        effect
            The fraction of the full effect: 0 for untreated cells, and 1 for this phenotype.

        Returns
        -------
        Phenotype
            The interpolated phenotype.
        """
        return type(self)(*(1 + effect * (factor - 1) for factor in astuple(self)))


UNTREATED = Phenotype()


class SimulatedField(NamedTuple):
    """The images of a simulated field and their ground-truth labels."""

    images: dict[str, np.ndarray]
    """A uint16 image for each name in `CHANNELS`."""
    labels: dict[str, np.ndarray]
    """int32 labels from 1 for ``Nuclei``, ``Cells`` and ``Cytoplasm`` (the cell without its nucleus)."""


def simulate_field(
    *,
    seed: int | Sequence[int] = 0,
    size: int | tuple[int, int] = 128,
    cells: int | None = None,
    phenotype: Phenotype = UNTREATED,
    diameter: float = 16.0,
    vignette: float = 0.0,
    artefact: Artifact | None = None,
) -> SimulatedField:
    """Simulate the five Cell Painting stains of one field.

    The same arguments give the same pixels. `vignette` and `artefact` do not change the labels.

    Parameters
    ----------
    seed
        The seed of the random number generator.
    size
        The side length, or the height and width, in pixels.
    cells
        The number of cells before `phenotype.survival` is applied. If None, cells cover about half of the
        field. Fewer cells are generated if the requested number does not fit.
    phenotype
        The differences from untreated cells.
    diameter
        The diameter of an untreated nucleus, in pixels.
    vignette
        The fraction of the intensity that is lost in the corners, from 0 to 1.
    artefact
        An imaging artifact to add: ``"blur"``, ``"debris"`` or ``"saturation"``.

    Returns
    -------
    SimulatedField
        The images by channel and the label images by compartment.
    """
    rng = np.random.default_rng(seed)
    shape = (size, size) if isinstance(size, int) else size
    if cells is None:
        cells = round(shape[0] * shape[1] / diameter**2 / _NUCLEUS_AREAS_PER_CELL)
    geometry = _generate_cells(rng, shape, round(cells * phenotype.survival), diameter, phenotype)
    intensity = _TYPICAL_COUNTS * _render_stains(rng, geometry, diameter, phenotype)
    if artefact == "debris":
        intensity += 5 * _TYPICAL_COUNTS * _render_debris(rng, shape, diameter)
    if artefact == "saturation":
        intensity *= 16
    blur_sigma = diameter / 4 if artefact == "blur" else diameter / 24
    intensity = ndimage.gaussian_filter(intensity, blur_sigma, axes=(1, 2), truncate=3) + _BACKGROUND_COUNTS

    rows, columns = (np.linspace(-1, 1, length, dtype=np.float32) ** 2 for length in shape)
    intensity *= 1 - vignette * (rows[:, None] + columns) / 2
    intensity += np.sqrt(_COUNTS_PER_PHOTON * intensity) * rng.standard_normal(intensity.shape, np.float32)
    counts = np.clip(intensity + CAMERA_OFFSET, 0, 65535).astype(np.uint16)
    cytoplasm = np.where(geometry.nuclei > 0, 0, geometry.cells)
    labels = {"Nuclei": geometry.nuclei, "Cells": geometry.cells, "Cytoplasm": cytoplasm}
    return SimulatedField(dict(zip(CHANNELS, counts, strict=True)), labels)


class _CellGeometry(NamedTuple):
    nuclei: np.ndarray
    cells: np.ndarray
    radius: np.ndarray
    """The relative radius: 0 at the cell center, and 1 at an edge that touches no other cell."""
    fibers: np.ndarray
    """Stripes along each cell's long axis, from -1 to 1."""
    nucleoli: np.ndarray


def _sample_centers(
    rng: np.random.Generator, shape: tuple[int, int], count: int, spacing: float
) -> np.ndarray:
    """Return up to `count` random points, as ``column + 1j * row``, at least `spacing` pixels apart."""
    points = np.empty(count, complex)
    point_count = 0
    for row, column in rng.random((20 * count, 2)) * (np.array(shape) - 1):
        point = complex(round(column), round(row))
        if point_count == 0 or np.abs(points[:point_count] - point).min() >= spacing:
            points[point_count] = point
            point_count += 1
        if point_count == count:
            break
    return points[:point_count]


def _compute_contour_distance(
    rng: np.random.Generator, position: np.ndarray, aspect: float, roughness: float
) -> np.ndarray:
    """Return a distance from the center whose contours are randomly perturbed ellipses."""
    stretched = position.real / aspect**0.5 + 1j * position.imag * aspect**0.5
    angles, orders = np.linspace(-np.pi, np.pi, 129), np.arange(2, 8)[:, None]
    harmonics = (
        rng.standard_normal(orders.shape) / orders * np.cos(orders * angles + 7 * rng.random(orders.shape))
    )
    extent = np.exp(roughness * np.tanh(harmonics.sum(axis=0)))
    angle_indices = np.rint((np.angle(stretched) / np.pi + 1) * 64).astype(int)
    distance: np.ndarray = np.abs(stretched) / extent[angle_indices]
    return distance


def _generate_cells(
    rng: np.random.Generator, shape: tuple[int, int], count: int, diameter: float, phenotype: Phenotype
) -> _CellGeometry:
    nuclei, cells = np.zeros((2, *shape), np.int32)
    fibers, nucleoli = np.zeros((2, *shape), np.float32)
    radius = np.ones(shape, np.float32)
    for label, center in enumerate(
        _sample_centers(rng, shape, count, 1.4 * diameter * phenotype.nucleus_size), 1
    ):
        size_factor = rng.lognormal(0, 0.1)
        nucleus_radius = size_factor * phenotype.nucleus_size * diameter / 2
        cell_radius = max(size_factor * phenotype.cell_size * 1.15 * diameter, 1.3 * nucleus_radius)
        aspect, roughness = (
            1 + phenotype.elongation * rng.uniform(0.2, 1.1),
            0.3 * min(phenotype.elongation, 1),
        )
        extent = cell_radius * aspect**0.5 * np.exp(roughness) + 1
        box = tuple(
            slice(max(int(coordinate - extent), 0), min(int(coordinate + extent) + 1, length))
            for coordinate, length in zip((center.imag, center.real), shape, strict=True)
        )
        rows, columns = np.ogrid[box]
        position = ((columns + 1j * rows - center) * np.exp(2j * np.pi * rng.random())).astype(np.complex64)

        nucleus = _compute_contour_distance(rng, position, aspect**0.55, 0.06) < nucleus_radius
        relative_radius = _compute_contour_distance(rng, position, aspect, roughness) / cell_radius
        outside_nuclei = nuclei[box] == 0
        nucleus &= outside_nuclei
        cell_mask = nucleus | (outside_nuclei & (relative_radius < radius[box]))
        nuclei[box][nucleus] = label
        cells[box][cell_mask] = label
        radius[box][cell_mask] = np.minimum(relative_radius[cell_mask], 1)
        fibers[box][cell_mask] = np.sin(position.imag[cell_mask] * rng.uniform(14, 22) / diameter)
        spots = rng.uniform(0.1, 0.55, 3) * nucleus_radius * np.exp(2j * np.pi * rng.random(3))
        spot_distance = np.abs(position[nucleus][:, None] - spots[: rng.integers(1, 4)]).min(axis=1)
        nucleoli[box][nucleus] = np.exp(-((spot_distance / (0.24 * nucleus_radius)) ** 4))
    return _CellGeometry(nuclei, cells, radius, fibers, nucleoli)


def _generate_smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], scale: float) -> np.ndarray:
    """Return Gaussian-filtered noise with unit variance."""
    noise: np.ndarray = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), scale, truncate=2.5)
    noise /= max(noise.std(), 1e-6)
    return noise


def _render_stains(
    rng: np.random.Generator, geometry: _CellGeometry, diameter: float, phenotype: Phenotype
) -> np.ndarray:
    """Return the five stains in the order of `CHANNELS`, scaled so that a typical intensity is 1."""
    shape = geometry.cells.shape
    inside = geometry.cells > 0
    rim = inside & (ndimage.minimum_filter(geometry.cells, 3) != ndimage.maximum_filter(geometry.cells, 3))
    chromatin, network, granules = (
        _generate_smooth_noise(rng, shape, diameter / divisor)[inside] for divisor in (16, 14, 20)
    )
    nucleus = geometry.nuclei[inside] > 0
    radius, nucleoli = geometry.radius[inside], phenotype.nucleoli * geometry.nucleoli[inside]
    fibers = geometry.fibers[inside] * np.clip(1 + network, 0, 2)
    thickness = 1 - 0.7 * radius**2
    perinuclear = np.where(nucleus, 0.25, np.exp(-3 * np.maximum(radius - 0.45, 0)))

    def compute_texture_gain(contrast: float, pattern: np.ndarray) -> np.ndarray:
        gain: np.ndarray = np.exp(contrast * phenotype.texture * pattern)
        return gain

    stains = [
        phenotype.agp * (0.55 * thickness * compute_texture_gain(0.25, fibers) + 0.45 * rim[inside]),
        phenotype.dna
        * (1.2 * nucleus * compute_texture_gain(0.16, chromatin) / (1 + nucleoli) + 0.02 * thickness),
        phenotype.er * (perinuclear * compute_texture_gain(0.35, -np.abs(network)) * 1.3 + 0.1 * thickness),
        phenotype.mito * (2.4 * perinuclear * np.clip(granules - 0.5, 0, 1) + 0.15 * thickness),
        phenotype.rna * (0.7 * thickness * compute_texture_gain(0.08, network) + 1.2 * nucleoli),
    ]
    uptake = rng.lognormal(0, 0.1, geometry.cells.max() + 1)
    uptake = uptake * rng.lognormal(0, 0.08, (len(CHANNELS), len(uptake)))
    intensity = np.zeros((len(CHANNELS), *shape), np.float32)
    intensity[:, inside] = stains * uptake[:, geometry.cells[inside]]
    return intensity


def _render_debris(rng: np.random.Generator, shape: tuple[int, int], diameter: float) -> np.ndarray:
    """Return the image of a curved fiber through the center of the field."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    position = (columns - shape[1] / 2 + 1j * (rows - shape[0] / 2)) * np.exp(2j * np.pi * rng.random())
    normal_offset = position.imag - diameter * np.sin(position.real / (3 * diameter))
    debris: np.ndarray = np.exp(
        -((normal_offset / (0.6 * diameter)) ** 4) - (position.real / (0.4 * min(shape))) ** 8
    )
    return debris
