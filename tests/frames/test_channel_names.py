import pytest

import platewise
from platewise import SettingError
from platewise.frames.channels import ChannelSettings, add_channels
from platewise.testing import simulate_field

DYES = [
    "DAPI", "dapi", "0_DAPI", "Hoechst", "HOECHST 33342", "Hoechst33258", "OrigHoechst", "H33342", "DRAQ5",
    "DNA", "OrigDNA", "CorrDNA", "DNA (Hoechst)", "SiR-DNA", "SPY650-DNA", "w1_DNA", "DNA 405 nm",
]  # fmt: skip
WEAKER_NUCLEAR_NAMES = [
    "Nuclei", "nucleus", "Nuclear", "Nuclear stain", "Nuc", "OrigNuc", "NucBlue", "NucRed Live 647",
    "NucLight", "NucSpot 650", "HCS NuclearMask Blue", "ch1_nuclei", "H2B", "H2B-GFP", "H2B-mCherry",
    "mCherry-H2B", "Histone H2B miRFP670", "dsDNA", "VirtualDNA", "Nuclei_TopHat",
]  # fmt: skip
MARKERS = [
    "DNA damage", "DNA-PKcs", "DNA repair", "DNA synthesis (EdU)", "DNA FISH", "DNA pol gamma", "mtDNA",
    "mt-DNA", "MitoDNA", "ssDNA", "cytosolic DNA", "Nuclear speckles", "Nuclear pore", "Nuclear lamin",
    "nuclear YAP", "NFkB nuclear", "p65_nuc", "NucView 488", "Nucleolin", "Nucleoli", "MicroNuclei",
    "Dead nuclei", "phospho-H2B", "gH2AX", "phospho", "Phospho-S6", "pH3", "PH3", "pHrodo", "Ph",
    "trans-Golgi", "TransGolgi", "trans Golgi network", "trans-membrane", "TransferrinR", "EdU S-phase",
    "S phase", "G2/M-phase", "Metaphase", "phase separation", "TL1A", "TLR4", "HbF", "BFP", "cytochrome c",
    "Cyto C", "Cyto-ID", "Cytokeratin", "RNA Pol II", "RNA-FISH", "mRNA", "siRNA", "gamma-tubulin", "Actinin",
    "SYTOX", "Golgi",
]  # fmt: skip
BODY_STAINS = [
    "Ph_golgi", "OrigPh_golgi", "PhGolgi", "Phalloidin", "Phalloidin 568", "Phall", "F-actin", "Actin_Golgi",
    "AGP", "RNA", "OrigRNA", "OrigSyto", "SYTO 14", "WGA", "CellMask Deep Red", "Cell Tracker", "Calcein AM",
    "alpha-tubulin", "Cyto", "Cyto_C02", "Cytoplasm",
]  # fmt: skip
TRANSMITTED = [
    "Brightfield", "Bright Field", "BF", "HighZBF", "LBF", "HBF", "Phase", "Phase contrast", "phasecontrast",
    "Digital Phase Contrast", "PhC", "TL-DIC", "TL-20", "TL Phase", "Trans", "TRANS 10x", "Transmitted Light",
    "Transmission", "DIC", "DPC", "T-PMT", "Darkfield", "Phase_cycle1",
]  # fmt: skip


def detect_roles(*names, **settings):
    layout = ChannelSettings(**settings).build_layout(names)
    return layout.require_nuclear(), layout.body, layout.transmitted


@pytest.mark.parametrize("name", DYES + WEAKER_NUCLEAR_NAMES)
def test_only_nuclear_name_takes_the_role(name):
    assert detect_roles(name, "Actin", "ER") == (name, ("Actin",), ())


@pytest.mark.parametrize("name", WEAKER_NUCLEAR_NAMES + MARKERS)
def test_dye_takes_precedence(name):
    for dye in DYES:
        assert detect_roles(dye, name, "WGA") == (dye, ("WGA",), ())


@pytest.mark.parametrize("name", MARKERS)
def test_marker_has_no_role(name):
    layout = ChannelSettings().build_layout([name, "WGA"])
    assert (layout.nuclear, layout.body, layout.transmitted) == (None, ("WGA",), ())


@pytest.mark.parametrize("name", BODY_STAINS)
def test_detects_body_stain(name):
    assert detect_roles("DNA", name, "ER") == ("DNA", (name,), ())


@pytest.mark.parametrize("name", TRANSMITTED)
def test_detects_transmitted_light(name):
    assert detect_roles("DNA", name, "ER") == ("DNA", ("ER",), (name,))


@pytest.mark.parametrize("names", [("DAPI", "DRAQ5"), ("DNA", "Hoechst"), ("H2B-GFP", "H2B-RFP")])
def test_equally_likely_nuclear_names_require_the_setting(names):
    with pytest.raises(SettingError, match=rf"{', '.join(names)}.*--set channels\.nuclear=NAME"):
        detect_roles(*names)
    assert detect_roles(*names, nuclear=names[1]) == (names[1], names[:1], ())
    assert detect_roles(*names, body=names[:1]) == (names[1], names[:1], ())


def test_ambiguity_affects_only_steps_that_require_the_role():
    field = simulate_field(seed=1).images
    images = {"DAPI": field["DNA"], "DRAQ5": field["DNA"], "AGP": field["AGP"]}
    assert platewise.segment(images, segmenter="bodies")["Cells"].any()
    assert ChannelSettings().build_layout(list(images)).nuclear == "DAPI"  # as in stored identities
    with pytest.raises(SettingError, match=r"channels\.nuclear"):
        platewise.segment(images)


def test_added_channel_neither_causes_nor_resolves_ambiguity():
    assert add_channels(ChannelSettings().build_layout(["Hoechst"]), ["DNA"]).require_nuclear() == "Hoechst"
    with pytest.raises(SettingError, match="DAPI, DRAQ5"):
        add_channels(ChannelSettings().build_layout(["DAPI", "DRAQ5"]), ["ER"]).require_nuclear()
