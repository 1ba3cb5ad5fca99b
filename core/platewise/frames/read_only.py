"""Read-only views of the arrays that steps share, and the error for a step that writes to one."""

import re
import traceback
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, override

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..errors import PlatewiseError

SAMPLE_SIZE = 256
"""The approximate number of elements in the result of `sample_array`."""

_WRITE_ERROR_PATTERN = re.compile(
    r".*(is read-only|WRITEABLE flag|not writ(e)?able"  # numpy, scipy and Cython
    r"|modify readonly array|setitem\(readonly|No matching definition.*readonly"  # numba
    r"|marked as readonly).*"  # OpenCV
)


class ReadOnlyError(PlatewiseError, ValueError):
    """A step modified one of its inputs, or passed it to a function that requires a writable array."""


def freeze_array(array: np.ndarray) -> np.ndarray:
    """Return a read-only view of `array`. Unlike the result of `ndarray.view`, it cannot be made writable."""
    return as_strided(array, writeable=False)


def sample_array(array: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    """Return the shape and evenly spaced elements of `array`, to detect a write that ignores its flags."""
    return array.shape, array.flat[:: array.size // SAMPLE_SIZE | 1].tobytes()


def find_write_message(error: Exception) -> str | None:
    """Return the line of a library's error that reports a write to a read-only array, or None."""
    *_, (origin, _) = traceback.walk_tb(error.__traceback__)
    if isinstance(error, AttributeError) and origin.f_globals.get("__name__") == "numba.core.typing.npydecl":
        return "an in-place operator in a numba kernel"  # numba 0.68 crashes while typing it.
    match = None if isinstance(error, OSError) else _WRITE_ERROR_PATTERN.search(str(error))
    return match[0].strip(" >.") if match else None


class ReadOnlyArrays(dict[str, np.ndarray]):
    """Read-only views by name. Assignment raises `TypeError`, and every copy is a plain dict."""

    def __init__(self, arrays: Mapping[str, np.ndarray] | Iterable[tuple[str, np.ndarray]] = ()) -> None:
        super().__init__({name: freeze_array(array) for name, array in dict(arrays).items()})

    def store_array(self, name: str, array: np.ndarray) -> None:
        """Add or replace an entry. Only the owner of the mapping calls this."""
        super().__setitem__(name, freeze_array(array))

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _reject_change(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("the mapping is read-only")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_change
