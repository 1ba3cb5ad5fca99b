import pytest
from hypothesis import given
from hypothesis import strategies as st

from platewise import SettingError
from platewise.frames.channels import ChannelSettings, assign_channel_colors

CELL_PAINTING = ["Mito", "AGP", "RNA", "ER", "DNA", "Brightfield"]


@given(st.permutations(CELL_PAINTING))
def test_detects_cell_painting_roles_in_any_order(names):
    layout = ChannelSettings().build_layout(names)
    assert (layout.nuclear, layout.body, layout.transmitted) == ("DNA", ("AGP", "RNA"), ("Brightfield",))
    assert layout.stains == ("AGP", "DNA", "ER", "Mito", "RNA")


@pytest.mark.parametrize(
    "name", ["dapi", "HOECHST 33342", "Hoechst33342", "OrigDNA", "0_DAPI", "H2B-GFP", "Nuclei"]
)
def test_detects_nuclear_channel_names(name):
    layout = ChannelSettings().build_layout(["Alexa 488", name, "Cy5"])
    assert (layout.nuclear, layout.body) == (name, ("Alexa 488", "Cy5"))


@pytest.mark.parametrize(
    "name", ["BF", "Bright Field", "OrigBrightfield", "TL-20", "Digital Phase Contrast", "HighZBF"]
)
def test_detects_transmitted_channel_names(name):
    assert ChannelSettings().build_layout(["DNA", name]).stains == ("DNA",)


@pytest.mark.parametrize("name", ["BFP", "Transferrin", "Nucleoli", "Indicator", "TLR4", "mtDNA"])
def test_partial_word_match_assigns_no_role(name):
    layout = ChannelSettings().build_layout([name])
    assert (layout.nuclear, layout.transmitted) == (None, ())


def test_missing_nuclear_channel_error_names_setting():
    with pytest.raises(SettingError, match=r"ch1, ch2.*--set channels\.nuclear=NAME"):
        ChannelSettings().build_layout(["ch1", "ch2"]).require_nuclear()


def test_assigns_roles_after_rename_and_ignore():
    settings = ChannelSettings(rename={"ch1": "Blue"}, ignore=("ch3",), nuclear="Blue")
    names = settings.map_names(["ch1", "ch2", "ch3"])
    assert names == {"ch1": "Blue", "ch2": "ch2"}
    assert settings.build_layout(list(names.values())).body == ("ch2",)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nuclear": "dna"}, "Did you mean 'DNA'"),
        ({"rename": {"Mitos": "M"}}, "Did you mean 'Mito'"),
        ({"rename": {"Mito": "ER"}}, "2 channels named 'ER'"),
        ({"ignore": ["Golgi"]}, "choices are: AGP"),
    ],
)
def test_rejects_invalid_channel_settings(settings, message):
    channels = ChannelSettings.parse(settings)
    with pytest.raises(SettingError, match=message):
        channels.build_layout(list(channels.map_names(CELL_PAINTING).values()))


def test_assigns_colors_by_role():
    colors = assign_channel_colors(["Mito", "Brightfield", "DNA", "ER"])
    assert colors == {"Mito": "green", "Brightfield": "grey", "DNA": "blue", "ER": "red"}
    assert assign_channel_colors(["DNA"]) == {"DNA": "grey"}
