"""The recipe: which steps run, and with what settings."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, PositiveFloat

from .._utils.text import format_truncated_list
from ..errors import SettingError, build_unknown_choice_error
from ..frames.channels import ChannelSettings
from ..frames.projection import Projection
from ..settings import Settings
from .assays import parse_assays
from .registry import Plugin, Registry

SECTIONS = ("assays", "channels", "cluster", "profiles", "screen")
"""The tables that configure the engine. Every other table is named after a step."""
PROFILE_SCORERS = ("replicates", "standout", "hits", "similar")
"""The default scorers that a screen of single read-outs omits. The scorer ``readouts`` calls its hits."""


class RecipeSettings(Settings):
    """The top-level keys of a recipe. In a list of steps, ``defaults`` expands to the default steps."""

    plugins: tuple[str, ...] = ()
    """Python files with additional steps. In a recipe file, paths are relative to that file."""
    correctors: tuple[str, ...] = ("flatfield",)
    checks: tuple[str, ...] = ("quality",)
    segmenter: str = "watershed"
    featurizers: tuple[str, ...] = (
        "shape", "intensity", "texture", "granularity", "radial", "colocalization", "neighbors",
    )  # fmt: skip
    encoders: tuple[str, ...] = ()
    tracker: str = "lap"
    """The tracker for time-lapse plates, or empty to disable tracking. Other plates ignore it."""
    track_featurizers: tuple[str, ...] = ("dynamics",)
    scorers: tuple[str, ...] = (
        "distance", "replicates", "standout", "hits", "toxicity", "readouts", "genes", "separation", "dose",
        "similar", "movers",
    )  # fmt: skip
    bit_depth: int | None = Field(None, ge=1, le=32)
    """The camera's bit depth. By default it is detected from the plate's metadata or pixels."""
    projection: Projection = "max"
    """How a z-stack is reduced to one image. ``focus`` selects the sharpest plane of each channel."""
    pixel_size: PositiveFloat | None = None
    """The pixel size in micrometers. It overrides the plate's metadata."""
    frame_interval: PositiveFloat | None = None
    """The seconds between time points. It overrides the plate's metadata."""
    acquisition: str | None = None
    """The acquisition or staining cycle to use, if wells have several."""
    time: int = -1
    """The index of the time point in ``wells.parquet``. Negative values count from the end."""
    well_column: str | None = None
    """The plate map's column with the well names, if it has no standard name or two columns have one."""

    def get_step_names(self, kind: str) -> tuple[str, ...]:
        """Return the names of the selected steps of one kind, with ``defaults`` expanded."""
        if kind == "segmenter":
            return (self.segmenter,)
        if kind == "tracker":
            return (self.tracker,) if self.tracker else ()
        defaults = RecipeSettings.model_fields[f"{kind}s"].default
        return tuple(
            n for name in getattr(self, f"{kind}s") for n in (defaults if name == "defaults" else [name])
        )


@dataclass(frozen=True)
class Recipe:
    """A parsed recipe, as returned by `load_recipe`."""

    choices: RecipeSettings
    """The top-level settings."""
    tables: Mapping[str, Mapping[str, Any]]
    """The raw settings of each step and engine section, by table name."""
    registry: Registry
    """The installed plugins, and those in the recipe's files."""

    @property
    def channels(self) -> ChannelSettings:
        """The ``[channels]`` table."""
        return self.section("channels", ChannelSettings)

    def section[T: Settings](self, name: str, settings: type[T]) -> T:
        """Validate one of the engine's tables.

        Parameters
        ----------
        name
            The table name, such as ``"profiles"``.
        settings
            The class that declares the table's settings.

        Returns
        -------
        Settings
            An instance of `settings`. It has the defaults if the recipe has no such table.

        Raises
        ------
        SettingError
            If the table has an unknown key or an invalid value.
        """
        return settings.parse(self.tables.get(name, {}), section=name)

    def step(self, kind: str, name: str) -> Any:
        """Create a step with the recipe's settings for it.

        Steps of different kinds that have the same name share one table.

        Parameters
        ----------
        kind
            The kind of step, such as ``"featurizer"``.
        name
            The name of the step. The recipe does not need to select it.

        Returns
        -------
        Step
            The configured step.

        Raises
        ------
        SettingError
            If there is no such step, or one of its settings is invalid or missing.
        """
        step = self.registry.get_step_class(kind, name)
        same_name_steps = [
            other for plugin in self.registry.plugins for other in plugin.steps if other.name == name
        ]
        other_keys = {key for other in same_name_steps for key in other.model_fields} - set(step.model_fields)
        table = {key: value for key, value in self.tables.get(name, {}).items() if key not in other_keys}
        return step.parse(table, section=name)

    def steps(self, kind: str) -> tuple[Any, ...]:
        """Create the selected steps of one kind.

        Parameters
        ----------
        kind
            A kind that a top-level key selects, such as ``"featurizer"`` or ``"segmenter"``.

        Returns
        -------
        tuple of Step
            The configured steps, in order. A repeated name gives one step.

        Raises
        ------
        SettingError
            If a step does not exist, or one of its settings is invalid or missing.
        """
        return tuple(self.step(kind, name) for name in dict.fromkeys(self.choices.get_step_names(kind)))


type RecipeSource = Recipe | str | Path | None


def load_recipe(source: RecipeSource = None, settings: Mapping[str, Any] | None = None) -> Recipe:
    """Load a recipe and apply overrides.

    Parameters
    ----------
    source
        The path of a TOML file, or a recipe. If None, the default recipe is used.
    settings
        Overrides, with the keys of ``--set``, such as ``"texture.scales"``.

    Returns
    -------
    Recipe
        The recipe. The values in a step's table are validated when the step is created.

    Raises
    ------
    SettingError
        If the file or one of its plugin files cannot be loaded, a key is unknown, or a top-level,
        ``[channels]`` or ``[assays]`` value is invalid. The message for an unknown key lists the valid ones.
    """
    if isinstance(source, Recipe):
        registry, values = source.registry, {**source.choices.model_dump(exclude_unset=True), **source.tables}
    else:
        registry, values = Registry.from_entry_points(), {} if source is None else _read_toml(Path(source))
    for key, value in (settings or {}).items():
        values = _set_nested(values, key.split(".", 2), value)
    from_file = isinstance(source, str | Path) and "plugins" not in (settings or {})
    base_directory = Path(str(source)).parent if from_file else Path()
    files = RecipeSettings.parse({"plugins": values.get("plugins", ())}).plugins
    values["plugins"] = [str((base_directory / Path(file).expanduser()).resolve()) for file in files]
    registry = registry.load_files(values["plugins"])

    tables = {key: value for key, value in values.items() if key not in RecipeSettings.model_fields}
    _validate_table_keys(tables, registry)
    ChannelSettings.parse(tables.get("channels", {}), section="channels")
    parse_assays(tables.get("assays", {}))
    return Recipe(
        RecipeSettings.parse({key: values[key] for key in values.keys() - tables}), tables, registry
    )


def extend_recipe(
    base: Recipe, path: Path | None, settings: Mapping[str, Any], *, is_trusted: bool
) -> Recipe:
    """Return the recipe of one assay: `base`, overridden by the file at `path`, and then by `settings`.

    The plugin files of both recipes are loaded. Unless `is_trusted`, the file cannot cause code to be loaded.
    """
    if path is None:
        return base
    values = _read_toml(path)
    if "assays" in values:
        raise SettingError(
            f"{path} is the recipe of an assay, and cannot define assays. Remove its [assays]."
        )
    overrides = {name: value for name, value in values.items() if not isinstance(value, Mapping)}
    for name in values.keys() - overrides:
        overrides |= {f"{name}.{key}": value for key, value in values[name].items()}
    if not is_trusted and (keys := [key for key in overrides if _is_privileged(key, base.registry)]):
        raise SettingError(
            f"{path} sets {keys[0]}, but a recipe that a barcode table names cannot select code, files or a "
            "cluster. Define the assay in the [assays] table of the run's --recipe."
        )
    try:
        files = RecipeSettings.parse({"plugins": values.get("plugins", ())}).plugins
        plugin_paths = [
            *base.choices.plugins,
            *(str(path.parent / Path(file).expanduser()) for file in files),
        ]
        return load_recipe(base, {**overrides, **settings, "plugins": plugin_paths})
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from None


def _is_privileged(key: str, registry: Registry) -> bool:
    """Return whether a setting selects code, a cluster, a model or another path."""
    table, _, name = key.partition(".")
    annotations = [
        step.model_fields[name].annotation
        for plugin in registry.plugins
        for step in plugin.steps
        if step.name == table and name in step.model_fields
    ]
    is_path = any(Path in (annotation, *get_args(annotation)) for annotation in annotations)
    return table in ("plugins", "cluster", "assays") or name == "model" or is_path


def plugins(recipe: RecipeSource = None) -> list[Plugin]:
    """List the installed plugins, and those in a recipe's files.

    Parameters
    ----------
    recipe
        A recipe or the path of a TOML file. If None, only installed plugins are listed.

    Returns
    -------
    list of Plugin
        Each plugin with its steps, or with the error that prevented it from loading.

    Raises
    ------
    SettingError
        If `recipe` cannot be loaded.
    """
    return load_recipe(recipe).registry.plugins


def _validate_table_keys(tables: Mapping[str, Any], registry: Registry) -> None:
    steps = [step for plugin in registry.plugins for step in plugin.steps]
    valid_keys = [*RecipeSettings.model_fields, *SECTIONS, *(step.name for step in steps)]
    for name, table in tables.items():
        if name not in valid_keys:
            if full_keys := sorted({f"{step.name}.{name}" for step in steps if name in step.model_fields}):
                raise SettingError(
                    f"{name} is a setting of a step. Write {format_truncated_list(full_keys, 5, ' or ')}."
                )
            raise build_unknown_choice_error("setting or step", name, valid_keys)
        if not isinstance(table, Mapping):
            raise SettingError(f"{name} is a table, but was set to {table!r}. Write {name}.KEY=VALUE.")
        fields = [key for step in steps if step.name == name for key in step.model_fields]
        for key in table if name not in SECTIONS else ():
            if key not in fields:
                raise build_unknown_choice_error(f"{name} setting", key, fields)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingError(f"Cannot read the recipe {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise SettingError(f"The recipe {path} is not valid UTF-8 TOML: {error}. Correct it.") from None
    assays = values.get("assays")
    for assay in assays.values() if isinstance(assays, dict) else ():
        for key in ("recipe", "platemap"):
            if isinstance(assay, dict) and isinstance(assay.get(key), str):
                assay[key] = str((path.parent / Path(assay[key]).expanduser()).absolute())
    return values


def _set_nested(table: Any, keys: list[str], value: Any) -> dict[str, Any]:
    """Return a copy of `table` with `value` at the path `keys`."""
    result = dict(table) if isinstance(table, Mapping) else {}
    result[keys[0]] = _set_nested(result.get(keys[0]), keys[1:], value) if keys[1:] else value
    return result
