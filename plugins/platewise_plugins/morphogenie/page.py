"""The page that ``platewise explain`` writes for a MorphoGenie model."""

import numpy as np
import polars as pl
from scipy.cluster.hierarchy import dendrogram, linkage

import platewise
from platewise.models import (
    CropStore,
    Inputs,
    Trained,
    label_groups,
    load_backbone,
    mosaic,
    show_maps,
    umap_of,
)
from platewise.report import Page

from .fidelity import build_backbone_distance, build_feature_distance, compute_fidelity
from .genie import TrainedNetworks
from .interpretation import average_by_category, compute_disentanglement_score, compute_heat_map
from .names import CATEGORIES, FEATURES
from .ranking import rank_latents
from .search import COMPARED_CELL_COUNT, MIN_ACTIVE_STD
from .settings import ExplainSettings, MorphoGenieSettings

DISPLAYED_OFFSETS = np.linspace(-3, 3, 13)
DISPLAYED_CELL_COUNT = 13
MAX_UMAP_CELLS = 3000
MIN_HELD_OUT_CELLS = 16
IMAGE_WIDTH = 860
CATEGORY_COLORS = {"bulk": "#0072b2", "global": "#e69f00", "local": "#009e73"}
HEADINGS = {"gamma": "Gamma", "score": "Score", "mse": "MSE", "ssim": "SSIM", "frechet": "Frechet distance"}


def explain_model(
    page: Page, model: MorphoGenieSettings, trained: Trained, inputs: Inputs, settings: ExplainSettings
) -> None:
    """Add the reconstructions, traversals, heat map, ranking, UMAP and grid search to `page`."""
    channels = trained.channels
    if settings.channel not in (None, *channels):
        raise platewise.build_unknown_choice_error("channel of the model", str(settings.channel), channels)
    store = model.show_cells(trained, inputs, settings)
    label, groups = label_groups(store.cells, settings.label)
    networks = TrainedNetworks.from_arrays(model, len(channels), trained.arrays, settings.device)
    codes = np.vstack([networks.encode(batch["images"]) for batch in store.batches(np.arange(len(store)))])
    is_held_out = store.in_wells(trained.validation["held_out_wells"])
    shuffled = np.random.default_rng(0).permutation(len(store))
    if is_held_out.sum() >= MIN_HELD_OUT_CELLS:
        sample, source = shuffled[is_held_out[shuffled]], "wells that were held out from training"
    else:
        sample, source = shuffled, "the input, which may include training cells"
    typical_rows = np.argsort(np.square(codes - np.median(codes, axis=0)).sum(axis=1))[:3]

    channel_index = None if settings.channel is None else channels.index(settings.channel)
    variances = compute_heat_map(networks, codes[sample[: settings.traversed_cells]], channel_index)
    latent_stds = codes.std(axis=0)
    page.facts(
        {
            "Cells": len(store),
            "Active latents": int((latent_stds > MIN_ACTIVE_STD).sum()),
            "Disentanglement score": compute_disentanglement_score(variances),
        }
    )
    page.section("Reconstructions", f"The cells are from {source}.")
    _add_reconstructions(page, networks, store.read(sample[:DISPLAYED_CELL_COUNT])["images"], channels)
    compared_images = store.read(sample[: 2 * COMPARED_CELL_COUNT])["images"]
    _add_fidelity_table(page, networks, compared_images, settings, channel_index)

    page.section("Latent traversals", "Each row shows a typical cell with one latent offset from -3 to +3.")
    traversals = networks.traverse_latents(codes[typical_rows[0]], DISPLAYED_OFFSETS)
    caption = f"Latents 0 to {model.latents - 1}, from top to bottom."
    page.pictures([mosaic(traversals, channels, caption)], width=IMAGE_WIDTH)

    measured = settings.channel or "the mean of the channels"
    page.section("Interpretation", f"The variance of 35 features of {measured} along each latent.")
    _add_heat_map(page, variances)
    _add_categories(page, variances, latent_stds)

    top_latent = _add_ranking(page, store, codes, label, groups, is_held_out)
    if top_latent is not None:
        _add_channel_traversals(page, networks, codes, typical_rows, top_latent, channels)
    if settings.umap:
        rows = shuffled[:MAX_UMAP_CELLS]
        _add_umap(page, codes[rows], label, {name: mask[rows] for name, mask in groups.items()}, top_latent)
    if grid := trained.validation.get("grid"):
        page.section("Grid search", f"The selected model has gamma={trained.validation['gamma']:g}.")
        page.table({HEADINGS[name]: [row[name] for row in grid] for name in grid[0]})


def _add_reconstructions(
    page: Page, networks: TrainedNetworks, images: np.ndarray, channels: tuple[str, ...]
) -> None:
    codes = networks.encode(images)
    rows, caption = [images, networks.decode(codes)], "From top to bottom: real cells, decoder images"
    if networks.generator:
        rows.append(networks.generate_images(codes))
        caption += ", GAN images"
    page.pictures([mosaic(np.array(rows), channels, f"{caption}.")], width=IMAGE_WIDTH)


def _add_fidelity_table(
    page: Page,
    networks: TrainedNetworks,
    crops: np.ndarray,
    settings: ExplainSettings,
    channel_index: int | None,
) -> None:
    """Reconstruct half of `crops`. The other half gives a baseline for the Frechet distance."""
    images, baseline_images = np.split(crops[: len(crops) // 2 * 2], 2)
    distance, note = None, f"Compared with {len(images)} real cells."
    if settings.backbone is None:
        distance = build_feature_distance(images, channel_index)
        note += " The Frechet distance uses the 35 features below, in standard deviations of those cells."
    elif settings.backbone != "none":
        distance = build_backbone_distance(images, load_backbone(settings.backbone, settings.device))
        note += f" The Frechet distance uses the {settings.backbone} embedding of each channel."
    rows = dict(zip(("Decoder", "GAN"), compute_fidelity(networks, images, distance).values(), strict=False))
    if distance:
        rows["Other real cells"] = {"frechet": distance(baseline_images)}
    columns = {HEADINGS[name]: [row.get(name) for row in rows.values()] for name in rows["Decoder"]}
    page.table({"Images": list(rows), **columns})
    page.note(note)


def _add_heat_map(page: Page, variances: np.ndarray) -> None:
    ranges = np.ptp(variances, axis=0)
    scaled = (variances - variances.min(axis=0)) / np.where(ranges > 0, ranges, 1)
    caption = "Each feature is scaled from its minimum to its maximum over the latents."
    with page.figure(caption, size=(10, 5)) as figure:
        (corner, top), (left, axes) = figure.subplots(2, 2, width_ratios=(1, 14), height_ratios=(1, 6))
        style = {"no_labels": True, "color_threshold": 0, "above_threshold_color": "#9aa5b1"}
        rows = dendrogram(linkage(scaled, "average"), ax=left, orientation="left", **style)["leaves"]
        columns = dendrogram(linkage(scaled.T, "average"), ax=top, **style)["leaves"]
        for margin_axes in (corner, top, left):
            margin_axes.set_axis_off()
        image = axes.imshow(scaled[rows][:, columns], aspect="auto", origin="lower", cmap="magma")
        figure.colorbar(image, pad=0.01)
        axes.set_yticks(range(len(rows)), [f"Latent {row}" for row in rows])
        axes.set_xticks(range(len(columns)), [FEATURES[column] for column in columns], rotation=90)
        colors = {index: CATEGORY_COLORS[name] for name, indices in CATEGORIES.items() for index in indices}
        for tick_label, column in zip(axes.get_xticklabels(), columns, strict=True):
            tick_label.set_color(colors[column])


def _add_categories(page: Page, variances: np.ndarray, latent_stds: np.ndarray) -> None:
    means, categories = average_by_category(variances), list(CATEGORIES)
    caption = "The mean variance of each category. A ring marks the latent with the largest value."
    with page.figure(caption, size=(8, 2.2)) as figure:
        axes = figure.subplots()
        for row, (values, color) in enumerate(zip(means.T, CATEGORY_COLORS.values(), strict=True)):
            edge_colors = np.where(values == values.max(), "#222222", "none").tolist()
            areas = 700 * values / max(means.max(), 1e-9)
            axes.scatter(
                range(len(values)), [row] * len(values), areas, color, edgecolors=edge_colors, linewidths=1.5
            )
        axes.set(xticks=range(len(variances)), xlabel="Latent", ylim=(2.6, -0.6))
        axes.set_yticks(range(3), categories)
    page.table(
        {
            "Latent": list(range(len(variances))),
            "Standard deviation": latent_stds.tolist(),
            "Category": [
                categories[row.argmax()] if std > MIN_ACTIVE_STD else "inactive"
                for row, std in zip(means, latent_stds, strict=True)
            ],
            **{name.title(): values.tolist() for name, values in zip(categories, means.T, strict=True)},
            "Top features": [", ".join(FEATURES[i] for i in np.argsort(-row)[:3]) for row in variances],
        }
    )


def _add_ranking(
    page: Page,
    store: CropStore,
    codes: np.ndarray,
    label: str,
    groups: dict[str, np.ndarray],
    is_held_out: np.ndarray,
) -> int | None:
    """Add the ranking, and return the most important latent, or None if there are fewer than two groups."""
    page.section("Ranking")
    if len(groups) < 2:
        page.text(
            "The ranking requires a column with at least two values. Pass a plate map and --set label=COLUMN."
        )
        return None
    masks = np.array(list(groups.values()))
    is_labeled = masks.any(axis=0)
    wells = (
        store.cells.select(pl.struct("Metadata_Plate", "Metadata_Well").rank("dense")).to_series().to_numpy()
    )
    ranking = rank_latents(
        codes[is_labeled], masks.argmax(axis=0)[is_labeled], wells[is_labeled], is_held_out[is_labeled]
    )
    page.text(f"A decision tree on the latents classifies the cells by {label}: {', '.join(groups)}.")
    if ranking.auc is None:
        page.text("The tree is not scored, because scoring requires at least two wells for each value.")
    else:
        page.facts({"AUC": ranking.auc, "Macro F1": ranking.f1})
        page.note(f"Scored on {ranking.test_description}.")
    order = np.argsort(-ranking.importances)
    caption = "Left: the importance of each latent. Right: the distribution of the most important latent."
    with page.figure(caption, size=(10, 3)) as figure:
        left, right = figure.subplots(1, 2)
        left.bar(range(len(order)), ranking.importances[order], tick_label=order)
        left.set(xlabel="Latent", ylabel="Importance")
        right.violinplot([codes[mask, order[0]] for mask in masks], showmedians=True, showextrema=False)
        right.set_xticks(range(1, len(groups) + 1), list(groups), rotation=90 if len(groups) > 4 else 0)
        right.set(xlabel=label, ylabel=f"Latent {order[0]}")
    return int(order[0])


def _add_channel_traversals(
    page: Page,
    networks: TrainedNetworks,
    codes: np.ndarray,
    rows: np.ndarray,
    latent: int,
    channels: tuple[str, ...],
) -> None:
    page.heading(f"Latent {latent} by channel")
    offsets = np.outer(DISPLAYED_OFFSETS, np.eye(codes.shape[1])[latent])
    images = np.array(
        [networks.generate_images(codes[row] + offsets, seed=int(row), share_noise=True) for row in rows]
    )
    caption = "{} in three typical cells, with the latent offset from -3 to +3."
    mosaics = [mosaic(images[:, :, [i]], (name,), caption.format(name)) for i, name in enumerate(channels)]
    page.pictures(mosaics, width=IMAGE_WIDTH)


def _add_umap(
    page: Page, codes: np.ndarray, label: str, groups: dict[str, np.ndarray], top_latent: int | None
) -> None:
    page.section("Map")
    latent = int(codes.std(axis=0).argmax()) if top_latent is None else top_latent
    caption = f"UMAP of the latents of {len(codes):,} cells."
    show_maps(page, caption, umap_of(codes), (label, groups), (f"Latent {latent}", codes[:, latent]))
