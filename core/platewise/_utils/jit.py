"""The decorator that compiles all numba kernels."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol, overload

import filelock
import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted

from . import watchdog

log = logging.getLogger(__name__)


class _Decorator(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function, /) -> Function: ...


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> _Decorator: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function with numba, with the options that suit a worker process.

    Use it as ``@kernel`` or ``@kernel(**options)``. The compiled function is serial, releases the GIL, and is
    cached on disk. If several workers need it at once, one compiles it and the others load it from the cache.
    Division by zero gives infinity or NaN, as in numpy.

    Parameters
    ----------
    function
        The function to compile on its first call.
    **options
        Additional keyword arguments for ``numba.njit``.

    Returns
    -------
    callable
        The numba dispatcher, or a decorator if `function` is omitted.

    Notes
    -----
    numba invalidates a cache entry only when the function's own file changes. After editing a kernel that is
    called from another file, delete the caller's ``__pycache__`` directory.
    """
    if function is None:
        return partial(kernel, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the package directory nor HOME is writable, as in some containers.
        dispatcher = numba.njit(**options)(function)
    if is_jitted(dispatcher):  # False with NUMBA_DISABLE_JIT
        dispatcher.compile = partial(_compile_with_file_lock, dispatcher, dispatcher.compile)
    return dispatcher


def _compile_with_file_lock(
    dispatcher: Any, compile_or_load: Callable[[object], object], signature: object
) -> object:
    """Compile a kernel in one process, while other processes wait for its cache entry."""
    cache_directory, function = dispatcher.stats.cache_path, dispatcher.py_func
    lock_name = f"{function.__module__}.{function.__name__}.lock"
    listener = _CompileListener(is_cached=cache_directory is not None)
    # A nested compilation already holds numba's lock, so the reverse lock order could deadlock two threads.
    with watchdog.suspend_timeout(), global_compiler_lock, event.install_listener("numba:compile", listener):
        if not dispatcher.signatures:
            dispatcher.targetctx.refresh()  # The first call is slow, so it runs outside the file lock.
        lock_path = Path(cache_directory, lock_name) if cache_directory else None
        with filelock.FileLock(lock_path, is_singleton=True) if lock_path else nullcontext():
            return compile_or_load(signature)


class _CompileListener(event.Listener):  # type: ignore[misc]  # mypy skips numba, so the base class is Any.
    """Logs a notice on a cache miss."""

    def __init__(self, *, is_cached: bool) -> None:
        self._is_cached = is_cached

    def on_start(self, _: event.Event) -> None:
        _log_compilation_once(self._is_cached)

    def on_end(self, _: event.Event) -> None:
        pass


@cache
def _log_compilation_once(is_cached: bool) -> None:
    hint = (
        "Later runs skip this" if is_cached else "Set NUMBA_CACHE_DIR to a writable directory to cache them"
    )
    log.warning("Compiling kernels for this machine, which takes up to a minute. %s.", hint)
