import importlib
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
compilers = runpy.run_path(str(ROOT / "csrc/compilers.py"))

SANITIZER_SCRIPT = """
import importlib.util, sys, pytest
spec = importlib.util.spec_from_file_location("platewise_plugins.spd._cpu", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])

import numpy as np
from platewise_plugins import spd
for target in spd.targets():  # this kernel is otherwise called only through torch
    for function in ("identity", "log", "exp", "sqrt", "inverse_sqrt"):
        for matrices in (np.ones((19, 1, 1), "f4"), np.eye(32), np.full((3, 5, 5), np.nan)):
            with spd.running_on(target):
                spd.kernels.run_matrix_kernel("function_gradient", matrices, matrices, function=function)
sys.exit(pytest.main(sys.argv[2:]))
"""


def read_command_output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_cuda_module_targets_sm_80_and_sm_90_and_links_no_driver():
    if compilers["find_nvcc"]() is None:
        pytest.skip("nvcc is not on the path or under CUDA_HOME")
    # setup.py removes the old module first, and only warns if nvcc fails.
    module = Path(importlib.import_module("platewise_plugins.spd._cuda").__file__)
    for architecture in (b"sm_80", b"sm_90"):
        assert b"-arch " + architecture in module.read_bytes()
    assert "libcuda" not in read_command_output("ldd", module)


def test_nvcc_failure_is_reported_and_leaves_a_cpu_build(tmp_path):
    for name in ("setup.py", "csrc"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").symlink_to(shutil.which("false"))
    compiler = tmp_path / "bin/c++"
    compiler.write_text('#!/bin/sh\nfor last; do :; done\ntouch "$last"\n')
    compiler.chmod(0o755)
    environment = os.environ | {"CUDA_HOME": str(tmp_path), "CXX": str(compiler)}
    command = [sys.executable, "setup.py", "build_ext"]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert "CPU only" in result.stderr
    assert [path.name.split(".")[0] for path in tmp_path.glob("build/**/*.so")] == ["_cpu"]


@pytest.mark.slow
def test_kernels_pass_the_address_and_undefined_behavior_sanitizers(tmp_path):
    libraries = [
        read_command_output("c++", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")
    ]
    if not all(Path(library).is_file() for library in libraries):
        pytest.skip("the compiler has no libasan.so")
    flags = ["-O0", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    compilers["build_cpu_module"](tmp_path / "_cpu.so", flags=flags)
    tests = [Path(__file__).with_name(f"test_{name}.py") for name in ("matrices", "geometry", "covariances")]
    options = [
        "-qs",
        "-p",
        "no:cacheprovider",
        "-k",
        "not (pyriemann or release_the_gil or singular_matrices and 32-)",
    ]
    # Leak detection is off, because Python does not free all memory at exit. The kernels allocate nothing.
    environment = os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "-c", SANITIZER_SCRIPT, tmp_path / "_cpu.so", *options, *tests]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
