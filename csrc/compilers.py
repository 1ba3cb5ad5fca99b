"""The compiler commands for the modules ``_cpu`` and ``_cuda``, used by setup.py and the tests."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11

SOURCE_DIRECTORY = Path(__file__).resolve().parent
INCLUDES = [f"-I{directory}" for directory in (pybind11.get_include(), sysconfig.get_path("include"))]
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden"]
INSTRUCTION_SETS = {"baseline": ["-DVECTOR_BYTES=16"]}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-DVECTOR_BYTES=32", "-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-DVECTOR_BYTES=64", "-mavx512f", "-mavx512dq", "-mfma"]
# The last entry embeds PTX, which the driver compiles for later GPUs.
ARCHITECTURES = ["arch=compute_80,code=sm_80", "arch=compute_90,code=[sm_90,compute_90]"]


def find_nvcc() -> str | None:
    """Return the path of nvcc under ``CUDA_HOME``, or else on ``PATH``, or None if there is none."""
    cuda_home = os.environ.get("CUDA_HOME")
    return (cuda_home and shutil.which("nvcc", path=Path(cuda_home, "bin"))) or shutil.which("nvcc")


def build_cpu_module(module_path: Path, *, flags: Sequence[str] = ()) -> None:
    """Build ``_cpu`` with GCC or Clang. Fast-math is off, because NaN flags invalid results."""
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    units = {
        "bindings": [SOURCE_DIRECTORY / "cpu.cpp", "-O1", *INCLUDES],
        "threads": [SOURCE_DIRECTORY / "cpu_threads.cpp"],
    }
    for name, options in INSTRUCTION_SETS.items():
        units[name] = [SOURCE_DIRECTORY / "cpu_simd.cpp", f"-DTARGET={name}", *options]
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = {Path(directory, f"{name}.o"): unit for name, unit in units.items()}
        compile_command = [*compiler, "-std=c++17", "-O3", "-Wall", "-fno-math-errno", *HOST_FLAGS, "-c"]
        list(
            pool.map(
                _run_command,
                ([*compile_command, *unit, *flags, "-o", path] for path, unit in objects.items()),
            )
        )
        link_flags = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        _run_command([*compiler, *flags, "-shared", *link_flags, *objects, "-o", module_path])


def build_cuda_module(module_path: Path, nvcc: str) -> None:
    """Build ``_cuda`` with the compiler at `nvcc`."""
    targets = [f"-gencode={architecture}" for architecture in ARCHITECTURES]
    host_flags = f"-Xcompiler={','.join(HOST_FLAGS)}"
    options = [
        "-std=c++17",
        "-O1",
        "--threads=2",
        "-shared",
        "-cudart=static",
        host_flags,
        *targets,
        *INCLUDES,
    ]
    _run_command([nvcc, *options, SOURCE_DIRECTORY / "cuda.cu", "-o", module_path])


def _run_command(command: Sequence[object]) -> None:
    subprocess.run([str(part) for part in command], check=True)
