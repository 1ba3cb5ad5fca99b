import os
import subprocess
import sys
import textwrap
from pathlib import Path

import hypothesis
import pytest

# Tests run in parallel, where torch and BLAS thread pools would oversubscribe the cores and busy-wait.
for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")

hypothesis.settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")

CPJUMP1_CHANNELS = ("Mito", "AGP", "RNA", "ER", "DNA", "Brightfield")


@pytest.fixture(scope="session")
def shared():
    """The directory of external test data. The test is skipped if it is missing."""
    data = Path(os.environ.get("PLATEWISE_SHARED", Path(__file__).parents[2] / "shared")) / "data"
    if not data.is_dir():
        pytest.skip(f"external data is not at {data}; set PLATEWISE_SHARED")
    return data


@pytest.fixture(scope="session")
def cpjump1_field(shared):
    """A function that loads a well's six images and CellProfiler's three label images."""
    import tifffile

    def load_field(well):
        stem = f"r{ord(well[0]) - 64:02}c{well[1:]}f05p01"
        images = {
            name: tifffile.imread(shared / f"cpjump1/images/{stem}-ch{number}sk1fk1fl1.tiff")
            for number, name in enumerate(CPJUMP1_CHANNELS, 1)
        }
        labels = {
            name: tifffile.imread(shared / f"cpjump1/cellprofiler/{well}/{name.lower()}.tif")
            for name in ("Nuclei", "Cells", "Cytoplasm")
        }
        return images, labels

    return load_field


@pytest.fixture(scope="session")
def cli():
    """A function that runs the command line in a subprocess and checks its exit code."""

    def run_command(*arguments, expected_code=0, **options):
        command = [sys.executable, "-m", "platewise", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert result.returncode == expected_code, result.stdout + result.stderr
        return result

    return run_command


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """A function that installs source code as a third-party plugin, for this process and its children."""

    def install_source(name, source, version="1.0", folder=None):
        site_packages = folder or tmp_path / "site-packages"
        info = site_packages / f"{name}-{version}.dist-info"
        info.mkdir(parents=True)
        (site_packages / f"{name}.py").write_text(textwrap.dedent(source))
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[platewise]\n{name} = {name}\n")
        if folder is None:
            monkeypatch.syspath_prepend(site_packages)
            monkeypatch.setenv("PYTHONPATH", str(site_packages), prepend=os.pathsep)
            sys.modules.pop(name, None)

    return install_source
