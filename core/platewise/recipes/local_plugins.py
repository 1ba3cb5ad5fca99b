"""Single-file plugins, which a recipe lists under ``plugins``.

The module name is derived from a hash of the source code. The source is sent with each job, so workers run
the code that the driver hashed, even if they cannot access the file or it is edited during the run.
"""

import hashlib
import sys
from dataclasses import dataclass
from types import ModuleType

_MODULE_PREFIX = "_platewise_local_"


@dataclass(frozen=True)
class LocalFile:
    """The path and source code of a single-file plugin."""

    path: str
    source: bytes

    @property
    def digest(self) -> str:
        """A short hash of `source`."""
        return hashlib.sha256(self.source).hexdigest()[:12]

    def load_module(self) -> ModuleType:
        """Execute the source, at most once per process, and return its module."""
        name = _MODULE_PREFIX + self.digest
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            vars(module).update(__file__=self.path, __local_file__=self)
            try:
                exec(compile(self.source, self.path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


def list_loaded_files() -> list[LocalFile]:
    """Return the single-file plugins that this process has loaded."""
    modules = list(sys.modules.items())
    return [module.__local_file__ for name, module in modules if name.startswith(_MODULE_PREFIX)]
