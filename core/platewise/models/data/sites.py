"""Reading the inputs of a model as site profiles."""

import numpy as np
import polars as pl

from ...columns import PLATE, TIME, USED, WELL
from ...profiles import Profiles, cast_to_text, read_profiles
from ...profiles.normalization import ProfileSettings
from ..model import Inputs


def read_sites(inputs: Inputs) -> Profiles:
    """Read the inputs as one profile per site.

    Parameters
    ----------
    inputs
        Run directories, CellProfiler exports, and tables of wells, sites or cells. Cells are aggregated to
        the median of each site.

    Returns
    -------
    Profiles
        One row per site. The values are NaN for a site that failed quality control, or whose well has fewer
        cells than the recipe's ``profiles.min_cells``.

    Raises
    ------
    InputError
        If an input cannot be read, or the same site is in more than one export.
    """
    sites = read_profiles(
        inputs.paths, level="site", platemap=inputs.platemap, well_column=inputs.recipe.choices.well_column
    )
    if USED in sites.metadata.columns:
        is_excluded = cast_to_text(sites.metadata[USED]).str.to_lowercase().eq_missing("false")
        sites.values[is_excluded.to_numpy()] = np.nan
    keys = [name for name in (PLATE, WELL, TIME) if name in sites.metadata.columns]
    settings = inputs.recipe.section("profiles", ProfileSettings)
    if (counts := sites.cell_counts(settings.count_column)) is not None:
        well_counts = sites.metadata.with_columns(cells=counts).select(pl.col("cells").sum().over(keys))
        sites.values[well_counts.to_series().to_numpy() < settings.min_cells] = np.nan
    return sites
