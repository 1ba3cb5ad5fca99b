import os
import subprocess
import sys
import tomllib

import pytest

import platewise
from platewise import SettingError
from platewise.recipes.registry import HOOKS


@pytest.mark.slow
def test_generated_plugins_pass_their_tests(tmp_path, cli):
    """Write the entry points directly. tests/installation.py covers installation with pip."""
    assert "pytest" in cli("plugins", "new", "my-featurizer", cwd=tmp_path).stdout
    for kind in HOOKS.keys() - {"featurizer"}:
        platewise.new_plugin(tmp_path / f"my-{kind}", kind=kind)
    for directory in tmp_path.iterdir():
        project = tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        ((name, module),) = project["entry-points"]["platewise"].items()
        info = directory / "src" / f"{module}-0.1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 0.1.0\n")
        (info / "entry_points.txt").write_text(f"[platewise]\n{name} = {module}\n")
    path = os.pathsep.join([*map(str, tmp_path.glob("*/src")), os.environ.get("PYTHONPATH", "")])
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--show-capture=no"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path, "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert f"{2 * len(HOOKS)} passed" in process.stdout, process.stdout + process.stderr
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["json", "numpy", "texture", "class", "time", "2fast", "a b", 'x"y', "é"])
def test_rejects_conflicting_or_invalid_name(tmp_path, name):
    with pytest.raises(SettingError, match=r"already names|not a valid package name"):
        platewise.new_plugin(tmp_path / name)
    assert not any(tmp_path.iterdir())


def test_rejects_existing_directory_and_unknown_kind(tmp_path):
    source = platewise.new_plugin(tmp_path / "spots")
    source.write_text("edited")
    with pytest.raises(SettingError, match="exists already"):
        platewise.new_plugin(tmp_path / "spots")
    assert source.read_text() == "edited"
    with pytest.raises(SettingError, match="Did you mean 'segmenter'"):
        platewise.new_plugin(tmp_path / "other", kind="segmentor")
