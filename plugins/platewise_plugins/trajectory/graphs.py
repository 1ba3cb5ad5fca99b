"""Trajectory inference with PAGA and StaVia, each through the library of its authors."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph

import platewise

from .pyvia_compat import import_patched_pyvia
from .settings import TrajectorySettings

MIN_BRANCH_LENGTH = 0.15
"""The minimum pseudotime between a terminal cluster and its branch point."""
STAVIA_PRUNING_THRESHOLD = 2
"""In standard deviations. StaVia's defaults split a continuous branch into several lineages."""


@dataclass(frozen=True)
class Graph:
    """Clusters of cells and the lineages through them. The field names are keys of `Trained.arrays`."""

    clusters: np.ndarray
    """The cluster of each cell."""
    edges: np.ndarray
    """Pairs of connected clusters, of shape (edges, 2)."""
    pseudotime: np.ndarray
    """From 0 to 1, or NaN for a cell that is not connected to the root."""
    terminals: np.ndarray
    """The terminal cluster of each lineage."""
    lineages: np.ndarray
    """The probability that a cell belongs to each lineage, of shape (cells, lineages)."""


def run_paga(values: np.ndarray, root_index: int, settings: TrajectorySettings) -> Graph:
    """Return Leiden clusters, PAGA's tree over them, diffusion pseudotime, and paths from the root."""
    for module in ("scanpy", "igraph"):
        platewise.require_extra(module, "paga", "PAGA")
    with _suppress_output():
        import scanpy

        data = scanpy.AnnData(values.astype(np.float32))
        scanpy.pp.neighbors(data, settings.neighbors, use_rep="X", method="gauss", transformer="sklearn")
        resolution = settings.resolution or 0.5
        scanpy.tl.leiden(
            data, resolution, flavor="igraph", n_iterations=2, directed=False, random_state=settings.seed
        )
        clusters = data.obs["leiden"].cat.codes.to_numpy().astype(np.int64)
        if not clusters.any():
            raise platewise.SettingError(
                f"All cells are in one cluster at resolution={resolution:g}. Set a higher resolution."
            )
        scanpy.tl.paga(data, "leiden")
        data.uns["iroot"] = root_index
        scanpy.tl.diffmap(data, random_state=settings.seed)
        scanpy.tl.dpt(data)
    pseudotime = data.obs["dpt_pseudotime"].to_numpy().astype(float)
    pseudotime[~np.isfinite(pseudotime)] = np.nan
    tree = data.uns["paga"]["connectivities_tree"]
    _, parents = csgraph.breadth_first_order(tree, clusters[root_index], directed=False)
    cluster_times = np.array([np.median(pseudotime[clusters == index]) for index in range(len(parents))])
    paths = _find_lineage_paths(parents, cluster_times)
    membership = np.array([np.isin(clusters, path) for path in paths], float).reshape(-1, len(clusters)).T
    return Graph(
        clusters=clusters,
        edges=np.column_stack(tree.nonzero()),
        pseudotime=pseudotime,
        terminals=np.array([path[0] for path in paths], int),
        lineages=membership / np.maximum(membership.sum(axis=1, keepdims=True), 1),
    )


def run_stavia(values: np.ndarray, root_index: int, settings: TrajectorySettings) -> Graph:
    """Return StaVia's clusters, pseudotime, terminal states and lineage probabilities."""
    platewise.require_extra("pyVIA", "stavia", "StaVia")
    with _suppress_output(), import_patched_pyvia() as pyvia:
        via = pyvia.VIA(
            values,
            true_label=["cell"] * len(values),
            root_user=[root_index],
            num_threads=1,
            knn=settings.neighbors,
            resolution_parameter=settings.resolution or 0.2,
            random_seed=settings.seed,
            edgepruning_clustering_resolution=STAVIA_PRUNING_THRESHOLD,
            edgepruning_clustering_resolution_local=STAVIA_PRUNING_THRESHOLD,
            cluster_graph_pruning=STAVIA_PRUNING_THRESHOLD,
        )
        via.run_VIA()
    pseudotime, terminals = np.array(via.single_cell_pt_markov, float), np.array(via.terminal_clusters, int)
    if len(pseudotime) != len(values):
        raise platewise.SettingError(
            f"StaVia computed a pseudotime for only {len(pseudotime)} of {len(values)} landmarks. "
            f"Set neighbors above {settings.neighbors}."
        )
    lineages = np.nan_to_num(np.asarray(via.single_cell_bp, float)).reshape(len(values), len(terminals))
    return Graph(
        clusters=np.array(via.labels, np.int64),
        edges=np.array(sorted(via.edgelist_unique), int).reshape(-1, 2),
        pseudotime=(pseudotime - pseudotime.min()) / (np.ptp(pseudotime) or 1),
        terminals=terminals,
        lineages=lineages / np.maximum(lineages.sum(axis=1, keepdims=True), 1e-12),
    )


def _find_lineage_paths(parents: np.ndarray, times: np.ndarray) -> list[list[int]]:
    """Return each lineage's clusters from its terminal to the root, with the latest terminal first."""
    paths: list[list[int]] = []
    for terminal in np.argsort(-times).tolist():
        path = [terminal]
        while parents[path[-1]] >= 0:  # the root's parent is negative
            path.append(int(parents[path[-1]]))
        shared = [cluster for cluster in path if any(cluster in other for other in paths)]
        is_long_enough = not shared or times[terminal] - times[shared[0]] >= MIN_BRANCH_LENGTH
        if len(path) > 1 and is_long_enough and times[terminal] >= np.nanmax(times) / 2:
            paths.append(path)
    return paths


@contextlib.contextmanager
def _suppress_output() -> Iterator[None]:
    """Hide the progress messages and warnings of scanpy and pyVIA, which users cannot act on."""
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield
