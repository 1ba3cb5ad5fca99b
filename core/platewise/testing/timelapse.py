"""Simulation of random walks with a known exponent, and of time-lapse plates whose cells follow them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..errors import InputError
from ..plates import PlateWriter, get_well_position, parse_well
from .field import CAMERA_OFFSET
from .writing import prepare_plate_directory, write_platemap

_CHANNELS = ("AGP", "DNA")
_NUCLEUS_RADIUS, _CELL_RADIUS, _MARGIN = 6.0, 12.0, 40
_HARMONIC_ORDERS = np.arange(2, 7)


@dataclass(frozen=True)
class Motility:
    """The motion and shape change of simulated cells."""

    step: float = 2.0
    """The root mean square length of a step, in pixels."""
    exponent: float = 1.0
    """The exponent of the mean square displacement: below 1 is subdiffusive, 1 Brownian and 2 ballistic."""
    elongation: float = 1.0
    """The outline's deviation from a circle in the last frame, relative to the first frame."""


@dataclass(frozen=True)
class SimulatedTimelapse:
    """A simulated time-lapse plate on disk and its ground truth."""

    path: Path
    """The OME-Zarr plate."""
    platemap: Path
    """The plate map, a CSV file."""
    positions: Mapping[tuple[str, int], np.ndarray]
    """Pixel (row, column) per well and site, with shape (cells, times, 2). Cells may be outside the field."""


def simulate_walks(
    count: int, times: int, *, exponent: float = 1.0, dimensions: int = 2, seed: int | Sequence[int] = 0
) -> np.ndarray:
    """Simulate fractional Brownian motion that starts at the origin.

    Parameters
    ----------
    count
        The number of walks.
    times
        The number of positions in each walk.
    exponent
        The mean square displacement is ``lag ** exponent``. Below 1 is subdiffusive, 1 Brownian and 2
        ballistic.
    dimensions
        The number of spatial dimensions.
    seed
        The seed of the random number generator.

    Returns
    -------
    numpy.ndarray
        The positions, with shape (count, times, dimensions).

    Raises
    ------
    InputError
        If `exponent` is not in the interval (0, 2].
    """
    if not 0 < exponent <= 2:
        raise InputError(f"exponent={exponent} is out of range. Use a value above 0 and at most 2.")
    lags = np.abs(np.arange(-times, times))
    covariance = ((lags + 1.0) ** exponent - 2.0 * lags**exponent + np.abs(lags - 1.0) ** exponent) / 2
    amplitude = np.sqrt(np.fft.rfft(np.fft.ifftshift(covariance)).real.clip(0))  # Davies and Harte's method
    noise = np.random.default_rng(seed).standard_normal((count, dimensions, 2 * times))
    steps = np.fft.irfft(np.fft.rfft(noise) * amplitude)[..., :times] / np.sqrt(dimensions)
    positions: np.ndarray = steps.cumsum(axis=2) - steps[..., :1]
    return positions.transpose(0, 2, 1)


def simulate_timelapse(
    path: str | Path,
    layout: Mapping[str, str],
    effects: Mapping[str, Motility] | None = None,
    *,
    times: int = 20,
    sites: int = 1,
    size: int = 256,
    cells: int = 20,
    seed: int = 0,
) -> SimulatedTimelapse:
    """Write a simulated time-lapse plate and its plate map.

    The plate has the channels AGP and DNA, a pixel size of 1 micrometer and a frame interval of 15 minutes.
    Cells pass through each other and do not divide, so their motion does not affect the appearance of a
    single frame.

    Parameters
    ----------
    path
        The directory of the OME-Zarr plate. The plate map is written next to it as ``<name>.platemap.csv``.
    layout
        The compound in each well.
    effects
        The motility for each compound. A compound that is not listed gets the default `Motility`.
    times
        The number of frames.
    sites
        The number of sites per well.
    size
        The side length of a site, in pixels.
    cells
        The mean number of cells in the field of view.
    seed
        The seed of the random number generator.

    Returns
    -------
    SimulatedTimelapse
        The paths and the true cell positions.

    Raises
    ------
    InputError
        If a well name or an exponent is invalid, or if `path` exists and is neither an empty directory nor a
        simulated plate.
    """
    layout = {parse_well(well): compound for well, compound in layout.items()}
    path = prepare_plate_directory(path)
    writer = PlateWriter(path, _CHANNELS, pixel_size=1.0, bit_depth=16, time_step=900.0)
    writer.write_plate(layout)
    span, positions = size + 2 * _MARGIN, {}
    for well, compound in layout.items():
        motility = (effects or {}).get(compound, Motility())
        for site in range(1, sites + 1):
            site_seed = [seed, *get_well_position(well), site]
            rng = np.random.default_rng([*site_seed, 1])
            count = round(cells * (span / size) ** 2)
            walks = motility.step * simulate_walks(count, times, exponent=motility.exponent, seed=site_seed)
            positions[well, site] = (walks + span * rng.random((count, 1, 2))) % span - _MARGIN
            for time_index, images in enumerate(
                _render_frames(rng, positions[well, site], size, motility.elongation)
            ):
                writer.write_frame(well, site, time_index, images)
            writer.write_image(well, site, (size, size), times=times)
        writer.write_well(well, range(1, sites + 1))
    return SimulatedTimelapse(path, write_platemap(path, ["Well", "Compound"], layout.items()), positions)


def _render_frames(
    rng: np.random.Generator, positions: np.ndarray, size: int, elongation: float
) -> Iterator[np.ndarray]:
    """Yield the images of each frame. An outline is a sum of harmonics with autoregressive coefficients."""
    cell_count, frame_count, _ = positions.shape
    size_factors = np.exp(0.08 * rng.standard_normal(cell_count))

    def sample_harmonics() -> np.ndarray:
        noise = rng.standard_normal((cell_count, len(_HARMONIC_ORDERS), 2)).view(complex)[..., 0]
        coefficients: np.ndarray = noise * 0.5 / _HARMONIC_ORDERS**1.4
        return coefficients

    angles = np.linspace(-np.pi, np.pi, 129)[:, None]
    harmonics = sample_harmonics()
    for time_index, deformation in enumerate(np.linspace(1, elongation, frame_count)):
        harmonics = 0.95 * harmonics + np.sqrt(1 - 0.95**2) * sample_harmonics()
        intensity = np.zeros((2, size, size), np.float32)
        for (row, column), scale, cell_harmonics in zip(
            positions[:, time_index], size_factors, deformation * harmonics, strict=True
        ):
            box = tuple(
                slice(*np.clip([int(coordinate) - 36, int(coordinate) + 37], 0, size))
                for coordinate in (row, column)
            )
            rows, columns = np.ogrid[box]
            offset = (columns - column + 1j * (rows - row)) / scale
            log_radii = (cell_harmonics * np.exp(1j * angles * _HARMONIC_ORDERS)).real.sum(axis=1)
            outline_radii = np.clip(_CELL_RADIUS * np.exp(log_radii), _NUCLEUS_RADIUS + 1, 30)
            distance = np.abs(offset)
            radius = distance / outline_radii[np.rint((np.angle(offset) / np.pi + 1) * 64).astype(int)]
            intensity[0][box] = np.maximum(intensity[0][box], (radius < 1) * (1 - 0.4 * radius**2))
            intensity[1][box] = np.maximum(intensity[1][box], distance < _NUCLEUS_RADIUS)
        intensity = 300 + 6000 * ndimage.gaussian_filter(intensity, 0.8, axes=(1, 2))
        intensity += 2 * np.sqrt(intensity) * rng.standard_normal(intensity.shape, np.float32)
        yield (intensity + CAMERA_OFFSET).astype(np.uint16)
