"""Simulated plates with position effects and failed wells, for ``screening.py``."""

import numpy as np
import polars as pl

from platewise.profiles import Profiles, read_profiles, simulate_profiles

Random = np.random.Generator
ROWS, COLUMNS = np.divmod(np.arange(384), 24)
REPLICATE_LAYOUTS = ("adjacent", "row", "column", "scattered", "single")
CONTROL_LAYOUTS = ("one side", "both sides", "scattered")
PATTERNS = ("none", "gradient", "edge", "gradient and edge", "stripes", "patches")
FAILURES = ("noise", "shift", "few cells")


def build_plate_layout(random: Random, replicates: str, controls: str) -> list[str]:
    """Return the compounds of a 384-well plate with 32 or 64 controls, and one or four replicates."""
    groups = {
        "adjacent": ROWS // 2 * 12 + COLUMNS // 2,
        "row": ROWS * 6 + (COLUMNS + 2) % 24 // 4,
        "column": ROWS // 4 * 24 + COLUMNS,
    }.get(replicates, np.arange(384))
    is_control = {
        "one side": COLUMNS < 2,
        "both sides": (COLUMNS < 2) | (COLUMNS > 21),
        "scattered": random.permutation(384) < 32,
    }[controls]
    if replicates == "scattered":
        groups[~is_control] = random.permutation((~is_control).sum()) // 4
    numbers = np.unique(groups[~is_control], return_inverse=True)[1]
    names = np.full(384, "DMSO", object)
    names[~is_control] = [f"c{number}" for number in random.permutation(numbers.max() + 1)[numbers]]
    return list(names)


def build_pattern(random: Random, pattern: str, feature_count: int) -> np.ndarray:
    """Return position effects of the shape (384, features), in standard deviations of the noise."""
    y, x = ROWS / 7.5 - 1, COLUMNS / 11.5 - 1
    depths = np.minimum.reduce([ROWS, 15 - ROWS, COLUMNS, 23 - COLUMNS])
    fields = [np.zeros(384)]
    if "gradient" in pattern:
        fields += [y, x, x * x + y * y]
    if "edge" in pattern:
        fields += [2 * np.exp(-depths / random.uniform(0.2, 2))]
    if pattern == "stripes":
        fields += [0.7 * random.normal(size=24)[indices] for indices in (ROWS, COLUMNS)]
    if pattern == "patches":
        centers = random.uniform(-1, 1, (6, 2))
        fields += [1.5 * np.exp(-((y - row) ** 2 + (x - column) ** 2) / 0.15) for row, column in centers]
    return random.uniform(0.3, 1.5) * np.array(fields).T @ random.normal(size=(len(fields), feature_count))


def simulate_plate(
    random: Random,
    names: list[str],
    *,
    pattern: str = "none",
    feature_count: int = 100,
    effect: float = 0,
    failed: np.ndarray | None = None,
    failure: str = "noise",
) -> Profiles:
    """Simulate a plate where c0 to c9 shift a fifth of the features by `effect`, and rows `failed` fail."""
    wells = read_profiles(simulate_profiles(names, features=feature_count, seed=int(random.integers(2**31))))
    center, scale = wells.values.mean(axis=0), wells.values.std(axis=0)
    values = (wells.values - center) / scale
    counts = wells.metadata["Metadata_CellCount"].to_numpy().copy()
    for row in () if failed is None else failed:
        if failure == "noise":
            values[row] *= random.uniform(8, 30)
        elif failure == "shift":
            values[row] += random.uniform(6, 50) * random.normal(size=feature_count)
        else:
            fraction = random.uniform(0.02, 0.15)
            values[row], counts[row] = values[row] / np.sqrt(fraction), counts[row] * fraction
    for number in range(10):
        is_shifted = random.permutation(feature_count) < feature_count / 5
        values[np.array(names) == f"c{number}"] += effect * is_shifted * random.choice([-1, 1], feature_count)
    values += build_pattern(random, pattern, feature_count)
    metadata = wells.metadata.with_columns(Metadata_CellCount=pl.Series(counts))
    return Profiles(metadata, center + values * scale, wells.features)
