"""`is_fit_compatible` of the built-in steps whose fit is shared between plates."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

import platewise
from platewise import Fit, Frame, Layout
from platewise.steps import ImageStep
from platewise.testing import Phenotype, simulate_field
from platewise_plugins.autoencoder import AutoencoderEncoder
from platewise_plugins.cellpose import Cellpose
from platewise_plugins.morphogenie.hierarchy import Hierarchy
from platewise_plugins.pretrained import Pretrained
from platewise_plugins.watershed import Bodies, Watershed

LAYOUT = Layout(("AGP", "DNA"), "DNA", ("AGP",), compartments=("Nuclei", "Cells"))


def simulate_frames(*, seed=0, gain=1.0, offset=0.0, diameter=16, **options):
    fields = [
        simulate_field(seed=(seed, site), size=12 * diameter, diameter=diameter, **options)
        for site in range(4)
    ]
    return [
        Frame(
            LAYOUT,
            {name: np.float32(field.images[name] / 2**20 * gain + offset) for name in LAYOUT.channels},
            2**20,
            labels={name: field.labels[name] for name in LAYOUT.compartments},
        )
        for field in fields
    ]


def fit_step(step, frames):
    return step.fit([step.survey(frame) for frame in frames], frames[0].layout)


def is_compatible(step, first_frames, later_frames):
    stored = Fit(fit_step(step, first_frames).arrays)
    return step.is_fit_compatible(stored, fit_step(step, later_frames))


def test_every_built_in_step_verifies_its_shared_fit():
    steps = [step for plugin in platewise.plugins() if plugin.package == "platewise" for step in plugin.steps]
    shared = [step for step in steps if getattr(step, "fit_scope", None) == "output"]
    assert shared
    assert [step.name for step in shared if step.is_fit_compatible is ImageStep.is_fit_compatible] == []


@pytest.mark.parametrize("step", [Watershed(), Bodies(), Pretrained()], ids=lambda step: step.name)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"diameter": 18, "gain": 1.25}, True),
        ({"gain": 0.5}, True),
        ({"diameter": 8}, False),
        ({"diameter": 24}, False),
        ({"gain": 8}, False),
        ({"gain": 1 / 8}, False),
    ],
    ids=str,
)
def test_size_and_brightness_must_be_similar(step, options, expected):
    assert is_compatible(step, simulate_frames(), simulate_frames(seed=1, **options)) is expected


@pytest.mark.parametrize("step", [Hierarchy(), Pretrained(on="sites")], ids=lambda step: step.name)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"diameter": 8}, True),
        ({"phenotype": Phenotype(agp=3)}, False),
        ({"phenotype": Phenotype(agp=0.1)}, False),
        ({"offset": 0.002}, False),
    ],
    ids=["size", "clipped", "compressed", "offset"],
)
def test_levels_must_suit_every_channel(step, options, expected):
    assert is_compatible(step, simulate_frames(), simulate_frames(seed=1, **options)) is expected


def test_few_bright_pixels_do_not_reject_shared_levels():
    frames = simulate_frames(seed=1)
    image = frames[0].images["DNA"].copy()
    image[::8, ::8] *= 10
    frames[0] = replace(frames[0], images={**frames[0].images, "DNA": image})
    assert is_compatible(Hierarchy(), simulate_frames(), frames)


@pytest.mark.parametrize(("white", "expected"), [(0.3, True), (0.6, False), (0.05, False)])
def test_cell_encoder_compares_exposures(white, expected):
    shared, plate_fit = (Fit({"levels": np.array([[0, 0.2], [0, level]])}) for level in (0.2, white))
    assert AutoencoderEncoder.model_construct().is_fit_compatible(shared, plate_fit) is expected


@pytest.mark.parametrize(
    ("first_count", "later_count", "expected"),
    [(110, 140, True), (140, 110, True), (0, 220, False), (220, 0, False), (220, 900, True)],
)
def test_cell_growth_is_shared_unless_the_unstained_fraction_clearly_differs(
    first_count, later_count, expected
):
    shared, plate_fit = (
        Watershed().fit([{"objects": np.full((2, 1000), 16.0), "unstained": np.arange(1000) < count}], LAYOUT)
        for count in (first_count, later_count)
    )
    assert Watershed().is_fit_compatible(Fit(shared.arrays), plate_fit) is expected


def test_segmenter_without_fitted_arrays_is_compatible():
    assert is_compatible(Cellpose(finds="cells"), simulate_frames(), simulate_frames(diameter=8))


def test_real_plate_shares_fits_with_its_subsets_but_not_at_a_quarter_of_the_magnification(shared):
    layout, paths = Layout(("DNA",), "DNA"), sorted(shared.glob("bbbc039/images/*.tif"))[:12]
    frames = [Frame(layout, {"DNA": np.float32(tifffile.imread(path) / 4095)}, 4095) for path in paths]
    assert is_compatible(Watershed(), frames[:6], frames[6:])
    binned = [replace(frame, images={"DNA": frame.images["DNA"][::4, ::4].copy()}) for frame in frames[6:]]
    assert not is_compatible(Watershed(), frames[:6], binned)
