"""Install the project outside its checkout and verify that it works.

python tests/installation.py wheel sdist git [--no-nvcc] [--locked]

For each distribution kind, create an environment, run the demo, and install a new plugin.
The kind `git` installs the last commit.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).resolve().parents[1]
VERIFICATION_SCRIPT = """
import importlib.util, sys
import numpy as np, platewise, platewise_plugins.spd as spd

assert platewise.__file__.startswith(sys.prefix), platewise.__file__
assert not importlib.util.find_spec("torch"), "the base install has torch"
has_cuda = bool(importlib.util.find_spec("platewise_plugins.spd._cuda"))
assert has_cuda == {cuda}, "the CUDA extension must be built if and only if nvcc is available"
assert not [plugin.error for plugin in platewise.plugins() if plugin.error]
assert np.allclose(spd.logm(np.e * np.eye(3)), np.eye(3))

from platewise.testing import simulate_field
images, labels = simulate_field()
settings = {{"featurizers": "spots,morphometry", "encoders": "shape-latent"}}
names = platewise.measure(images, labels, settings=settings, pixel_size=1).columns
assert "Cells_Spots_BrightShare_DNA" in names and any("Latent_0" in name for name in names), names
"""


def verify_installation(kind, directory, options):
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    }
    if options.no_nvcc:
        paths = [path for path in os.get_exec_path() if not shutil.which("nvcc", path=path)]
        environment |= {"PATH": os.pathsep.join(paths), "CUDA_HOME": ""}

    def run_command(*command):
        subprocess.run(list(map(str, command)), cwd=directory, env=environment, check=True)

    uv, python, program = find_uv_bin(), directory / "venv/bin/python", directory / "venv/bin/platewise"
    run_command(uv, "venv", "--quiet", "--python", options.python, "venv")
    source = f"platewise @ git+{ROOT.as_uri()}"
    if kind != "git":  # the wheel is built from the sdist, which verifies that the sdist is complete
        build_options = ["--sdist"] if kind == "sdist" else []
        run_command(uv, "build", "--quiet", "--python", python, *build_options, "--out-dir", "dist", ROOT)
        (source,) = directory.glob("dist/*.whl" if kind == "wheel" else "dist/*.tar.gz")
    constraint_options = ["--constraint", directory / "constraints.txt"] if options.locked else []
    if options.locked:
        export_options = ["--quiet", "--frozen", "--no-hashes", "--no-emit-project"]
        run_command(
            uv, "export", "--project", ROOT, *export_options, "--output-file", directory / "constraints.txt"
        )
    run_command(
        uv,
        "pip",
        "install",
        "--quiet",
        "--python",
        python,
        "--reinstall-package",
        "platewise",
        *constraint_options,
        source,
    )
    run_command(program, "demo")
    assert (directory / "platewise-demo/screen/report.html").stat().st_size > 100_000
    run_command(program, "plugins", "new", "spots")
    run_command(uv, "pip", "install", "--quiet", "--python", python, "./spots")
    run_command(
        python, "-c", VERIFICATION_SCRIPT.format(cuda=bool(shutil.which("nvcc", path=environment["PATH"])))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="+", choices=("wheel", "sdist", "git"))
    parser.add_argument("--python", default=sys.executable, help="a version or an interpreter")
    parser.add_argument("--no-nvcc", action="store_true", help="hide the CUDA compiler")
    parser.add_argument("--locked", action="store_true", help="use the versions of uv.lock, not the latest")
    options = parser.parse_args()
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as directory:
            verify_installation(kind, Path(directory).resolve(), options)
        print(f"The {kind} install works.")


if __name__ == "__main__":
    main()
