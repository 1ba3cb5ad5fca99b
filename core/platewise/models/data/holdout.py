"""Splitting data by well for validation."""

import logging
from collections.abc import Iterable

import numpy as np

from ..._utils.hashing import hash_json
from ...errors import SettingError
from ...plates import parse_well
from ..nn.settings import TrainingSettings

log = logging.getLogger(__name__)


def held_out_wells(wells: Iterable[tuple[str, str]], settings: TrainingSettings) -> set[tuple[str, str]]:
    """Select the validation wells.

    If ``holdout_wells`` is set, those wells are selected on every plate. Otherwise the fraction ``holdout``
    is selected by a hash of the plate and well names, so the seed and the input order have no effect. A
    positive fraction selects at least one well and leaves at least one for training. It never selects a well
    that the model of ``start_from`` was trained on.

    Parameters
    ----------
    wells
        (plate, well) pairs of the input. Duplicates are ignored.
    settings
        Settings with ``holdout``, ``holdout_wells`` and ``start_from``.

    Returns
    -------
    set[tuple[str, str]]
        The held-out pairs. If a positive fraction cannot be held out, as with a single well, the set is
        empty and a warning is logged.

    Raises
    ------
    SettingError
        If ``holdout_wells`` includes a well that is not in `wells`, or includes every well.
    """
    ordered, previously_trained = sorted(set(wells), key=hash_json), _get_base_model_wells(settings)
    if settings.holdout_wells is None:
        count = min(max(round(settings.holdout * len(ordered)), settings.holdout > 0), len(ordered) - 1)
        held_out = set([well for well in ordered if well not in previously_trained][:count])
        if settings.holdout and not held_out:
            cause = f"{settings.start_from} was trained on every well" if count else "There is only one well"
            log.warning("%s, so no well is held out for validation.", cause)
        return held_out
    requested = set(map(parse_well, settings.holdout_wells))
    if missing := requested - {well for _, well in ordered}:
        raise SettingError(
            f"holdout_wells includes {min(missing)}, which has no data in the input. Remove it from the list."
        )
    held_out = {key for key in ordered if key[1] in requested}
    if len(held_out) == len(ordered):
        raise SettingError("holdout_wells includes every well. Leave at least one well for training.")
    if overlap := held_out & previously_trained:
        log.warning(
            "%s was trained on the held-out well %s, so the validation metrics are optimistic.",
            settings.start_from,
            min(overlap)[1],
        )
    return held_out


def trained_wells(wells: Iterable[tuple[str, str]], settings: TrainingSettings) -> list[tuple[str, str]]:
    """Return all wells that a model was trained on, including those of the model that it was fine-tuned from.

    Store the result under ``"trained_wells"`` in `Trained.validation`, where `held_out_wells` reads it.

    Parameters
    ----------
    wells
        (plate, well) pairs of the current training.
    settings
        Settings with ``start_from``.

    Returns
    -------
    list[tuple[str, str]]
        Sorted, unique pairs.
    """
    return sorted({*wells, *_get_base_model_wells(settings)})


def _get_base_model_wells(settings: TrainingSettings) -> set[tuple[str, str]]:
    base_model = settings.starting_model()
    record = {**base_model.trained.preprocessing, **base_model.trained.validation} if base_model else {}
    return set(map(tuple, record.get("trained_wells", ())))


def deal_folds(
    groups: np.ndarray, classes: np.ndarray, count: int, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Assign rows to stratified cross-validation folds, keeping each group in one fold.

    The groups are sorted by class and assigned to the folds in round-robin order.

    Parameters
    ----------
    groups
        Group of each row, such as its well.
    classes
        Class of each row. A group has the class of its first row.
    count
        Number of folds.
    rng
        Generator that shuffles the groups within each class. If None, they are in sorted order.

    Returns
    -------
    np.ndarray
        Fold index of each row, from 0 to ``count - 1``.
    """
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    tie_breakers = rng.random(len(first_rows)) if rng else np.arange(len(first_rows))
    order = np.lexsort((tie_breakers, classes[first_rows]))
    return (np.argsort(order) % count)[group_indices]
