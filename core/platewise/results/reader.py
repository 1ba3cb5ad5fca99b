"""Reading the results of a run."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._utils.text import format_count
from ..columns import PLATE, WELL
from ..errors import InputError, SettingError
from ..plates import Plate, Site, open_plate, parse_well
from .assays import list_outputs
from .directories import OutputDirectory, PlateDirectory, build_no_results_error
from .records import RunRecord
from .site_images import ImageSource, SiteImages

if TYPE_CHECKING:
    import polars as pl

MAX_SINGLE_WELL_OPENS = 32
"""Opening one well lists all wells, so after this many wells it is faster to open the whole plate."""


class PlateResults:
    """The results of one plate.

    Parameters
    ----------
    folder
        The directory ``DIR/<plate id>`` of a run.

    Raises
    ------
    InputError
        If `folder` has no readable ``run.json``.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()
        """The absolute path of the plate's directory."""
        self._directory = PlateDirectory(self.folder)
        if (record := self._directory.read_record()) is None:
            raise InputError(f"{folder} has no run.json. Pass a plate's directory in the --out of a run.")
        self.record: RunRecord = record
        """The content of ``run.json``. Plates are comparable if their ``identity`` is equal."""
        self.id: str = record["plate"]["id"]
        """The plate's id."""
        self._label_plates: dict[str, Plate] = {}

    def wells(self) -> pl.DataFrame:
        """Read the well profiles.

        Returns
        -------
        polars.DataFrame
            One row for each well.

        Raises
        ------
        InputError
            If the table is absent or damaged.
        """
        return _read_table(self._directory.get_table_path("wells"))

    def sites(self) -> pl.DataFrame:
        """Read the site profiles and their quality measures.

        Returns
        -------
        polars.DataFrame
            One row for each site and time point.

        Raises
        ------
        InputError
            If the table is absent or damaged.
        """
        return _read_table(self._directory.get_table_path("sites"))

    def timepoints(self) -> pl.DataFrame:
        """Read the well profiles of every time point.

        Returns
        -------
        polars.DataFrame
            One row for each well and time point. For a plate with one time point, this equals `wells`.

        Raises
        ------
        InputError
            If the table is absent or damaged.
        """
        is_timelapse = self.record["plate"]["times"] > 1
        return _read_table(self._directory.get_table_path("timepoints" if is_timelapse else "wells"))

    def cells(self, well: str, columns: list[str] | None = None, *, platemap: bool = True) -> pl.DataFrame:
        """Read the cells of one well, including those that are excluded from its profile.

        Parameters
        ----------
        well
            The well's name, such as ``"A01"`` or ``"a1"``.
        columns
            The columns to read. If None, read all columns.
        platemap
            Whether to join the run's current plate map. If False, only the stored columns are available.

        Returns
        -------
        polars.DataFrame
            One row for each cell and time point. The plate map's columns are last.

        Raises
        ------
        InputError
            If the well has not been measured, or its table is damaged.
        """
        well = parse_well(well)
        path = self._directory.get_cells_path(well)
        annotation = self._read_annotation(well) if platemap else None
        if annotation is None or (columns is not None and set(columns).isdisjoint(annotation.columns)):
            return _read_table(path, columns)
        stored_names = columns and [name for name in {WELL, *columns} if name not in annotation.columns]
        cells = _read_table(path, stored_names)
        cells = cells.hstack([column.new_from_index(0, len(cells)) for column in annotation])
        return cells if columns is None else cells.select(columns)

    def _read_annotation(self, well: str) -> pl.DataFrame | None:
        """Return the plate map's row for `well`. It is not stored with the cells, because it can change."""
        import polars as pl

        from ..plates.maps.joining import join_platemap

        if not self.record["platemap"] or not (path := self._directory.get_table_path("platemap")).exists():
            return None
        keys = pl.DataFrame({PLATE: [self.id], WELL: [well]})
        return join_platemap(keys, _read_table(path)).drop(keys.columns)

    def tracks(self, well: str) -> pl.DataFrame:
        """Read the tracks of one well of a time-lapse.

        Parameters
        ----------
        well
            The well's name.

        Returns
        -------
        polars.DataFrame
            One row for each track.

        Raises
        ------
        InputError
            If the plate was not tracked, or the table is absent or damaged.
        """
        require_tracks([self])
        return _read_table(self._directory.get_tracks_path(parse_well(well)))

    @property
    def is_tracked(self) -> bool:
        """Whether the plate is a time-lapse whose cells were tracked."""
        return "tracking" in self.record["settings"]

    @cached_property
    def plate(self) -> Plate:
        """The input plate. Accessing it raises `InputError` if the plate has been moved or deleted."""
        return self._open_input()

    def labels(self, well: str, site: int, time: int | None = None) -> dict[str, np.ndarray]:
        """Read the label images of one frame.

        Parameters
        ----------
        well
            The well's name.
        site
            The site number, from 1.
        time
            The time index, from 0; negative values count from the end. If None, use the time of `wells`.

        Returns
        -------
        dict[str, numpy.ndarray]
            A 2-D label image for each compartment, with 0 for the background.

        Raises
        ------
        InputError
            If the site has not been measured.
        SettingError
            If `time` is out of range.
        """
        well, plates = parse_well(well), self._label_plates
        if well not in plates:
            wells = [well] if len(plates) < MAX_SINGLE_WELL_OPENS else None
            plate = open_plate(self._directory.labels_path, wells=wells)
            plates |= dict.fromkeys([well, *plate.wells], plate)
        return dict(_find_site(plates[well], well, site).read(self._resolve_time(time), "max").images)

    def images(self, well: str, site: int, time: int | None = None) -> dict[str, np.ndarray]:
        """Read the images of one frame from the input plate, projected but not corrected.

        Parameters
        ----------
        well
            The well's name.
        site
            The site number, from 1.
        time
            The time index, from 0; negative values count from the end. If None, use the time of `wells`.

        Returns
        -------
        dict[str, numpy.ndarray]
            A 2-D image in camera counts for each channel, under the name that steps received. The dict also
            refers to this run, so that `platewise.segment` and `platewise.measure` give the run's values
            for it. ``dict(images)`` has only the arrays.

        Raises
        ------
        InputError
            If the input plate cannot be read, or has no such site.
        SettingError
            If `time` is out of range.
        """
        plate = vars(self).get("plate") or self._open_input([well])  # a whole plate takes seconds to open
        if list(plate.channels) != self.record["plate"]["channels"]:
            plate = self.plate
        input_site, time_index = _find_site(plate, well, site), self._resolve_time(time)
        raw = input_site.read(time_index, self.record["recipe"]["projection"])
        names = zip(self.record["plate"]["channels"], self.record["settings"]["stored_channels"], strict=True)
        images = {name: raw.images[stored] for stored, name in names if name}
        return SiteImages(images, ImageSource(self, input_site, time_index, plate.stored_labels, images))

    def _open_input(self, wells: list[str] | None = None) -> Plate:
        recipe, location = self.record["recipe"], self.record["plate"]["location"]
        names, acquisition = recipe["channels"]["names"], recipe["acquisition"]
        return open_plate(location, channels=names, acquisition=acquisition, wells=wells)

    def _resolve_time(self, time: int | None) -> int:
        time_index = self.record["identity"]["time"] if time is None else time
        return resolve_time_index(time_index, self.record["plate"]["times"], self.folder)


def resolve_time_index(time_index: int, time_count: int, location: str | Path) -> int:
    """Return the non-negative form of `time_index`, or raise `SettingError` if it is out of range."""
    if not -time_count <= time_index < time_count:
        raise SettingError(
            f"time={time_index} is out of range for {location}, which has "
            f"{format_count(time_count, 'time point')}. "
            f"Set time to a value from {-time_count} to {time_count - 1}."
        )
    return time_index % time_count


def find_results(folders: str | Path | Iterable[str | Path]) -> list[PlateResults]:
    """Open the results of every plate in one or more directories.

    Parameters
    ----------
    folders
        Output directories of `run`, or directories of single assays or plates in them.

    Returns
    -------
    list[PlateResults]
        The plates, in the order of `folders` and then by assay and id.

    Raises
    ------
    InputError
        If a directory contains no results.
    """
    results = []
    for path in map(Path, [folders] if isinstance(folders, str | Path) else folders):
        if PlateDirectory(path).record_path.exists():
            results.append(PlateResults(path))
        elif plate_paths := [
            output.path / plate_id
            for output in list_outputs(OutputDirectory(path)).values()
            for plate_id in output.list_plate_ids()
        ]:
            results += map(PlateResults, plate_paths)
        else:
            raise build_no_results_error(path)
    return results


def require_tracks(plates: Sequence[PlateResults]) -> None:
    """Raise `InputError` unless at least one of `plates` has tracks."""
    if not any(plate.is_tracked for plate in plates):
        raise InputError(
            f"{plates[0].folder} has no tracks. Tracking requires a time-lapse and a recipe with a tracker."
        )


def _read_table(path: Path, columns: list[str] | None = None) -> pl.DataFrame:
    import polars as pl

    try:
        return pl.read_parquet(path, columns=columns, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        if not path.exists():
            raise InputError(f"{path} has not been written. Finish the plate with `platewise run`.") from None
        raise InputError(
            f"{path} cannot be read ({error}). If it is damaged, delete it and run again."
        ) from None


def _find_site(plate: Plate, well_name: str, number: int) -> Site:
    well = plate.wells.get(parse_well(well_name))
    for site in well.sites if well else ():
        if site.number == number:
            return site
    raise InputError(f"{plate.location} has no site {number} in the well {well_name}.")
