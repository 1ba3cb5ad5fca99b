"""Converting tracks to the format of napari's Tracks layer."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from .. import columns
from ..results.directories import PlateDirectory
from ..results.reader import PlateResults, require_tracks

_NAPARI_COLUMNS = {
    columns.TRACK: "track_id",
    columns.TIME: "t",
    columns.TRACK_Y: "y",
    columns.TRACK_X: "x",
    columns.PARENT_TRACK: "parent_track_id",
    columns.OBJECT_NUMBER: "label",
}


def iterate_napari_tables(plates: list[PlateResults]) -> Iterator[tuple[Path, Path, pl.DataFrame]]:
    """Yield each tracked site's output path, its source table, and its points sorted by track and time."""
    require_tracks(plates)
    for plate in plates:
        for well in sorted(path.stem for path in plate.folder.glob("tracks/*.parquet")):
            cells = plate.cells(well, [columns.SITE, *_NAPARI_COLUMNS], platemap=False)
            points = (
                cells.drop_nulls(columns.TRACK).rename(_NAPARI_COLUMNS).sort(columns.SITE, "track_id", "t")
            )
            for (site,), table in points.partition_by(columns.SITE, as_dict=True).items():
                yield (
                    plate.folder / "napari" / f"{well}_site{site}.csv",
                    PlateDirectory(plate.folder).get_cells_path(well),
                    table.select(_NAPARI_COLUMNS.values()),
                )
