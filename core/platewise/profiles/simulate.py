"""Simulated well profiles with known effects, for testing normalizers and scorers."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from .._utils.matrix_tables import build_matrix_table
from ..columns import CELL_COUNT, PLATE, WELL
from ..plates import format_well

FACTOR_COUNT = 10


def simulate_profiles(
    compounds: Sequence[str],
    *,
    effects: Mapping[str, float | Sequence[float]] | None = None,
    plates: int = 1,
    features: int = 200,
    seed: int = 0,
) -> pl.DataFrame:
    """Simulate the well profiles of replicate plates.

    Features differ in scale, and their offsets vary between plates. Ten shared factors account for half of
    their variance, and the noise level varies between wells.

    Parameters
    ----------
    compounds
        The compound in each well, row by row in a layout with 24 columns.
    effects
        The effect size of each active compound, in standard deviations. The compound shifts a fifth of the
        features by that amount. A sequence has one size for each of the compound's wells on a plate.
    plates
        Number of plates.
    features
        Number of features.
    seed
        Seed of the random number generator.

    Returns
    -------
    polars.DataFrame
        One row per well: the plate, the well, ``Metadata_Compound``, the cell count and the features.
    """
    rng = np.random.default_rng(seed)
    names = np.array(compounds)
    loadings = rng.normal(size=(FACTOR_COUNT, features)) / np.sqrt(FACTOR_COUNT)
    scales, levels = rng.lognormal(0, 2, features), rng.normal(0, 20, features)
    shifts = np.zeros((len(names), features))
    for name, sizes in (effects or {}).items():
        direction = np.where(rng.permutation(features) < features / 5, rng.choice([-1, 1], features), 0)
        shifts[names == name] = np.reshape(sizes, (-1, 1)) * direction
    values = np.empty((plates, *shifts.shape))
    for plate in values:
        noise = rng.normal(size=(len(names), FACTOR_COUNT)) @ loadings + rng.normal(size=plate.shape)
        noise *= rng.lognormal(0, 0.1, (len(names), 1)) / np.sqrt(2)
        plate[:] = (levels + rng.normal(0, 2, features) + shifts + noise) * scales
    wells = [format_well(index // 24 + 1, index % 24 + 1) for index in range(len(names))]
    metadata = {
        PLATE: [f"P{plate + 1:03}" for plate in range(plates) for _ in wells],
        WELL: wells * plates,
        "Metadata_Compound": names.tolist() * plates,
        CELL_COUNT: rng.poisson(500, plates * len(names)),
    }
    columns = [f"Cells_Simulated_{index}" for index in range(features)]
    return build_matrix_table(pl.DataFrame(metadata), values.reshape(-1, features), columns)
