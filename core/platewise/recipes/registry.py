"""Discovery of plugins through the entry point group ``platewise``, and of their steps through hooks."""

import importlib.metadata
import inspect
import logging
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import pluggy

from ..errors import SettingError, build_unknown_choice_error
from ..steps import Step
from . import hookspecs
from .local_plugins import LocalFile

log = logging.getLogger(__name__)

HOOKS = {
    name.removeprefix("platewise_").removesuffix("s"): name
    for name in vars(hookspecs)
    if name.startswith("platewise_")
}
"""The hook name for each kind of step."""


@dataclass(frozen=True)
class Plugin:
    """An entry point or a single-file plugin, with its steps or its load error."""

    name: str
    """The name of the entry point, or the file name without its suffix."""
    package: str
    """The distribution that provides the plugin, or the path of the file."""
    version: str
    """The version of the distribution, or a hash of the file."""
    steps: tuple[type[Step], ...] = ()
    """The step classes that the plugin's hooks returned. Empty if it failed to load."""
    error: str | None = None
    """The reason why the plugin failed to load, or None."""
    is_file: bool = False
    """Whether it is a single-file plugin that a recipe lists."""


@dataclass
class Registry:
    """A set of loaded plugins, for looking up steps by kind and name."""

    plugins: list[Plugin] = field(default_factory=list)

    @classmethod
    def from_entry_points(cls) -> Self:
        """Load all installed plugins. A plugin that fails to load is logged, and the others still load."""
        # Discovery would dominate a small `measure` call, so it is cached. Installing a package changes the
        # modification time of its parent directory, which invalidates the cache.
        cache_key = tuple((path, path.stat().st_mtime_ns) for path in map(Path, sys.path) if path.exists())
        return cls(list(cls._discover_plugins(cache_key)))

    @classmethod
    @lru_cache(maxsize=1)
    def _discover_plugins(cls, _cache_key: object) -> tuple[Plugin, ...]:
        registry = cls()
        entries = importlib.metadata.entry_points(group="platewise")
        packages = {dist: (dist.name, dist.version) for dist in {entry.dist for entry in entries} if dist}
        candidates = [(*packages[entry.dist], entry) for entry in entries if entry.dist]
        # Built-in plugins load first, so that a name conflict always rejects the same third-party plugin.
        candidates.sort(key=lambda item: (item[0] != "platewise", item[0], item[2].name))
        for package, version, entry in candidates:
            try:
                plugin = Plugin(entry.name, package, version, registry._collect_steps(entry.load()))
            except (Exception, SystemExit) as error:
                plugin = Plugin(entry.name, package, version, error=_format_load_error(error))
                log.warning(
                    "The plugin %r of %s failed to load and is skipped. %s", entry.name, package, plugin.error
                )
            registry.plugins.append(plugin)
        return tuple(registry.plugins)

    def load_files(self, paths: Iterable[str]) -> Self:
        """Return a registry of the installed plugins and the single-file plugins at `paths`.

        Unlike an installed plugin, a file that fails to load raises `SettingError`: the user requested it.
        """
        registry = type(self)([plugin for plugin in self.plugins if not plugin.is_file])
        for path in dict.fromkeys(paths):
            try:
                file = LocalFile(path, Path(path).read_bytes())
                steps = registry._collect_steps(file.load_module())
            except (Exception, SystemExit) as error:
                lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
                location = f"{path}, line {lines[-1]}" if lines else path
                cause = f"{type(error).__name__}: {error}".rstrip(".")
                raise SettingError(
                    f"The plugin file {location} does not load. {cause}. "
                    "Fix the file, or remove it from the recipe's plugins."
                ) from error
            registry.plugins.append(Plugin(Path(path).stem, path, file.digest, steps, is_file=True))
        return registry

    def _collect_steps(self, module: object) -> tuple[type[Step], ...]:
        # Each plugin has a separate manager, so that its errors cannot affect the hook calls of another.
        manager = pluggy.PluginManager("platewise")
        manager.add_hookspecs(hookspecs)
        manager.register(module)
        manager.check_pending()
        steps: dict[tuple[str, str], type[Step]] = {}
        for kind, hook in HOOKS.items():
            for step in (step for result in getattr(manager.hook, hook)() for step in result):
                if not (isinstance(step, type) and issubclass(step, Step) and step.kind == kind):
                    base = kind.title().replace("_", "")
                    raise TypeError(f"{hook} returned {step!r}, which is not a {base} class.")
                if not step.name:
                    raise TypeError(f"{hook} returned {step.__name__}, which has no name.")
                if inspect.isabstract(step):
                    missing = ", ".join(sorted(step.__abstractmethods__))
                    raise TypeError(f"{hook} returned {step.__name__}, which lacks the method {missing}.")
                if (kind, step.name) in steps or step.name in self.get_step_classes(kind):
                    raise TypeError(f"{hook} returned a second {kind} named {step.name!r}. Rename it.")
                steps[kind, step.name] = step
        if not steps:
            raise TypeError("It gives no steps. Decorate its hooks with @platewise.hookimpl.")
        return tuple(steps.values())

    def get_step_classes(self, kind: str) -> dict[str, type[Any]]:
        """Return the step classes of one kind, by name."""
        return {step.name: step for plugin in self.plugins for step in plugin.steps if step.kind == kind}

    def get_step_class(self, kind: str, name: str) -> type[Any]:
        """Return one step class, or raise `SettingError` with the valid names if `name` is unknown."""
        steps = self.get_step_classes(kind)
        if name in steps:
            return steps[name]
        errors = [f" The plugin {p.name!r} did not load: {p.error}" for p in self.plugins if p.error]
        hint = " To add a plugin, declare an entry point in the group platewise and then install its package."
        raise SettingError(str(build_unknown_choice_error(kind, name, steps)) + ("".join(errors) or hint))

    def get_plugin(self, step: Step) -> Plugin:
        """Return the plugin that provides `step`."""
        return next(plugin for plugin in self.plugins if type(step) in plugin.steps)


def _format_load_error(error: BaseException) -> str:
    """Format an exception with the line of the plugin module that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    module_frame = next((frame for frame in frames if frame.name == "<module>"), None)
    location = f" ({module_frame.filename}, line {module_frame.lineno})" if module_frame else ""
    return f"{type(error).__name__}: {error}{location}"
