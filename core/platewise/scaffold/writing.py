"""Writing the directory of a new plugin."""

import importlib.util
import keyword
import re
from importlib.resources import files
from pathlib import Path
from string import Template

from ..errors import SettingError, build_unknown_choice_error
from ..recipes.recipe import SECTIONS, RecipeSettings
from ..recipes.registry import HOOKS, Registry


def new_plugin(folder: str | Path, *, kind: str = "featurizer") -> Path:
    """Write an installable package that contains a working step and its tests.

    Parameters
    ----------
    folder
        The directory to write, which must be new or empty. The package, the step and its columns are named
        after it.
    kind
        The kind of step, such as ``"segmenter"`` or ``"normalizer"``.

    Returns
    -------
    pathlib.Path
        The step's source file.

    Raises
    ------
    SettingError
        If `kind` is unknown, the name is invalid or in use, or the directory is not empty or not writable.
    """
    folder = Path(folder).expanduser()
    name = folder.name
    module = name.lower().replace("-", "_")
    if kind not in HOOKS:
        raise build_unknown_choice_error("kind of step", kind, HOOKS)
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9]*([_-][a-zA-Z0-9]+)*", name):
        raise SettingError(
            f"{name!r} is not a valid package name. Use letters, digits and -, as in spot-count."
        )
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise SettingError(f"{folder} exists already. Choose another name.")
    if _is_name_in_use(name, module):
        raise SettingError(f"{name!r} already names a step, a setting or a Python module. Choose another.")

    class_prefix = _to_camel_case(name)
    resources = files(__package__)
    source = (resources / "examples" / f"{kind}.py").read_text(encoding="utf-8")
    source = re.sub(
        r'"example"|Example', lambda match: class_prefix if match[0] == "Example" else f'"{name}"', source
    )
    values = {"name": name, "module": module, "kind": kind, "step": class_prefix + _to_camel_case(kind)}
    values["use"] = _format_usage(kind, name)

    def render_template(template: str) -> str:
        return Template((resources / "templates" / f"{template}.txt").read_text(encoding="utf-8")).substitute(
            values
        )

    contents = {
        f"src/{module}/__init__.py": source,
        f"tests/test_{module}.py": render_template(
            f"test_{kind if kind in ('importer', 'model') else 'step'}.py"
        ),
        "pyproject.toml": render_template("pyproject.toml"),
        "README.md": render_template("README.md"),
    }
    try:
        for relative, text in contents.items():
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            (folder / relative).write_text(text, encoding="utf-8")
    except OSError as error:
        raise SettingError(f"Cannot write {folder}: {error.strerror}. Choose another path.") from None
    return folder / next(iter(contents))


def _to_camel_case(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.split("[_-]", name))


def _is_name_in_use(name: str, module: str) -> bool:
    steps = [step.name for plugin in Registry.from_entry_points().plugins for step in plugin.steps]
    if name in (*steps, *RecipeSettings.model_fields, *SECTIONS, "defaults") or keyword.iskeyword(module):
        return True
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin is not None  # any directory matches as a namespace package


def _format_usage(kind: str, name: str) -> str:
    return {
        "importer": "platewise import DIRECTORY plate.zarr",
        "segmenter": f"platewise run plate.zarr --out results --set segmenter={name}",
        "tracker": f"platewise run plate.zarr --out results --set tracker={name}",
        "normalizer": "platewise screen results --out hits --negative Compound=DMSO --treatment Compound "
        f"--set profiles.method={name}",
        "scorer": "platewise screen results --out hits --negative Compound=DMSO --treatment Compound "
        f"--set scorers=defaults,{name}",
        "model": f"platewise train {name} results --out model",
    }.get(kind, f"platewise run plate.zarr --out results --set {kind}s=defaults,{name}")
