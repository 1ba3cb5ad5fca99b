"""Reading a run's label images, verified against its commits and cell tables."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from .. import columns
from ..errors import InputError
from ..frames.objects import Objects
from ..plates import Site, open_plate
from ..results.directories import PlateDirectory
from ..results.reader import PlateResults
from ..results.records import CommitRecord


class RunLabels:
    """The ``labels.zarr`` of a run. Missing or damaged labels of a frame in `commits` raise `InputError`."""

    def __init__(self, results: PlateResults, commits: Mapping[str, CommitRecord]) -> None:
        self._path = PlateDirectory(results.folder).labels_path
        self._compartments = results.record["compartments"]
        self._measured_frames = {
            well: {
                (frame["site"], frame["time"])
                for frame in commit["frames"]
                if frame["cell_count"] is not None
            }
            for well, commit in commits.items()
        }
        try:
            sites = open_plate(self._path).sites if any(self._measured_frames.values()) else ()
        except InputError as error:
            raise self._build_error(str(error)) from None
        self._sites = {(site.well, site.number): site for site in sites}
        for well in commits:
            for number in sorted(self.get_site_numbers(well)):
                if (well, number) not in self._sites:
                    raise self._build_error(f"site {number} of {well} is missing")

    def get_site_numbers(self, well: str) -> set[int]:
        """Return the sites of `well` that have a measured frame."""
        return {number for number, _ in self._measured_frames.get(well, ())}

    def read_frame(self, cells: pl.DataFrame, site: Site, time: int) -> Mapping[str, np.ndarray]:
        """Return each compartment's labels for an input `site`, whose well has the table `cells`."""
        if (site.number, time) not in self._measured_frames[site.well]:
            return dict.fromkeys(self._compartments, np.zeros(site.shape, np.uint32))
        label_site, name = self._sites[site.well, site.number], f"site {site.number} of {site.well}"
        image = label_site.image
        if time >= label_site.times or None in image.array.read_stamps(
            image.build_box({"t": range(time, time + 1)})
        ):
            raise self._build_error(f"a chunk of {name} is missing")
        try:
            labels = label_site.read(time).images
        except (InputError, OSError) as error:
            raise self._build_error(str(error)) from None
        is_in_frame = (cells[columns.SITE] == site.number) & (cells[columns.TIME] == time)
        expected_ids = np.unique(cells[columns.OBJECT_NUMBER].filter(is_in_frame))
        ids = np.unique(np.concatenate([Objects(image).ids for image in labels.values()]))
        if labels.keys() != {*self._compartments} or not np.array_equal(ids, expected_ids):
            raise self._build_error(f"the objects of {name} are not those of its cell table")
        return labels

    def _build_error(self, cause: str) -> InputError:
        return InputError(
            f"{self._path} is damaged: {cause.rstrip('.')}. Run again to rebuild it, and then export."
        )
