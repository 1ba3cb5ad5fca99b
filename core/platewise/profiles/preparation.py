"""Building the `Screen` that scorers receive from raw well profiles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import require_extra
from .corrections import remove_position_effects, run_harmony
from .design import Design, build_design, compute_well_statuses
from .failed_controls import exclude_controls, find_failed_controls
from .layout import select_usable_members
from .matrices import compute_column_quantile, compute_consensus
from .normalization import ProfileSettings, ScreenFits, fit_screen
from .normalizer import Normalizer
from .position import remove_confirmed_position_effects
from .screen import Screen
from .selectors import cast_to_text, find_column
from .table import Profiles


def prepare_screen(
    raw: Profiles,
    settings: ProfileSettings,
    normalizer: Normalizer,
    *,
    negative: str | Sequence[str],
    treatment: Sequence[str],
    positive: str | None = None,
    dose: str | None = None,
) -> tuple[Screen, ScreenFits]:
    """Assign the wells' roles, normalize and select the features, and compute the consensus profiles."""
    if settings.harmony:
        require_extra("harmonypy", "harmony", "profiles.harmony")
        find_column(raw.metadata, settings.harmony)
    cell_counts = raw.cell_counts(settings.count_column)
    statuses = compute_well_statuses(raw, cell_counts, settings.min_cells)
    design = build_design(
        raw.metadata, statuses, negative=negative, positive=positive, treatment=treatment, dose=dose
    )
    # Without these two, the profiles are documented to equal pycytominer's.
    is_robust = settings.sphere or normalizer.limits_outliers
    if is_robust and (failed := find_failed_controls(raw, design.usable & design.negative)).any():
        design = exclude_controls(design, failed, raw.plate_indices)
    wells, variances = raw, np.zeros(len(raw))
    if settings.position_effects is True:
        wells = remove_position_effects(raw, design.usable & ~design.positive)
    elif (
        settings.position_effects == "auto" and is_robust and not raw.readouts
    ):  # read-outs have their own model
        wells, variances = remove_confirmed_position_effects(raw, design)
    is_assigned = (design.wells["Role"] != "none").to_numpy() | (settings.reference == "plate")
    fits = fit_screen(wells, design.usable & is_assigned, design.negative, settings, normalizer)
    values = _normalize_wells(raw, design, fits, settings)
    replicates = select_usable_members(design.members, design.usable)
    screen = Screen(
        **vars(design),
        raw=raw,
        normalized=replace(raw, values=values, features=tuple(raw.features[i] for i in fits.selection.kept)),
        consensus=compute_consensus(values, replicates, mean=settings.consensus == "mean"),
        unsphered=replace(fits.full, capped=False, sphering=None),
        folds=fits.folds,
        cell_counts=cell_counts,
        position_variances=None if settings.position_effects is False else variances,
    )
    return screen, fits


def _normalize_wells(
    raw: Profiles, design: Design, fits: ScreenFits, settings: ProfileSettings
) -> np.ndarray:
    values = fits.full.transform(np.arange(len(raw)))
    values[~design.usable] = np.nan
    # Sphering shrinks the wells that it was fitted on almost to zero, so controls use their fold's fit.
    for fold in fits.folds if settings.sphere else ():
        values[fold.held_out] = fold.transform(fold.held_out)
    if settings.harmony:
        column = raw.metadata[find_column(raw.metadata, settings.harmony)]
        batches = cast_to_text(column).fill_null("").to_numpy()
        values[design.usable] = run_harmony(values[design.usable], batches[design.usable].astype(str))
        if (controls := design.usable & design.negative).any():
            values -= compute_column_quantile(values[controls])
    return values
