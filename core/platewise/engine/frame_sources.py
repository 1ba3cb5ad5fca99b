"""The frames of plates and of finished runs, for commands that read them in the calling process."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import polars as pl

from .. import columns
from ..frames.frame import Frame, Layout
from ..frames.intensity_scale import Scale
from ..plates import Site, Well
from ..results.reader import PlateResults
from .fitting import Fitter
from .frames import FrameKey, FrameStream, MissingChannels


@dataclass(frozen=True, eq=False)
class PlateFrames:
    """The frames of one plate."""

    fitter: Fitter = field(repr=False)
    stream: FrameStream = field(repr=False)
    identity: str
    """A hash of everything that determines the frames."""
    frame_keys: Sequence[FrameKey] = field(repr=False)
    """The frames to offer: all frames of a plate, or those of a run that count in its profiles."""

    @property
    def id(self) -> str:
        """The plate's id."""
        return self.fitter.plan.plate.id

    @property
    def platemap(self) -> pl.DataFrame | None:
        """The plate map, if there is one."""
        return self.fitter.plan.platemap

    @property
    def scale(self) -> Scale:
        """The intensity scale, whose ``apply`` converts camera counts to the range 0 to 1."""
        return self.stream.scale

    @property
    def layout(self) -> Layout:
        """The layout of the frames."""
        return self.stream.pipeline.layout

    @property
    def channel_names(self) -> dict[str, str]:
        """The name that steps receive, for each stored channel that is used."""
        return self.fitter.plan.channel_names

    @property
    def wells(self) -> list[Well]:
        """All wells of a plate, or those that a run has processed."""
        plan = self.fitter.plan
        return [plan.plate.wells[name] for name in plan.requested_wells if name in plan.plate.wells]

    def list_sources(self) -> list[FrameSource]:
        """Return the frames by well, site and time."""
        sites = {(site.well, site.number): site for site in self.fitter.plan.sites}
        return [
            FrameSource(self, sites[well, number], time_index)
            for well, number, time_index in self.frame_keys
            if (well, number) in sites
        ]


@dataclass(frozen=True)
class FrameSource:
    """A frame that has not been read yet."""

    plate: PlateFrames
    """The frame's plate, with its ``id``, ``scale`` and ``platemap``."""
    site: Site
    """The frame's site."""
    time: int
    """The time index, from 0."""

    @property
    def layout(self) -> Layout:
        """The layout of the frame that `read` returns."""
        return self.plate.layout

    @property
    def well(self) -> tuple[str, str]:
        """The plate's id and the well's name, as `held_out_wells` takes them."""
        return self.plate.id, self.site.well

    @property
    def caption(self) -> str:
        """A description such as ``P1 A01, site 2``."""
        time_suffix = f", time {self.time}" if self.site.times > 1 else ""
        return f"{' '.join(self.well)}, site {self.site.number}{time_suffix}"

    def read_channel(self, name: str) -> np.ndarray | None:
        """Read one channel without correction, even if other channels have no data.

        Parameters
        ----------
        name
            The channel's name.

        Returns
        -------
        numpy.ndarray or None
            The scaled float32 image, or None if the channel has no data.
        """
        reader = replace(self.plate.stream.reader, required_channels=frozenset([name]))
        raw = reader.read_raw_images(self.site, self.time)
        return None if isinstance(raw, MissingChannels) else self.plate.scale.apply(raw.images[name])

    def read(self, needs: Iterable[str] = ()) -> Frame | None:
        """Read the frame as steps receive it. Its ``memory`` is empty, as in a survey.

        Parameters
        ----------
        needs
            Channels that must have data, in addition to the stains.

        Returns
        -------
        Frame or None
            The frame, or None if a check flags it or a required channel has no data.

        Raises
        ------
        InputError
            If a chunk is corrupt.
        """
        stream = replace(self.plate.stream.require_channels(needs), validates_scale=False)
        checked = stream.read_frame(self.site, self.time, {}, segment_flagged=False)
        return None if isinstance(checked, MissingChannels) or checked.verdict.flags else checked.frame

    def used_cells(self, frame: Frame) -> np.ndarray:
        """Return the ids of the cells that count in a profile. Border cells and flagged cells do not.

        Parameters
        ----------
        frame
            The return value of `read`.

        Returns
        -------
        numpy.ndarray
            The ids, in ascending order.
        """
        stream = self.plate.stream
        if stream.stored is None:
            cells = stream.pipeline.measure_objects(frame)
            used_ids: np.ndarray = cells.ids[stream.pipeline.get_inclusion_mask(cells)]
            return used_ids
        table = _read_used_cells(stream.stored.results, self.site.well)
        in_frame = table.filter(pl.col(columns.SITE) == self.site.number, pl.col(columns.TIME) == self.time)
        return in_frame[columns.OBJECT_NUMBER].to_numpy()


@lru_cache(maxsize=1)
def _read_used_cells(results: PlateResults, well: str) -> pl.DataFrame:
    table = results.cells(
        well, [columns.SITE, columns.TIME, columns.OBJECT_NUMBER, columns.USED], platemap=False
    )
    return table.filter(columns.USED)
