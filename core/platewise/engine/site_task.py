"""The worker task that measures the frames of one site."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import RunAborted
from ..plates import PlateWriter, Site
from ..results.directories import PlateDirectory
from ..results.records import FrameRecord
from ..results.storage import abort_on_write_error
from .frames import CheckedFrame, FrameStream, MissingChannels
from .track_tasks import SiteTracker


@dataclass(frozen=True)
class PlateJob:
    """The argument that all site and well tasks of one plate share."""

    plate_id: str
    stream: FrameStream
    directory: PlateDirectory
    """The directory of the pending results."""
    staging_directory: Path
    """Unique to this run, so that a surviving task of a killed run cannot write into it."""
    fields: tuple[int, ...]
    """The field numbers of the input, so that a site has the same path in ``labels.zarr``."""

    @property
    def label_writer(self) -> PlateWriter:
        """The writer of ``labels.zarr``, a plate whose channels are the compartments."""
        layout = self.stream.pipeline.layout
        return PlateWriter(
            self.directory.labels_path,
            layout.compartments,
            dtype="uint32",
            pixel_size=layout.pixel_size,
            fields=self.fields,
            windows=[(0, 255)] * len(layout.compartments),
        )

    def get_staged_frame_path(self, well: str, site_number: int, time_index: int) -> Path:
        """Return the file that holds a frame's cells until the well task runs."""
        return self.staging_directory / f"{well}.{site_number}.{time_index}.npz"

    def get_staged_tracks_path(self, well: str, site_number: int) -> Path:
        """Return the file that holds a site's tracks until the well task runs."""
        return self.staging_directory / f"{well}.{site_number}.tracks.npz"


@dataclass(frozen=True)
class SiteResult:
    """The return value of a site task. The cells are in the staged files."""

    frames: list[FrameRecord]
    seconds: dict[str, float]


def build_unmeasured_frame(site: Site, time_index: int, flag: str) -> FrameRecord:
    """Return the record of a frame that is missing or failed."""
    area = site.shape[0] * site.shape[1]
    return {
        "site": site.number,
        "time": time_index,
        "area": area,
        "cell_count": None,
        "values": {},
        "flags": [flag],
    }


def measure_site(job: PlateJob, site: Site) -> SiteResult:
    """Measure each frame of `site`, stage its cells and write its labels."""
    if not job.staging_directory.is_dir():
        raise RunAborted(
            f"A worker cannot access {job.directory.path}. Set --out to storage that all workers share."
        )
    pipeline, start_time = job.stream.pipeline, time.perf_counter()
    pipeline.seconds.clear()
    tracker = SiteTracker(pipeline, pipeline.tracking) if pipeline.tracking else None
    frames = []
    for time_index, checked in job.stream.iterate_frames(site):
        if isinstance(checked, MissingChannels):
            frames.append(
                build_unmeasured_frame(site, time_index, f"missing data in {', '.join(checked.channels)}")
            )
        else:
            frames.append(_measure_frame(job, site, checked, tracker))
        del checked  # otherwise two frames are in memory while the next one is read
    if tracker:
        tracker.stage_tracks(job.get_staged_tracks_path(site.well, site.number))
    with abort_on_write_error(job.directory.labels_path):
        job.label_writer.write_image(site.well, site.number, site.shape, times=site.times)
    io_seconds = time.perf_counter() - start_time - sum(pipeline.seconds.values())
    return SiteResult(frames, {**pipeline.seconds, "read and write": io_seconds})


def _measure_frame(
    job: PlateJob, site: Site, checked: CheckedFrame, tracker: SiteTracker | None
) -> FrameRecord:
    pipeline, frame, verdict = job.stream.pipeline, checked.frame, checked.verdict
    cells = pipeline.measure_objects(frame)
    is_included = pipeline.get_inclusion_mask(cells)
    if tracker:
        tracker.add_frame(frame, cells, is_included, is_flagged=bool(verdict.flags))
    frame_features = pipeline.measure_frame(frame)[np.newaxis]
    profile = pipeline.aggregate_profile(cells.select_features(is_included), frame_features)
    with abort_on_write_error(job.directory.path):
        job.label_writer.write_frame(site.well, site.number, frame.time, frame.labels.values())
        np.savez(
            job.get_staged_frame_path(site.well, site.number, frame.time), profile=profile, **vars(cells)
        )
    return {
        "site": site.number,
        "time": frame.time,
        "area": site.shape[0] * site.shape[1],
        "cell_count": int(is_included.sum()),
        "total_cell_count": len(cells.ids),
        "values": dict(verdict.values),
        "flags": list(verdict.flags),
    }
