"""Reading the output directory of a screen."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import override

import polars as pl

from .._utils.staging import StagingArea
from ..errors import InputError, build_unknown_choice_error
from .records import ScreenRecord

FORMAT_VERSION = 1
RECORD_FILENAME = "screen.json"
STAGING_NAME = "screen"


class ScreenResults:
    """The results that `platewise.screen` wrote to a directory.

    Parameters
    ----------
    folder
        The output directory of a finished screen.

    Raises
    ------
    InputError
        If the directory has no readable ``screen.json``, or has another format version.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()
        StagingArea(self.folder, STAGING_NAME).finish_interrupted_commit()
        try:
            self.record: ScreenRecord = json.loads((self.folder / RECORD_FILENAME).read_bytes())
            """The content of ``screen.json``."""
            version = self.record["format"]
        except OSError, ValueError, KeyError, TypeError:
            raise InputError(
                f"{folder} has no readable {RECORD_FILENAME}. Pass the output directory of a finished screen."
            ) from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {version}, not {FORMAT_VERSION}. Run `platewise screen` again."
            )

    @override
    def __repr__(self) -> str:
        return f"ScreenResults({str(self.folder)!r})"

    @property
    def report(self) -> Path:
        """The path of ``report.html``."""
        return self.folder / "report.html"

    @property
    def messages(self) -> list[str]:
        """Warnings that affect how the hits should be interpreted."""
        return self.record["messages"]

    @property
    def sources(self) -> Mapping[str, Path]:
        """The results directory or table of each plate that was read from disk."""
        return {plate: Path(path) for plate, path in self.record["sources"].items()}

    @property
    def tables(self) -> list[str]:
        """The table names that `table` accepts."""
        return self.record["tables"]

    def table(self, name: str) -> pl.DataFrame:
        """Read one table.

        Parameters
        ----------
        name
            An entry of `tables`.

        Returns
        -------
        polars.DataFrame
            The content of ``<name>.parquet``.

        Raises
        ------
        SettingError
            If `name` is not in `tables`.
        InputError
            If the file cannot be read.
        """
        if name not in self.tables:
            raise build_unknown_choice_error("table", name, self.tables)
        path = self.folder / f"{name}.parquet"
        try:
            return pl.read_parquet(path, glob=False)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{path} cannot be read ({error}). Run `platewise screen` again.") from None

    def hits(self) -> pl.DataFrame:
        """Read ``hits.parquet``.

        Returns
        -------
        polars.DataFrame
            One row of scores per treatment, whether or not it is a hit.
        """
        return self.table("hits")

    def treatments(self) -> pl.DataFrame:
        """Read ``treatments.parquet``.

        Returns
        -------
        polars.DataFrame
            Each treatment's consensus profile, in the order of `hits`.
        """
        return self.table("treatments")

    def normalized(self) -> pl.DataFrame:
        """Read ``normalized.parquet``.

        Returns
        -------
        polars.DataFrame
            Each well's normalized profile.
        """
        return self.table("normalized")

    def well_scores(self) -> pl.DataFrame:
        """Read ``well_scores.parquet``.

        Returns
        -------
        polars.DataFrame
            Each well's role, status and scores, in the order of `normalized`.
        """
        return self.table("well_scores")

    def plates(self) -> pl.DataFrame:
        """Read ``plates.parquet``.

        Returns
        -------
        polars.DataFrame
            Each plate's well counts and scores.
        """
        return self.table("plates")
