"""Build the covariance and SPD kernels. All other configuration is in pyproject.toml."""

import runpy
import subprocess
from pathlib import Path
from typing import override

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

compilers = runpy.run_path("csrc/compilers.py")
NVCC = compilers["find_nvcc"]()
SOURCES = sorted(str(path) for path in Path("csrc").iterdir() if path.is_file())
CPU = Extension("platewise_plugins.spd._cpu", SOURCES)
CUDA = Extension("platewise_plugins.spd._cuda", SOURCES, optional=True)


class BuildKernels(build_ext):
    """Builds each extension with csrc/compilers.py. A failure of nvcc is only a warning."""

    @override
    def build_extension(self, extension: Extension) -> None:
        module_path = Path(self.get_ext_fullpath(extension.name))
        module_path.parent.mkdir(parents=True, exist_ok=True)
        module_path.unlink(missing_ok=True)
        if extension.name == CPU.name:
            compilers["build_cpu_module"](module_path)
            return
        try:
            compilers["build_cuda_module"](module_path, NVCC)
        except subprocess.CalledProcessError:
            self.warn(f"{NVCC} failed (see above), so the SPD kernels will run on the CPU only.")


setup(ext_modules=[CPU, CUDA] if NVCC else [CPU], cmdclass={"build_ext": BuildKernels})
