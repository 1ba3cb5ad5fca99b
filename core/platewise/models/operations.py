"""Training, applying and explaining a model of any kind."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .._utils.staging import build_conflict_error
from .._utils.write_errors import translate_full_disk_errors, translate_os_errors
from ..errors import SettingError
from ..recipes.recipe import RecipeSettings, RecipeSource, load_recipe
from ..recipes.registry import Registry
from ..report import Page
from ..report.ownership import is_generated_page
from ..settings import Settings
from .destinations import REMEDY, apply_with_staging, validate_output_path
from .model import Inputs, Model
from .storage import (
    SavedModel,
    load_cached_model,
    load_model,
    resolve_model_directory,
    save_model,
    validate_model_destination,
)
from .workspace import lock_workspace

log = logging.getLogger(__name__)

type Paths = str | Path | Iterable[str | Path]


def train(
    kind: str,
    inputs: Paths,
    *,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    recipe: RecipeSource = None,
    platemap: str | Path | None = None,
) -> SavedModel:
    """Train a model and save it.

    If the training of a neural network was interrupted, the same call resumes from the last checkpoint.

    Parameters
    ----------
    kind
        Kind of model, such as ``"autoencoder"``.
    inputs
        One or more plates, run directories or tables. The kind decides which of these it reads.
    out
        Model directory to write. A model that is already there is replaced.
    settings
        Settings of the kind, without a prefix, and any other recipe keys. They override `recipe`.
    recipe
        Recipe, or the path of its file. If None, the default recipe is used.
    platemap
        Plate map file.

    Returns
    -------
    SavedModel
        The model, loaded from `out`.

    Raises
    ------
    SettingError
        If `kind` or a setting is invalid, `inputs` is empty, `out` contains something other than a model,
        another training is writing to `out`, or the disk is full.
    InputError
        If an input cannot be read or has too little data.
    """
    model_class: type[Model] = Registry.from_entry_points().get_step_class("model", kind)
    model, model_inputs = _parse_arguments(kind, model_class, inputs, settings, recipe, platemap)
    validate_model_destination(Path(out))
    with translate_full_disk_errors(out), lock_workspace(Path(out)) as workspace:
        save_model(Path(out), model, model.train(replace(model_inputs, workspace=workspace)))
    saved = load_model(out)
    log.info("%s", saved.trained.summary)
    return saved


def apply(
    model: str | Path,
    inputs: Paths,
    *,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    recipe: RecipeSource = None,
    platemap: str | Path | None = None,
) -> Path:
    """Apply a trained model and write its output.

    Parameters
    ----------
    model
        Model directory, or the name of a kind that has a bundled model.
    inputs
        One or more plates, run directories or tables. The kind decides which of these it reads.
    out
        Output file or directory.
    settings
        The kind's `Model.apply_settings`, without a prefix, and any other recipe keys. They override
        `recipe`.
    recipe
        Recipe, or the path of its file. If None, the default recipe is used.
    platemap
        Plate map file.

    Returns
    -------
    Path
        Path of the main result.

    Raises
    ------
    SettingError
        If a setting is invalid, `inputs` is empty, `out` cannot be written, or it would overwrite an input, a
        table of a run or another file of the user.
    InputError
        If the model or an input cannot be read.
    """
    saved = load_cached_model(resolve_model_directory(model))
    apply_settings, model_inputs = _parse_arguments(
        saved.model.name, saved.model.apply_settings, inputs, settings, recipe, platemap
    )
    validate_output_path(Path(out), model_inputs, saved.folder)
    with translate_full_disk_errors(out), TemporaryDirectory(prefix="platewise-") as workspace:
        model_inputs = replace(model_inputs, workspace=Path(workspace), model=saved.folder)
        if saved.model.manages_output:
            return saved.model.apply(saved.trained, model_inputs, Path(out), apply_settings)
        return apply_with_staging(saved, model_inputs, Path(out), apply_settings)


def explain(
    model: str | Path,
    inputs: Paths,
    *,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    recipe: RecipeSource = None,
    platemap: str | Path | None = None,
) -> Path:
    """Write an HTML page that shows what a model learned, and its output for the inputs.

    Parameters
    ----------
    model
        Model directory, or the name of a kind that has a bundled model.
    inputs
        One or more plates, run directories or tables. The kind decides which of these it reads.
    out
        Directory in which ``explain.html`` is written.
    settings
        The kind's `Model.apply_settings`, without a prefix, and any other recipe keys. They override
        `recipe`.
    recipe
        Recipe, or the path of its file. If None, the default recipe is used.
    platemap
        Plate map file.

    Returns
    -------
    Path
        Path of the page.

    Raises
    ------
    SettingError
        If a setting is invalid, `inputs` is empty, or `out` is a file, cannot be written or contains a user's
        ``explain.html``.
    InputError
        If the model or an input cannot be read.
    """
    saved = load_cached_model(resolve_model_directory(model))
    apply_settings, model_inputs = _parse_arguments(
        saved.model.name, saved.model.apply_settings, inputs, settings, recipe, platemap
    )
    if Path(out).is_file():
        raise SettingError(f"--out {out} is a file. Set --out to a directory.")
    path = Path(out) / "explain.html"
    if path.exists() and not is_generated_page(path):
        raise build_conflict_error(path, "unknown", REMEDY)
    page = Page(saved.folder.name, subtitle=f"{saved.model.name} model {saved.digest[:12]}")
    page.verdict(saved.trained.summary)
    with translate_full_disk_errors(path), TemporaryDirectory(prefix="platewise-") as workspace:
        model_inputs = replace(model_inputs, workspace=Path(workspace), model=saved.folder)
        saved.model.explain(saved.trained, model_inputs, page, apply_settings)
    page.section("Training settings")
    page.settings(saved.model.model_dump(mode="json"))
    with translate_os_errors(path):
        return page.write(path)


def _parse_arguments[S: Settings](
    kind: str,
    schema: type[S],
    inputs: Paths,
    settings: Mapping[str, Any] | None,
    recipe_source: RecipeSource,
    platemap: str | Path | None,
) -> tuple[S, Inputs]:
    """Return `schema` parsed from the recipe's table for `kind` and from `settings`, and the inputs."""
    paths = (inputs,) if isinstance(inputs, str | Path) else tuple(inputs)
    if not paths:
        raise SettingError(f"The {kind} model has no input. Specify at least one input path.")
    overrides = {key.removeprefix(f"{kind}."): value for key, value in (settings or {}).items()}
    unknown_keys = overrides.keys() - schema.model_fields
    recipe_keys = sorted(key for key in unknown_keys if "." in key or key in RecipeSettings.model_fields)
    recipe = load_recipe(recipe_source, {key: overrides.pop(key) for key in recipe_keys})
    table = {key: value for key, value in recipe.tables.get(kind, {}).items() if key in schema.model_fields}
    return schema.parse(table | overrides), Inputs(
        paths, recipe, None if platemap is None else Path(platemap)
    )
