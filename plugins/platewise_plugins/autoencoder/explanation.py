"""The explanation page of an autoencoder."""

import numpy as np
import polars as pl
import torch

from platewise.models import CellEncoder, CropStore, Trained, draw_map, label_groups, mosaic, to_device
from platewise.report import Page

from .clusters import ClusteringEncoder
from .settings import EMBEDDING_SIZE

CELLS_PER_MOSAIC = 13
MAX_PLOTTED_CELLS = 5000
MOSAIC_WIDTH = 860


def add_explanation(
    page: Page, trained: Trained, store: CropStore, encoder: CellEncoder, label: str | None
) -> None:
    """Add the reconstructions, the map and the clusters of the cells in `store` to `page`."""
    label, groups = label_groups(store.cells, label)
    embeddings, one_hot = np.hsplit(encoder.encode(store.batches(np.arange(len(store)))), [EMBEDDING_SIZE])
    cluster_names = [*map(str, range(one_hot.shape[1] - 1)), "None"]
    shuffled_rows = np.random.default_rng(0).permutation(len(store))
    page.facts(
        {
            "Cells": len(store),
            "Clusters": len(cluster_names) - 1,
            "In no cluster": f"{one_hot[:, -1].mean():.0%}",
        }
    )
    _add_reconstructions(page, trained, encoder.network, store.read(shuffled_rows[:CELLS_PER_MOSAIC]))

    plotted_rows = shuffled_rows[:MAX_PLOTTED_CELLS]
    positions = encoder.network.project_embeddings(embeddings[plotted_rows])
    _add_map(page, trained, positions, label, {name: mask[plotted_rows] for name, mask in groups.items()})

    page.section(
        "Clusters", "Random input cells of each cluster. A well's profile includes its cluster fractions."
    )
    for name, membership in zip(cluster_names, one_hot.T, strict=True):
        if len(rows := shuffled_rows[membership[shuffled_rows] > 0][:CELLS_PER_MOSAIC]):
            padding = [(0, CELLS_PER_MOSAIC - len(rows)), (0, 0), (0, 0), (0, 0)]
            crops = np.pad(store.read(rows)["images"], padding)
            title = "No cluster" if name == "None" else f"Cluster {name}"
            caption = f"{title}: {membership.mean():.1%} of the cells."
            page.pictures([mosaic(crops[None], trained.channels, caption)], width=MOSAIC_WIDTH)
    if groups:
        page.heading(f"Percent of cells, by {label}")
        percentages = {
            f"{label} {name}": (100 * one_hot[mask].mean(axis=0)).tolist() for name, mask in groups.items()
        }
        page.table({"Cluster": cluster_names, **percentages})
    page.heading("Percent of cells, by well")
    table = store.cells.select(Plate="Metadata_Plate", Well="Metadata_Well")
    table = table.hstack(pl.DataFrame(100 * one_hot, cluster_names))
    page.table(
        table.group_by("Plate", "Well").agg(pl.len().alias("Cells"), pl.all().mean()).sort("Plate", "Well")
    )


def _add_reconstructions(
    page: Page, trained: Trained, encoder: ClusteringEncoder, batch: dict[str, np.ndarray]
) -> None:
    page.section("Reconstructions")
    with torch.inference_mode():
        reconstructions, _ = encoder.network.reconstruct_images(**to_device(batch, encoder.positions.device))
    crops = np.array([batch["images"], reconstructions.cpu().numpy()])
    caption = "Top: input cells. Bottom: their reconstructions."
    page.pictures([mosaic(crops, trained.channels, caption)], width=MOSAIC_WIDTH)


def _add_map(
    page: Page, trained: Trained, positions: np.ndarray, label: str, groups: dict[str, np.ndarray]
) -> None:
    page.section("Map", "A t-SNE map of training cells by cosine distance, and its HDBSCAN clusters.")
    landmark_positions, clusters = trained.arrays["landmarks.places"], trained.arrays["landmarks.clusters"]
    cluster_masks = {str(cluster): clusters == cluster for cluster in range(clusters.max() + 1)}
    caption = "Left: the clusters. Right: the input cells, each at the median of its nearest training cells."
    with page.figure(caption, size=(11, 4.4)) as figure:
        left, right = figure.subplots(1, 2, sharex=True, sharey=True)
        draw_map(left, landmark_positions, cluster_masks, "Cluster")
        for name, mask in cluster_masks.items():
            left.annotate(name, np.median(landmark_positions[mask], axis=0), ha="center", weight="bold")
        draw_map(right, positions, groups, label)
