import json
from pathlib import Path

import numpy as np
import pytest

import platewise
from platewise.models import Model, Trained, load_model
from platewise.models.storage import load_cached_model
from platewise.recipes.registry import Plugin, Registry


class Offset(platewise.Settings):
    offset: float = 0


class Mean(Model):
    name = "mean"
    apply_settings = Offset
    factor: float = 1

    def train(self, inputs):
        values = np.loadtxt(inputs.paths[0]) * self.factor
        return Trained(
            arrays={"mean": np.array(values.mean()), "transposed": values.T},
            files={"notes.txt": b"native format"},
            preprocessing={"nuclear": inputs.recipe.channels.nuclear},
            channels=("DNA",),
            pixel_size=0.5,
            validation={"error": float("nan"), "rows": np.int64(2)},
            summary="Learned <a> mean.",
        )

    def apply(self, trained, inputs, out, settings):
        out.write_text(str(trained.arrays["mean"] + settings.offset))
        return out

    def explain(self, trained, inputs, page, settings):
        page.section("The mean", str(trained.arrays["mean"]))


@pytest.fixture(autouse=True)
def mean_model(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Registry, "from_entry_points", lambda: Registry([Plugin("mean", "test", "1", (Mean,))])
    )
    monkeypatch.chdir(tmp_path)
    Path("values.txt").write_text("1 2 3\n4 5 9\n")
    return platewise.train("mean", "values.txt", out="model")


def test_saved_model_round_trips(mean_model):
    trained = mean_model.trained
    assert trained.arrays["transposed"].tolist() == [[1, 4], [2, 5], [3, 9]]
    assert trained.files == {"notes.txt": b"native format"}
    assert (trained.channels, trained.pixel_size) == (("DNA",), 0.5)
    assert trained.validation == {"error": None, "rows": 2}
    assert platewise.apply("model", "values.txt", out="out", settings={"offset": "1"}).read_text() == "5.0"
    assert "Learned &lt;a&gt; mean." in platewise.explain("model", "values.txt", out="pages").read_text()


def test_settings_override_the_recipe():
    Path("recipe.toml").write_text("[mean]\nfactor = 2\n")
    saved = platewise.train("mean", "values.txt", out="a", recipe="recipe.toml")
    assert saved.model.factor == 2
    settings = {"factor": "3", "channels.nuclear": "Blue"}
    saved = platewise.train("mean", "values.txt", out="a", recipe="recipe.toml", settings=settings)
    assert (saved.model.factor, saved.trained.preprocessing) == (3, {"nuclear": "Blue"})
    with pytest.raises(platewise.SettingError, match="Did you mean 'factor'"):
        platewise.train("mean", "values.txt", out="a", settings={"factr": "3"})


def test_digest_depends_on_content_and_not_on_path(mean_model):
    assert platewise.train("mean", "values.txt", out="again").digest == mean_model.digest
    Path("values.txt").write_text("1 2 3\n4 5 8\n")
    assert platewise.train("mean", "values.txt", out="again").digest != mean_model.digest


def test_retraining_preserves_user_files():
    user_file = Path("model/notes.202601011200.txt")  # matches the name pattern of the model's data files
    user_file.write_text("keep")
    platewise.train("mean", "values.txt", out="model", settings={"factor": 2})
    assert load_model("model").trained.arrays["mean"] == 8
    assert len(list(Path("model").glob("*.safetensors"))) == 1
    assert user_file.read_text() == "keep"


def test_interrupted_retraining_preserves_the_old_model(mean_model, monkeypatch):
    replace = Path.replace

    def fail_on_manifest(partial_path, path):
        if path.name == "model.json":
            raise KeyboardInterrupt
        return replace(partial_path, path)

    monkeypatch.setattr(Path, "replace", fail_on_manifest)
    with pytest.raises(KeyboardInterrupt):
        platewise.train("mean", "values.txt", out="model", settings={"factor": 2})
    assert load_model("model").digest == mean_model.digest


@pytest.mark.parametrize("out", [".", "values.txt", "other", "dated"])
def test_rejects_destination_that_is_not_a_model(out):
    Path("other").mkdir()
    Path("dated").mkdir()
    Path("dated/wells.202601011200.csv").touch()
    Path("other/model.json").write_text("{}")
    with pytest.raises(platewise.SettingError, match="is not a model"):
        platewise.train("mean", "values.txt", out=out)


@pytest.mark.parametrize(
    "out", ["./values.txt", "map.csv", "export/Cells.csv", "run/wells.parquet", "run/cells/A01.parquet"]
)
def test_apply_rejects_output_that_overwrites_inputs_or_run_tables(out):
    for name in (out, "run/run.json"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("ImageNumber,ObjectNumber\n")
    with pytest.raises(platewise.SettingError, match=r"also an input|would replace results"):
        platewise.apply("model", ["values.txt", "export"], out=out, platemap="map.csv")
    for _ in range(2):
        platewise.apply("model", ["values.txt", "run"], out="run/scores.csv")


def test_model_is_cached_until_replaced():
    assert load_cached_model(Path("model")) is load_cached_model(Path("model").resolve(), kind="mean")
    retrained = platewise.train("mean", "values.txt", out="model", settings={"factor": 2})
    assert load_cached_model(Path("model")).digest == retrained.digest


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format_version": 2, "kind": None}, "newer.*Upgrade"),
        ({"kind_version": 0}, "older.*Train it again"),
        ({"kind": "other"}, "plugin that is not installed"),
        ({"format": "keras"}, "not a platewise model"),
        ({"settings": {"factor": "x"}}, "corrupt.*factor"),
        ({"sha256": {"../values.txt": "0" * 64}}, "corrupt.*sha256"),
        ({"sha256": {"arrays.safetensors": "0" * 64}}, "corrupt.*missing"),
    ],
)
def test_rejects_modified_manifest(overrides, message):
    manifest = Path("model/model.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | overrides))
    with pytest.raises(platewise.InputError, match=message):
        load_model("model")


@pytest.mark.parametrize("pattern", ["*.safetensors", "*.json"])
def test_rejects_truncated_file(pattern):
    (path,) = Path("model").glob(pattern)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(platewise.InputError, match=f"corrupt: {path.name}"):
        load_model("model")


def test_rejects_plain_file_and_wrong_kind():
    with pytest.raises(platewise.InputError, match="pickles"):
        load_model("values.txt")
    with pytest.raises(platewise.InputError, match="is a mean model"):
        load_model("model", kind="stage-score")
