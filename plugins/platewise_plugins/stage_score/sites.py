"""Helpers for site profiles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from platewise.profiles import Profiles

PLATE, WELL, TIME = "Metadata_Plate", "Metadata_Well", "Metadata_Time"


def compute_well_ids(sites: Profiles) -> np.ndarray:
    """Return an integer for each row that identifies its combination of plate and well."""
    return sites.metadata.select(pl.struct(PLATE, WELL).rank("dense")).to_series().to_numpy().astype(int)


def take_features(sites: Profiles, names: Sequence[str]) -> Profiles:
    """Return a copy of `sites` with only the features `names`, in that order."""
    columns = [sites.features.index(name) for name in names]
    return replace(sites, values=sites.values[:, columns], features=tuple(names))
