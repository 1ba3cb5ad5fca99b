"""Selection of the device that runs a kernel, and allocation of the memory that the kernel uses."""

import importlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, override

import numpy as np

from platewise import SettingError, build_unknown_choice_error

from .arrays import Array, get_namespace, is_tensor
from .jobs import Runner

log = logging.getLogger(__name__)

NVIDIA_DRIVER = Path("/dev/nvidiactl")

_selected_target: ContextVar[str | None] = ContextVar("target", default=None)


def load_cpu_runners() -> dict[str, Runner]:
    """Return the runner of each target that this CPU supports, fastest first."""
    runners: dict[str, Runner] = importlib.import_module("._cpu", __package__).targets
    return runners


def load_cuda_module() -> ModuleType:
    """Return the compiled CUDA module, or raise `SettingError` if it was not built."""
    try:
        return importlib.import_module("._cuda", __package__)
    except ModuleNotFoundError:
        raise SettingError(
            "platewise was built without its CUDA kernels, because nvcc was missing or failed. "
            'Add nvcc to PATH, and run "pip install -v ." in the platewise source directory.'
        ) from None


@cache
def gpu_count() -> int:
    """Return the number of GPUs that the kernels can use.

    This function does not need torch. It logs a warning if the machine has an NVIDIA driver that the kernels
    cannot use.

    Returns
    -------
    int
        The number of CUDA devices, or 0 if the CUDA module was not built or the driver is missing or too old.
    """
    try:
        count: int = load_cuda_module().device_count()
    except (SettingError, RuntimeError) as error:
        if NVIDIA_DRIVER.exists():  # pip hides the warning of the build
            log.warning("This machine has a GPU that the SPD kernels cannot use. %s", error)
        return 0
    return count


def targets() -> list[str]:
    """Return the names that `running_on` accepts on this machine.

    Returns
    -------
    list[str]
        The supported instruction sets from fastest to slowest (``"avx512"``, ``"avx2"``, ``"baseline"``),
        then ``"emulated-cuda"``, then ``"cuda"`` if there is a usable GPU. The first entry is the default.
    """
    return [*load_cpu_runners(), *(["cuda"] if gpu_count() else [])]


@contextmanager
def running_on(target: str) -> Iterator[None]:
    """Run the current thread's kernels on `target` within a ``with`` block.

    Parameters
    ----------
    target
        An entry of `targets`. With ``"cuda"``, NumPy arrays are copied to the first GPU and CPU tensors stay
        on the CPU. CUDA tensors are computed on their device with any target.

    Raises
    ------
    SettingError
        If `target` is not available on this machine.
    """
    if target not in targets():
        raise build_unknown_choice_error("target", target, targets())
    token = _selected_target.set(target)
    try:
        yield
    finally:
        _selected_target.reset(token)


class Backend:
    """Runs kernels on the CPU, in the caller's memory. The subclasses run them on a GPU."""

    def __init__(self, template: Array, runner: Runner) -> None:
        self.xp, self.device, self.runner = get_namespace(template), template.device, runner

    def allocate_array(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Return an uninitialized array that a kernel can write to."""
        return self.xp.empty(shape, dtype=dtype, device=self.device)

    def transfer_array(self, array: Array) -> Array:
        """Return `array` in memory that a kernel can read."""
        return array

    def run_job[Job](self, kernel: Callable[[Job], None], job: Job) -> None:
        """Call `kernel`, a method of `runner`. The caller must hold references to the arrays of `job`."""
        kernel(job)


class TorchStreamBackend(Backend):
    """Queues kernels on torch's current stream. torch frees memory in stream order, so no call blocks."""

    def __init__(self, template: Array) -> None:
        stream = get_namespace(template).cuda.current_stream(template.device)
        super().__init__(template, load_cuda_module().Stream(template.device.index, stream.cuda_stream))

    @override
    def transfer_array(self, array: Array) -> Array:
        return self.xp.as_tensor(array, device=self.device)

    @override
    def run_job[Job](self, kernel: Callable[[Job], None], job: Job) -> None:
        with self.xp.cuda.device(self.device):  # restores the current device, which the launch changes
            kernel(job)


class ManagedMemoryBackend(Backend):
    """Runs kernels on the first GPU without torch, on NumPy arrays in unified memory."""

    def __init__(self, template: Array) -> None:
        self.stream = load_cuda_module().Stream(0, 0)
        super().__init__(template, self.stream)

    @override
    def allocate_array(self, shape: tuple[int, ...], dtype: Any) -> Array:
        byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return load_cuda_module().managed_bytes(byte_count).view(dtype).reshape(shape)

    @override
    def transfer_array(self, array: Array) -> Array:
        copy = self.allocate_array(array.shape, array.dtype)
        copy[...] = array
        return copy

    @override
    def run_job[Job](self, kernel: Callable[[Job], None], job: Job) -> None:
        kernel(job)
        self.stream.wait()


def select_backend(array: Array) -> Backend:
    """Return the backend for the type and device of `array`."""
    if is_tensor(array) and array.is_cuda:
        return TorchStreamBackend(array)
    target, runners = _selected_target.get(), load_cpu_runners()
    if target == "cuda" and not is_tensor(array):
        return ManagedMemoryBackend(array)
    return Backend(array, runners.get(target or "") or next(iter(runners.values())))
