"""Crops stored on disk, so that training can sample from any number of cells in bounded memory."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ... import columns
from ..._utils.files import atomic_path
from ..._utils.progress import Progress
from ...errors import InputError, SettingError
from ...frames.frame import Frame
from ..data.frames import FrameSource
from ..data.sampling import sample_order
from .cropper import PIXELS_PER_BATCH

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

type CropFunction = Callable[[FrameSource, Frame], tuple[np.ndarray, Iterator[tuple[np.ndarray, np.ndarray]]]]
"""Returns the object ids of a frame, and their batches from `Cropper.cut`."""


@dataclass(frozen=True)
class CropStore:
    """A file of cell crops, with a table that identifies each cell."""

    path: Path
    """The file, which has one byte for each pixel of each channel and of the mask."""
    cells: pl.DataFrame
    """The plate, well, site, time and object number of each crop."""
    channels: int
    """The number of channels, not counting the mask."""
    side: int
    """The side length of a crop in pixels."""

    def __len__(self) -> int:
        return len(self.cells)

    def read(self, rows: Sequence[int] | np.ndarray) -> dict[str, np.ndarray]:
        """Read crops by index.

        Parameters
        ----------
        rows
            Row indices in `cells`.

        Returns
        -------
        dict[str, np.ndarray]
            float32 arrays from 0 to 1: ``images`` of shape (cells, channels, side, side), and ``masks`` of
            shape (cells, 1, side, side).
        """
        crops = np.empty((len(rows), self.channels + 1, self.side, self.side), np.uint8)
        with self.path.open("rb", buffering=0) as file:  # a memory map would count as resident memory
            for row, crop in zip(rows, crops, strict=True):
                file.seek(int(row) * crop.size)
                file.readinto(crop.data)
        return {"images": crops[:, :-1] / np.float32(255), "masks": crops[:, -1:] / np.float32(255)}

    def batches(self, rows: np.ndarray, size: int | None = None) -> Iterator[dict[str, np.ndarray]]:
        """Read crops in batches.

        Parameters
        ----------
        rows
            Row indices in `cells`.
        size
            Maximum number of crops in a batch. If None, a batch has about 262,000 pixels per channel.

        Returns
        -------
        Iterator[dict[str, np.ndarray]]
            The result of `read` for each batch.
        """
        size = size or max(PIXELS_PER_BATCH // self.side**2, 1)
        return (self.read(rows[start : start + size]) for start in range(0, len(rows), size))

    def in_wells(self, wells: Sequence[Sequence[str]] | set[tuple[str, str]]) -> np.ndarray:
        """Return a mask of the crops that come from the specified wells.

        Parameters
        ----------
        wells
            (plate, well) pairs.

        Returns
        -------
        np.ndarray
            One boolean for each crop.
        """
        keys = pl.concat_str(columns.PLATE, columns.WELL, separator="/")
        return self.cells.select(keys.is_in(["/".join(well) for well in wells])).to_series().to_numpy()


def store_crops(
    sources: list[FrameSource],
    crop_frame: CropFunction,
    *,
    stem: Path,
    channels: Sequence[str],
    side: int,
    max_cells: int,
) -> CropStore:
    """Store crops of up to `max_cells` cells that count in profiles, reading sites in a fixed random order.

    The file names start with `stem`. An existing store is reused, so `stem` must identify all its inputs.
    """
    crops_path = stem.with_name(f"{stem.name}.v{FORMAT_VERSION}.crops")
    table_path = crops_path.with_suffix(".parquet")
    if table_path.exists() and crops_path.exists():
        store = CropStore(crops_path, pl.read_parquet(table_path, glob=False), len(channels), side)
        if crops_path.stat().st_size == len(store) * (len(channels) + 1) * side**2:
            log.info("Reusing the %d crops in %s", len(store), crops_path)
            return store
    frame_keys, object_numbers, cell_count = [], [], 0
    with (
        atomic_path(crops_path) as partial_path,
        partial_path.open("wb", buffering=0) as file,
        Progress("Cropping cells", len(sources), "sites") as progress,
    ):
        for source in sample_order(sources):
            if (frame := source.read(channels)) is not None:
                ids, batches = crop_frame(source, frame)
                is_selected = np.isin(ids, source.used_cells(frame))
                is_selected &= is_selected.cumsum() <= max_cells - cell_count
                start = 0
                for images, masks in batches:
                    crops = np.concatenate([images, masks[:, None]], axis=1)
                    crops = crops[is_selected[start : start + len(masks)]]
                    start += len(masks)
                    try:
                        (crops * 255).round().astype(np.uint8).tofile(file)
                    except OSError as error:
                        raise SettingError(
                            f"Cannot write {crops_path}: {error}. Free some disk space, set cache to a "
                            "directory on another disk, or lower max_cells."
                        ) from None
                frame_keys.append((*source.well, source.site.number, source.time))
                object_numbers.append(ids[is_selected])
                cell_count += len(object_numbers[-1])
            progress.advance()
            if cell_count == max_cells:
                break
        if not cell_count:
            raise InputError(
                "The input has no cell that is entirely inside a usable site. Check the segmentation."
            )
    key_columns = [columns.PLATE, columns.WELL, columns.SITE, columns.TIME]
    frame_indices = np.repeat(np.arange(len(frame_keys)), [len(ids) for ids in object_numbers])
    cells = pl.DataFrame(frame_keys, schema=key_columns, orient="row")[frame_indices]
    cells = cells.with_columns(pl.Series(columns.OBJECT_NUMBER, np.concatenate(object_numbers)))
    with atomic_path(table_path) as partial_path:
        cells.write_parquet(partial_path)
    return CropStore(crops_path, cells, len(channels), side)
