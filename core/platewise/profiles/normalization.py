"""Fitting the normalization of a screen, once on all controls and once for each control fold."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from .._utils.text import format_count, format_truncated_list
from ..columns import WELL
from ..errors import InputError
from ..settings import Settings
from ..steps import Fit
from .batches import find_batches, find_scale_groups
from .fitted_normalizer import FittedNormalizer, fit_normalizer
from .matrices import group_rows, iterate_blocks
from .normalizer import Normalizer
from .normalizer_chain import DEFAULT_METHOD, NormalizerChain
from .normalizer_context import NormalizerContext
from .scale_floors import compute_scale_floors
from .scaling import MIN_PROFILE_FEATURES, OUTLIER_SDS, Scaling, cap_spikes, compress_tails
from .selection import BLOCKLIST, Selection, select_features
from .sphering import Sphering, fit_sphering
from .table import Profiles

LARGE_CONTROL_COUNT = 500
"""A screen with more negative controls has fewer folds by default."""
MAX_READOUTS = 5
"""A table with at most this many variable features keeps those that are incomplete or correlated."""


class ProfileSettings(Settings):
    """The ``[profiles]`` table of a recipe."""

    min_cells: int = Field(5, ge=0)
    """The minimum cell count of a well that has a profile."""
    count_column: str | None = None
    """The column of cell counts, if it does not have a standard name."""
    position_effects: bool | Literal["auto"] = "auto"
    """Whether to remove position effects first. With auto, only those that held-out wells confirm."""
    method: str = DEFAULT_METHOD
    """The names of the normalizers, separated by commas, in the order in which they run."""
    batch: str | None = None
    """The batch column for the normalizers. By default, a column such as Batch, or else the plate."""
    reference: Literal["controls", "plate"] = "controls"
    """The wells that the normalizer is fitted on: the negative controls, or all wells."""
    blocklist: tuple[str, ...] = BLOCKLIST
    """The features to drop, with shell wildcards."""
    max_missing: float = Field(0.05, ge=0, le=1)
    """A feature that is missing in a larger fraction of the wells is dropped."""
    min_variance: float = Field(1e-6, ge=0)
    """A feature whose variance after scaling does not exceed this value is dropped."""
    max_correlation: float = Field(0.9, gt=0, le=1)
    """One of two features with a higher correlation is dropped. With 1, none is."""
    compress: bool = True
    """Whether to compress the large values of a profile with at least 100 features, keeping its length."""
    sphere: bool = True
    """Whether to attenuate the directions in which the negative controls vary."""
    ridge: float | None = Field(None, ge=1e-3)
    """The regularization of the sphering, in mean eigenvalues. The default is from 1 to 0.3."""
    harmony: str | None = None
    """The batch column, such as Plate, for which Harmony corrects the stored profiles."""
    consensus: Literal["median", "mean"] = "median"
    """How a treatment's wells are aggregated into one profile."""
    folds: int | None = Field(None, ge=2, le=64)
    """The number of negative control folds. The default is 8, or 3 with more than 500 controls."""


@dataclass(frozen=True)
class Normalization:
    """One fit of the normalizer and the sphering, bound to the wells of a screen."""

    wells: Profiles
    """The profiles that `transform` reads, with all features."""
    kept: np.ndarray
    """The column indices of the selected features."""
    normalizer: FittedNormalizer
    """The step and its fit, which covers only the selected features if the step is featurewise."""
    capped: bool
    """Whether each well's most extreme features are capped after the normalizer."""
    sphering: Sphering | None
    """The sphering that is applied last, if any."""
    held_out: np.ndarray
    """The row indices of the negative controls that this fit treats as inactive treatments."""
    reference_counts: np.ndarray
    """The number of reference wells in this fit, for each value of ``wells.plate_indices``."""
    context: NormalizerContext
    """The covariates of `wells`."""
    compressed: bool
    """Whether each well's large values are compressed after they are capped. It requires `capped`."""

    @cached_property
    def plate_references(self) -> dict[str, int]:
        """The number of reference wells of each plate in this fit, or of its smallest ``within`` group."""
        counts = self.reference_counts[self.wells.plate_indices]
        return {plate: int(counts[rows].min()) for plate, rows in group_rows(self.wells.plates).items()}

    @property
    def scaling(self) -> Scaling | None:
        """Each plate's center and scale of the selected features, or None if the fit has another form."""
        arrays = self.normalizer.fit.arrays
        shapes = {name: np.shape(array) for name, array in arrays.items()}
        if shapes != dict.fromkeys(("center", "scale"), (len(self.reference_counts), len(self.kept))):
            return None
        return Scaling(np.unique(self.wells.strata), arrays["center"], arrays["scale"])

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Return the normalized profiles of some wells.

        Parameters
        ----------
        rows
            Row indices into `wells`.

        Returns
        -------
        numpy.ndarray
            Shape (rows, selected features). Missing values are NaN without sphering, and count as 0 with it.
        """
        profiles = np.empty((len(rows), len(self.kept)), self.wells.values.dtype)
        # Elementwise operations are fastest on blocks that fit in the CPU cache.
        width = len(self.wells.features) * (16 if self.normalizer.step.is_featurewise else 1)
        for block in iterate_blocks(len(rows), width):
            scaled = self._normalize_selected(rows[block])
            if self.capped:
                scaled = compress_tails(cap_spikes(scaled)) if self.compressed else cap_spikes(scaled)
            profiles[block] = scaled
        if self.sphering is not None:
            for block in iterate_blocks(*profiles.shape):
                self.sphering.apply(profiles[block])
        return profiles

    def _normalize_selected(self, rows: np.ndarray) -> np.ndarray:
        values = self.wells.values[rows]
        if self.normalizer.step.is_featurewise:
            return self.normalizer.transform(
                values.take(self.kept, axis=1), self.context.take(rows, self.kept)
            )
        return self.normalizer.transform(values, self.context.take(rows)).take(self.kept, axis=1)


@dataclass(frozen=True)
class ScreenFits:
    """Everything that is fitted on a screen's wells before they are scored."""

    normalizer_fit: Fit
    """The normalizer's fit on all reference wells and all features."""
    selection: Selection
    full: Normalization
    """Fitted on all controls."""
    folds: tuple[Normalization, ...]
    """Each fitted without its held-out controls."""


def fit_screen(
    wells: Profiles,
    usable: np.ndarray,
    negative: np.ndarray,
    settings: ProfileSettings,
    normalizer: Normalizer,
) -> ScreenFits:
    """Fit the normalizer, the selection and the sphering. `usable` and `negative` are row masks."""
    controls = usable & negative
    reference = controls if settings.reference == "controls" else usable
    _validate_reference(wells, reference, settings)
    context = _build_context(wells, usable, reference, settings)
    _validate_cell_counts(normalizer, context)
    full_fit = fit_normalizer(normalizer, wells.values, context, reference)
    selection = _select_screen_features(wells, context, controls, reference, full_fit, settings)
    selected = selection.kept
    shared_fit = full_fit.take_features(selected) if normalizer.is_featurewise else full_fit

    def refit_normalizer(mask: np.ndarray) -> FittedNormalizer:
        if not normalizer.is_featurewise:
            return fit_normalizer(normalizer, wells.values, context, mask)
        values = wells.values[np.ix_(mask, selected)]
        return fit_normalizer(normalizer, values, context.take(mask, selected), mask[mask])

    def fit_fold(held_out: np.ndarray) -> Normalization:
        training = reference.copy()
        training[held_out] = False
        # A fit on all wells does not know the roles, so it treats controls and treatments alike.
        needs_refit = len(held_out) > 0 and settings.reference == "controls"
        fitted = refit_normalizer(training) if needs_refit else shared_fit
        counts = np.bincount(wells.plate_indices[training if needs_refit else reference])
        unsphered = Normalization(
            wells,
            selected,
            fitted,
            normalizer.limits_outliers,
            None,
            held_out,
            counts,
            context,
            settings.compress,
        )
        if settings.sphere and len(rows := np.flatnonzero(training & controls)):
            return replace(unsphered, sphering=fit_sphering(unsphered.transform(rows), ridge=settings.ridge))
        return unsphered

    folds = tuple(map(fit_fold, _split_folds(wells, controls, settings)))
    return ScreenFits(full_fit.fit, selection, fit_fold(np.array([], int)), folds)


def _build_context(
    wells: Profiles, usable: np.ndarray, reference: np.ndarray, settings: ProfileSettings
) -> NormalizerContext:
    cell_counts = wells.cell_counts(settings.count_column)
    return NormalizerContext(
        plates=wells.plate_indices,
        batches=find_batches(wells, settings.batch),
        scale_groups=find_scale_groups(wells, reference),
        usable=usable,
        cell_counts=np.full(len(wells), np.nan) if cell_counts is None else cell_counts,
        scale_floors=compute_scale_floors(wells, usable, reference),
    )


def _validate_cell_counts(normalizer: Normalizer, context: NormalizerContext) -> None:
    for step in normalizer.steps if isinstance(normalizer, NormalizerChain) else (normalizer,):
        if step.needs_cell_counts and np.isnan(context.cell_counts).all():
            raise InputError(
                f"The normalizer {step.name!r} requires cell counts, and the profiles have none. Name their "
                "column with --set profiles.count_column=COLUMN, or remove it from profiles.method."
            )


def _validate_reference(wells: Profiles, reference: np.ndarray, settings: ProfileSettings) -> None:
    if missing := np.setdiff1d(wells.strata, wells.strata[reference]).tolist():
        kind = "negative control" if settings.reference == "controls" else "well"
        raise InputError(
            f"These plates have no usable {kind} for normalization: {format_truncated_list(missing)}. A "
            f"usable well has feature values and at least profiles.min_cells={settings.min_cells} cells. "
            "Check the plate map and the images, or omit these plates."
        )
    plate_count = int(wells.plate_indices.max()) + 1
    if reference.sum() - plate_count < 2:
        raise InputError(
            f"{reference.sum()} usable reference wells on {format_count(plate_count, 'plate')} are too few "
            f"to estimate the variance between wells; at least {plate_count + 2} are required. Add "
            "controls, or normalize on all wells with --set profiles.reference=plate."
        )


def _select_screen_features(
    wells: Profiles,
    context: NormalizerContext,
    controls: np.ndarray,
    reference: np.ndarray,
    normalizer: FittedNormalizer,
    settings: ProfileSettings,
) -> Selection:
    rows = np.flatnonzero(context.usable)
    scaled = np.empty((len(rows), len(wells.features)), wells.values.dtype)
    constant = np.zeros(len(wells.features), bool)
    for block in iterate_blocks(*scaled.shape):
        scaled[block] = normalizer.transform(wells.values[rows[block]], context.take(rows[block]))
        is_reference = reference[rows[block]]
        is_nan = np.isnan(scaled[block][is_reference])
        if is_nan.any():
            constant |= (is_nan & ~np.isnan(wells.values[rows[block][is_reference]])).any(axis=0)
    scaled[:, constant] = 0
    also_in = None
    if normalizer.step.limits_outliers:
        # Otherwise all features that a failed well or a strong treatment shifts would appear redundant.
        scaled.clip(-OUTLIER_SDS, OUTLIER_SDS, out=scaled)
        also_in = controls[rows] if controls.sum() > 2 else None
    options = settings.model_dump(include={"blocklist", "max_missing", "min_variance", "max_correlation"})
    if (
        len(wells.features) < MIN_PROFILE_FEATURES
        and np.count_nonzero(np.fmax.reduce(scaled) > np.fmin.reduce(scaled)) <= MAX_READOUTS
    ):
        options |= dict.fromkeys({"max_missing", "max_correlation"} - settings.model_fields_set, 1)
    selection = select_features(scaled, wells.features, also_in=also_in, **options)
    scope = "the controls" if settings.reference == "controls" else "a plate"
    selection.dropped.update({wells.features[i]: f"constant in {scope}" for i in np.flatnonzero(constant)})
    if not len(selection.kept):
        name, reason = next(iter(selection.dropped.items()))
        raise InputError(
            f"All {len(wells.features)} features were dropped, for example {name} ({reason}). "
            "Check the profiles and the controls, or relax the [profiles] settings."
        )
    return selection


def _split_folds(wells: Profiles, controls: np.ndarray, settings: ProfileSettings) -> list[np.ndarray]:
    """Assign controls to folds round-robin, by plate and well, so that no fold takes all of a plate's."""
    rows = np.flatnonzero(controls)
    rows = rows[np.lexsort((wells.metadata[WELL].to_numpy()[rows].astype(str), wells.plate_indices[rows]))]
    if settings.reference == "controls":
        plates = wells.plate_indices[rows]
        rows = rows[np.bincount(plates)[plates] > 1]
    # Each fold costs a pass over all wells, and two thirds of a large screen's controls suffice for a fit.
    fold_count = settings.folds or (8 if len(rows) <= LARGE_CONTROL_COUNT else 3)
    return [rows[fold::fold_count] for fold in range(min(fold_count, len(rows)))]
