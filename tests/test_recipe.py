import pytest

import platewise
from platewise import SettingError, load_recipe
from platewise.settings import parse_assignments


def test_overrides_take_precedence_over_file(tmp_path):
    path = tmp_path / "recipe.toml"
    text = (
        'featurizers = ["texture"]\r\nbit_depth = 12\r\n[texture]\r\nscales = [2]\r\nchannels = ["DNA"]\r\n'
    )
    path.write_text(text, encoding="utf-8-sig")
    recipe = load_recipe(path, parse_assignments(["texture.scales=3, 5", "channels.rename.ch 1.5=DNA"]))
    (texture,) = recipe.steps("featurizer")
    assert (texture.scales, texture.channels, recipe.choices.bit_depth) == ((3, 5), ("DNA",), 12)
    assert recipe.channels.rename == {"ch 1.5": "DNA"}


@pytest.mark.parametrize("text", ["3", "[3]", "3,"])
def test_parses_single_item_list(text):
    assert load_recipe(None, parse_assignments([f"texture.scales={text}"])).step(
        "featurizer", "texture"
    ).scales == (3,)


def test_preserves_strings_and_parses_empty_list():
    recipe = load_recipe(
        None, parse_assignments(["acquisition=007", "correctors=", "channels.rename=a:DNA,b:ER"])
    )
    assert (recipe.choices.acquisition, recipe.choices.correctors) == ("007", ())
    assert recipe.channels.rename == {"a": "DNA", "b": "ER"}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("featurizers=textur", "Unknown featurizer 'textur'. Did you mean 'texture'.*granularity"),
        ("texture.scale=3", "Unknown texture setting 'scale'. Did you mean 'scales'"),
        ("textures.scales=3", "Did you mean 'texture'"),
        ("diameter=30", r"Write .*watershed\.diameter"),
        ("bitdepth=12", "Did you mean 'bit_depth'"),
        ("bit_depth=99", "bit_depth = '99' is not valid"),
        ("texture.scales=wide", "texture.scales = 'wide' is not valid"),
        ("projection=median", "'max', 'mean' or 'focus'"),
        ("channels.nucleus=DNA", "Did you mean 'nuclear'"),
        ("cluster.worker=2", "Did you mean 'workers'"),
        ("texture=3", r"texture\.KEY=VALUE"),
        ("texture", "not KEY=VALUE"),
        ("texture.scales=[3", "not valid TOML"),
    ],
)
def test_rejects_invalid_setting_with_choices(tmp_path, assignment, message):
    with pytest.raises(SettingError, match=message):
        platewise.run(
            tmp_path / "absent.zarr", out=tmp_path / "out", settings=parse_assignments([assignment])
        )
    assert not (tmp_path / "out").exists()


def test_error_names_unreadable_recipe(tmp_path):
    with pytest.raises(SettingError, match=r"absent\.toml"):
        load_recipe(tmp_path / "absent.toml")
    (tmp_path / "bad.toml").write_text("segmenter = watershed")
    with pytest.raises(SettingError, match=r"bad\.toml.*line 1"):
        load_recipe(tmp_path / "bad.toml")


def test_defaults_expands_to_default_steps():
    defaults = load_recipe().choices.featurizers
    recipe = load_recipe(settings={"featurizers": "covariance,defaults,shape"})
    assert [step.name for step in recipe.steps("featurizer")] == ["covariance", *defaults]
