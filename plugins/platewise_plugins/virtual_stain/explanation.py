"""The report page of a virtual stain: pictures, agreement with real stains, and prediction of a label."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import polars as pl
import torch

import platewise
from platewise import Progress, models
from platewise.models import FrameSource, Inputs
from platewise.report import Display, Page, Picture

from .corrector import VirtualStains
from .intensities import compute_transmission
from .metadata import ModelMetadata
from .metrics import PATCH_SIZE, compute_auc, compute_pearson, embed_patches
from .pictures import ROW_WIDTH, get_center_region, join_panels, render_grayscale
from .settings import ApplySettings
from .sources import select_frames
from .time_lapse import add_time_lapse

DEFAULT_FIELD_COUNT, DEFAULT_LABELED_FIELD_COUNT, MAX_DISPLAYED_FIELDS = 4, 48, 4
TARGET_PATCH_COUNT, MIN_PATCH_COUNT = 96, 8
"""The number of patches for the Frechet distance, over all fields."""
MIN_PATCHES_PER_FIELD = 4
"""A field is described by the mean features of at least this many patches, if it is large enough."""
PANEL_SIDE, DETAIL_SIDE = 540, 256
"""The sides of a full field's picture and of a close-up, in pixels."""
SSIM_WINDOW = 11


@dataclass(frozen=True)
class _FieldResult:
    """One frame's images. The stains are scaled so that their black level is 0 and their white level is 1."""

    brightfield: np.ndarray
    virtual: np.ndarray
    real: dict[str, np.ndarray]
    correlations: dict[str, float]


@dataclass
class _PageBuilder:
    """Adds the sections to a page, and accumulates the measurements that later sections need."""

    step: VirtualStains
    page: Page
    settings: ApplySettings
    scores: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    """The value of each field, by metric and stain."""
    embeddings: dict[tuple[str, str], dict[int, np.ndarray]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """Arrays of shape (patches, features), by image kind and channel, and then by field index."""

    @cached_property
    def metadata(self) -> ModelMetadata:
        return ModelMetadata.from_trained(self.step.saved.trained)

    @cached_property
    def backbone(self) -> models.Backbone | None:
        """The vision model, or None if it cannot be loaded and no explicit setting requires it."""
        try:
            return models.load_backbone(self.settings.backbone, self.settings.device)
        except platewise.PlatewiseError as error:
            if {"backbone", "label"} & self.settings.model_fields_set:
                raise
            self.page.note(f"The Frechet distance was not computed. {error}")
            return None

    def is_training_well(self, source: FrameSource) -> bool:
        return list(source.well) in self.metadata.trained_wells

    def add_fields(self, sources: Sequence[FrameSource]) -> None:
        """Generate and measure the stains of each field, and display the first few."""
        legend = Display.from_channels(self.step.stains).format_legend()
        self.page.section(
            "Fields", f"Brightfield, virtual stains, and real stains if the plate has them. {legend}."
        )
        patches_per_field = max(TARGET_PATCH_COUNT // len(sources), MIN_PATCHES_PER_FIELD)
        patch_count = sum(
            min(np.prod(np.array(source.site.shape) // PATCH_SIZE), patches_per_field) for source in sources
        )
        result_count = 0
        with Progress("Generating stains", len(sources), "fields") as progress:
            for index, source in enumerate(sources):
                if result := self._generate_field(source):
                    result_count += 1
                    if result_count <= MAX_DISPLAYED_FIELDS:
                        self._add_pictures(source, result, with_detail=result_count == 1)
                    self._record_scores(result)
                    needs_embeddings = self.settings.label or (result.real and patch_count >= MIN_PATCH_COUNT)
                    if needs_embeddings and self.backbone:
                        self._record_embeddings(self.backbone, index, result, patches_per_field)
                progress.advance()
        if not result_count:
            raise platewise.InputError(
                f"None of the {len(sources)} selected fields has brightfield data. Select other wells."
            )

    def add_agreement(self, sources: Sequence[FrameSource]) -> None:
        """Add the table that compares the virtual stains with the real ones."""
        if not (names := [name for name in self.step.stains if ("Pearson", name) in self.scores]):
            self.page.verdict("The plate has no real stains, so the virtual stains cannot be validated.")
            return
        self.page.section("Agreement with the real stains")
        if training_count := sum(map(self.is_training_well, sources)):
            self.page.verdict(
                f"{training_count} of the {len(sources)} fields are from training wells, so these figures "
                "overestimate the model's accuracy.",
                tone="warning",
            )
        table: dict[str, list[Any]] = {
            "Stain": names,
            "Fields": [len(self.scores["Pearson", name]) for name in names],
        }
        for metric in ("Pearson", "SSIM"):
            table[metric] = [
                pl.Series(self.scores[metric, name], dtype=pl.Float64).fill_nan(None).mean() for name in names
            ]
        self.page.table(
            table | {"Frechet distance": [self._compute_frechet_distance(name) for name in names]}
        )
        self.page.note(
            "Pearson and SSIM are means over the fields, and both favor blurred images. The Frechet distance "
            f"compares {self.settings.backbone}'s features of patches of {PATCH_SIZE} pixels, if there are "
            f"at least {MIN_PATCH_COUNT}. Lower is better; compare values only for the same fields."
        )

    def add_label_auc(self, sources: Sequence[FrameSource], name: str, groups: dict[str, np.ndarray]) -> None:
        """Add the AUC of each value of the label `name`. `groups` has each value's mask over `sources`."""
        self.page.section(
            f"Prediction of {name} from the images",
            "The AUC of each value against all others, from a logistic regression on each field's mean "
            "features. Folds are grouped by well, so a value needs two wells. The chance level is 0.5.",
        )
        wells = np.array([" ".join(source.well) for source in sources])
        table: dict[str, list[Any]] = {
            name: list(groups),
            "Wells": [len({*wells[mask]}) for mask in groups.values()],
        }
        for kind in ("Real", "Virtual", "Brightfield"):
            if channels := [by_field for key, by_field in self.embeddings.items() if key[0] == kind]:
                indices = sorted(set.intersection(*map(set, channels)))
                features = np.array(
                    [np.concatenate([channel[index].mean(0) for channel in channels]) for index in indices]
                )
                table[kind] = [
                    compute_auc(features, mask[indices], wells[indices]) for mask in groups.values()
                ]
        self.page.table(table, unfolded=len(groups))

    def _generate_field(self, source: FrameSource) -> _FieldResult | None:
        layout, generator = source.layout, self.step.create_generator(source.layout)
        if (brightfield := source.read_channel(*self.step.reads(layout))) is None:
            return None
        virtual, frame = generator.generate_stains(brightfield), source.read()
        real = {
            name: frame.images[name]
            for name in self.step.stains
            if frame and name in layout.channels and name not in layout.generated
        }
        # A missing real stain gets the virtual one as a placeholder, so that the two stacks are aligned.
        stack = np.array([real.get(name, image) for name, image in self._index_by_stain(virtual).items()])
        correlations = self._index_by_stain(compute_pearson(virtual, stack))
        normalized = self._index_by_stain(generator.levels.normalize_stains(stack))
        return _FieldResult(
            brightfield,
            generator.levels.normalize_stains(virtual),
            {name: normalized[name] for name in real},
            {name: correlations[name] for name in real},
        )

    def _index_by_stain(self, values: np.ndarray) -> dict[str, Any]:
        return dict(zip(self.step.stains, values, strict=True))

    def _add_pictures(self, source: FrameSource, result: _FieldResult, with_detail: bool) -> None:
        caption = source.caption + (" (a training well)" if self.is_training_well(source) else "")
        blank = np.zeros_like(result.brightfield)
        real = np.array([result.real.get(name, blank) for name in self.step.stains])
        stacks = [result.virtual, *([real] if result.real else [])]
        panels = [render_grayscale(compute_transmission(result.brightfield))]
        panels += [models.composite(stack, self.step.stains) for stack in stacks]
        pictures = [Picture.of(join_panels(panels, PANEL_SIDE), caption)]
        if with_detail:
            region = get_center_region(result.brightfield.shape, DETAIL_SIDE)
            rows = [
                join_panels([image[region][..., None].repeat(3, -1) for image in stack], DETAIL_SIDE)
                for stack in stacks
            ]
            legend = ", ".join(self.step.stains) + (": virtual above, real below" if result.real else "")
            pictures.append(Picture.of(np.vstack(rows), f"The center of {source.caption}. {legend}."))
        self.page.pictures(pictures, width=ROW_WIDTH)

    def _record_scores(self, result: _FieldResult) -> None:
        for name, real in result.real.items():
            self.scores["Pearson", name].append(result.correlations[name])
            if min(real.shape) >= SSIM_WINDOW:
                pair = torch.tensor(self._index_by_stain(result.virtual)[name]), torch.tensor(real)
                self.scores["SSIM", name].append(float(models.ssim(*pair)))

    def _record_embeddings(
        self, backbone: models.Backbone, field_index: int, result: _FieldResult, patch_count: int
    ) -> None:
        images = {("Virtual", name): image for name, image in self._index_by_stain(result.virtual).items()}
        images |= {("Real", name): image for name, image in result.real.items()}
        if self.settings.label:
            images["Brightfield", ""] = (self.metadata.levels.encode_brightfield(result.brightfield) + 1) / 2
        features = embed_patches(backbone, np.array(list(images.values())), patch_count)
        for key, channel_features in zip(images, features.swapaxes(0, 1), strict=True):
            self.embeddings[key][field_index] = channel_features

    def _compute_frechet_distance(self, stain: str) -> float | None:
        real, virtual = self.embeddings.get(("Real", stain), {}), self.embeddings.get(("Virtual", stain), {})
        if sum(map(len, real.values())) < MIN_PATCH_COUNT:
            return None
        samples = (np.concatenate([by_field[index] for index in real]) for by_field in (real, virtual))
        return models.frechet_distance(*samples)


def explain_model(step: VirtualStains, inputs: Inputs, page: Page, settings: ApplySettings) -> None:
    """Add the model's sections to `page`. Training wells are used only if requested or if no other exists."""
    sources = select_frames(inputs, settings.wells)
    for layout in {source.layout for source in sources}:
        step.verify(layout)
    builder = _PageBuilder(step, page, settings)
    held_out = [source for source in sources if not builder.is_training_well(source)]
    ordered = models.sample_order(sources if settings.wells else held_out or sources)
    if settings.label:
        name, groups = _group_by_label(ordered, settings.label)
        # Alternate between the label's values, and between the wells of each value.
        indices = _interleave_indices(_alternate_wells(mask, ordered) for mask in groups.values())
        indices = indices[: settings.fields or DEFAULT_LABELED_FIELD_COUNT]
        selected = [ordered[index] for index in indices]
    else:
        selected = ordered[: settings.fields or DEFAULT_FIELD_COUNT]
    builder.add_fields(selected)
    builder.add_agreement(selected)
    if settings.label:
        builder.add_label_auc(selected, name, {value: mask[indices] for value, mask in groups.items()})
    if time_lapse := next((source for source in ordered if source.site.times > 1), None):
        site_sources = [s for s in sources if s.plate is time_lapse.plate and s.site is time_lapse.site]
        add_time_lapse(page, step, site_sources, settings.movie_frames)
    history = step.saved.trained.validation.get("history", {})
    titles = {"flow": "Mean squared error of the flow"}
    models.show_history(page, history, titles, "Measured on held-out wells.")


def _group_by_label(sources: Sequence[FrameSource], label: str) -> tuple[str, dict[str, np.ndarray]]:
    """Return the short name of `label`, and a mask over `sources` for each of its values."""
    wells = pl.DataFrame([s.well for s in sources], ["Metadata_Plate", "Metadata_Well"], orient="row")
    if any(source.plate.platemap is None for source in sources):
        raise platewise.SettingError(
            f"label={label} refers to a plate map column, but a plate has no map. Pass one with --platemap."
        )
    name, groups = models.label_groups(models.with_platemaps(wells, sources), label)
    if len(groups) < 2:
        raise platewise.SettingError(
            f"label={label} has {len(groups)} value(s) in the selected wells, but needs at least 2. Training "
            "wells are excluded by default. Choose another label, or select wells with --set wells=A01,A02."
        )
    return name, groups


def _alternate_wells(mask: np.ndarray, sources: Sequence[FrameSource]) -> list[int]:
    """Return the indices in `mask`, with one field of each well before the second field of any."""
    indices_by_well = defaultdict(list)
    for index in np.flatnonzero(mask).tolist():
        indices_by_well[sources[index].well].append(index)
    return _interleave_indices(indices_by_well.values())


def _interleave_indices(groups: Iterable[Sequence[int]]) -> list[int]:
    return [index for index in chain(*zip_longest(*groups)) if index is not None]
