"""Workarounds that let pyVIA 0.2.4 run on current Python, NumPy, SciPy and Matplotlib.

pyVIA has no option that avoids the failing imports and calls.
"""

import importlib
import multiprocessing
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

from scipy.sparse import csr_matrix


class _TypeHintStub:
    """Accepts any subscript, as nptyping's classes do."""

    def __class_getitem__(cls, item: object) -> type[_TypeHintStub]:
        return cls


_NPTYPING_NAMES = ("Bool", "Float32", "NDArray", "Shape", "UInt32", "UInt64")
_MODULE_STUBS = {
    # pyVIA's dependency pecanpy uses nptyping only for type hints. nptyping fails to import on NumPy 2.
    "nptyping": SimpleNamespace(**dict.fromkeys(_NPTYPING_NAMES, _TypeHintStub)),
    # pecanpy's random walks do not use Word2Vec. gensim has no build for Python 3.14.
    "gensim.models": SimpleNamespace(Word2Vec=None),
    # pyVIA does not declare this dependency, and uses it only for an optional layout.
    "s_gd2": SimpleNamespace(),
}


@contextmanager
def import_patched_pyvia() -> Iterator[ModuleType]:
    """Yield the module ``pyVIA.core``. The patches are reverted on exit."""
    with _override_items(sys.modules, _MODULE_STUBS):
        core, utils = importlib.import_module("pyVIA.core"), importlib.import_module("pyVIA.utils_via")
    core_overrides = {
        "cm": core.plt,  # get_cmap was removed from matplotlib.cm
        # With the default start method, pyVIA's child processes would import it again, without the stubs.
        "multiprocessing": multiprocessing.get_context("fork"),
    }
    with (
        _override_items(vars(utils), {"csr_matrix": _build_csr_matrix}),
        _override_items(vars(core), core_overrides),
    ):
        yield core


@contextmanager
def _override_items(mapping: MutableMapping[str, Any], overrides: dict[str, Any]) -> Iterator[None]:
    originals = {key: mapping[key] for key in overrides if key in mapping}
    mapping.update(overrides)
    try:
        yield
    finally:
        for key in overrides:
            del mapping[key]
        mapping.update(originals)


def _build_csr_matrix(content: Any, *arguments: Any, **options: Any) -> csr_matrix:
    """Call `csr_matrix`. pyVIA passes the indices as a `zip` iterator, which SciPy reads twice."""
    if isinstance(content, tuple) and isinstance(content[-1], zip):
        content = (*content[:-1], tuple(content[-1]))
    return csr_matrix(content, *arguments, **options)
