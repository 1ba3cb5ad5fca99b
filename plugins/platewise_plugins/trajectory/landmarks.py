"""Fitting a trajectory to a sample of cells, and projecting other cells onto it."""

import numpy as np
import polars as pl
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import platewise
from platewise.models import Inputs, Trained, read_cells
from platewise.profiles import iterate_blocks, select_wells

from .graphs import run_paga, run_stavia
from .settings import TrajectorySettings

MAX_COMPONENT_COUNT = 30
MIN_ROW_COUNT = 50
PROJECTION_NEIGHBOR_COUNT = 10


def fit_trajectory(settings: TrajectorySettings, inputs: Inputs) -> Trained:
    """Sample landmarks, and return their principal components and their graph."""
    cells = read_cells(inputs, settings.columns, patterns=True).select_usable_cells().drop_constant_columns()
    if len(cells.values) < (min_row_count := max(MIN_ROW_COUNT, 2 * settings.neighbors)):
        raise platewise.InputError(
            f"A trajectory with neighbors={settings.neighbors} needs at least {min_row_count} usable rows, "
            f"but the input has {len(cells.values)}. Add more data."
        )
    is_start = select_wells(cells.table, settings.root)
    rows = np.random.default_rng(settings.seed).permutation(len(is_start))
    rows = np.union1d(rows[: settings.landmarks], rows[is_start[rows]][:1])  # includes a starting cell
    values, is_start = cells.values[rows], is_start[rows]
    deviations = values.std(axis=0)
    scale = np.where(settings.standardize & (deviations > 0), deviations, 1)
    pca = PCA(min(MAX_COMPONENT_COUNT, *values.shape), random_state=settings.seed).fit(values / scale)
    center, axes = values.mean(axis=0), pca.components_.T / scale[:, None]
    points = (values - center) @ axes
    build_graph = {"paga": run_paga, "stavia": run_stavia}[settings.method]
    graph = build_graph(points, _select_root(points, is_start, settings.neighbors), settings)
    summary = (
        f"{len(points):,} landmarks form {graph.clusters.max() + 1} clusters, and {len(graph.terminals)} "
        f"lineage(s) start from {settings.root}."
    )
    if disconnected_fraction := np.isnan(graph.pseudotime).mean():
        summary += (
            f" {disconnected_fraction:.0%} of them are not connected to the root and have no pseudotime."
        )
    return Trained(
        arrays={"centre": center, "axes": axes, "points": points, **vars(graph)},
        preprocessing={"columns": cells.columns},
        summary=summary,
    )


def project_cells(trained: Trained, inputs: Inputs) -> pl.DataFrame:
    """Return each cell's metadata, cluster, pseudotime and lineage probabilities.

    The added columns are null for a cell with a missing feature value.
    """
    arrays, cells = trained.arrays, read_cells(inputs, trained.preprocessing["columns"])
    landmark_values = np.column_stack([arrays["pseudotime"], arrays["lineages"]])
    result = np.full((len(cells.values), 1 + landmark_values.shape[1]), np.nan)
    search = NearestNeighbors(n_neighbors=PROJECTION_NEIGHBOR_COUNT).fit(arrays["points"])
    complete_rows = np.flatnonzero(~np.isnan(cells.values).any(axis=1))
    values_per_row = PROJECTION_NEIGHBOR_COUNT * landmark_values.shape[1] + len(arrays["centre"])
    for block in iterate_blocks(len(complete_rows), values_per_row):
        rows = complete_rows[block]
        points = (cells.values[rows] - arrays["centre"]) @ arrays["axes"]
        neighbors = search.kneighbors(points, return_distance=False)
        clusters = arrays["clusters"][neighbors[:, 0]]
        result[rows] = np.column_stack([clusters, landmark_values[neighbors].mean(axis=1)])
    lineage_names = [f"Lineage_{index}" for index in range(landmark_values.shape[1] - 1)]
    names = ["Metadata_Cluster", "Pseudotime", *lineage_names]
    table = pl.DataFrame(result, names, orient="row").fill_nan(None).cast({"Metadata_Cluster": pl.Int64})
    return cells.table.select(pl.selectors.starts_with("Metadata_")).drop(names, strict=False).hstack(table)


def _select_root(points: np.ndarray, is_start: np.ndarray, neighbor_count: int) -> int:
    """Return the most central of the starting cells that have the most starting cells as neighbors."""
    start_rows = np.flatnonzero(is_start)
    search = NearestNeighbors(n_neighbors=neighbor_count).fit(points)
    purity = is_start[search.kneighbors(points[start_rows], return_distance=False)].mean(axis=1)
    candidates = start_rows[purity >= np.quantile(purity, 0.75)]
    squared_distances = np.square(points[candidates] - np.median(points[candidates], axis=0)).sum(axis=1)
    return int(candidates[squared_distances.argmin()])
