from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import tifffile
from scipy import ndimage

import platewise
from platewise import Frame, Layout
from platewise.plates import PlateWriter
from platewise.testing import CHANNELS, Phenotype, simulate_field
from platewise_plugins.quality import Quality


def build_frame(images, camera_max=65535):
    scaled = {name: (image / camera_max).clip(0, 1).astype(np.float32) for name, image in images.items()}
    return Frame(Layout(tuple(sorted(images)), "DNA"), scaled, camera_max)


def simulate_frame(**options):
    return build_frame(simulate_field(size=192, vignette=0.25, **options).images)


def fit_quality(frames):
    return Quality().fit([Quality().survey(frame) for frame in frames], frames[0].layout)


@pytest.fixture(scope="module")
def fit():
    return fit_quality([simulate_frame(seed=seed) for seed in range(1, 6)])


@pytest.mark.parametrize(
    ("artifact", "flag", "column"),
    [
        ("blur", "blurred", "EdgeWidth"),
        ("debris", "debris in", "Debris"),
        ("saturation", "saturated", "Saturated"),
    ],
)
def test_flags_only_the_channel_with_the_artifact(fit, artifact, flag, column):
    clean = simulate_frame()
    degraded = replace(clean, images={**clean.images, "ER": simulate_frame(artefact=artifact).images["ER"]})
    before, after = (Quality().check(frame, fit) for frame in (clean, degraded))
    assert not before.flags
    assert after.flags == [f"{flag} ER"]
    assert after.values[f"{column}_ER"] > 2 * before.values[f"{column}_ER"]
    assert sorted(after.values) == sorted(Quality().columns(clean.layout))
    assert not Quality(channels=("DNA",)).check(degraded, platewise.Fit()).flags


PHENOTYPES = {
    "no cells": Phenotype(survival=0),
    "one cell": Phenotype(survival=0.06),
    "dead": Phenotype(survival=0.5, nucleus_size=0.6, cell_size=0.4, dna=3, agp=3, rna=3),
    "giant": Phenotype(survival=0.2, nucleus_size=2.2, cell_size=2.2),
    "confluent": Phenotype(survival=5),
    "bright": Phenotype(agp=4, er=4),
    "dim": Phenotype(agp=0.2, dna=0.3, mito=0.1),
    "smooth": Phenotype(texture=0, nucleoli=0),
}


@pytest.mark.parametrize("name", PHENOTYPES)
def test_does_not_flag_phenotypes(fit, name):
    assert not Quality().check(simulate_frame(phenotype=PHENOTYPES[name]), fit).flags


def test_flags_the_blurred_one_of_two_sites():
    frames = [simulate_frame(seed=1), simulate_frame(seed=2, artefact="blur")]
    assert [bool(Quality().check(frame, fit_quality(frames)).flags) for frame in frames] == [False, True]


def blur_frame(frame, sigma, channels=None):
    blurred = {name: ndimage.gaussian_filter(frame.images[name], sigma) for name in channels or frame.images}
    return replace(frame, images={**frame.images, **blurred})


def check_plate(frames, **settings):
    step = Quality(**settings)
    plate_fit = step.fit([step.survey(frame) for frame in frames], frames[0].layout)
    return [list(step.check(frame, plate_fit).flags) for frame in frames]


@pytest.mark.parametrize("diameter", [10, 16, 40])
@pytest.mark.parametrize("blurred_count", [0, 3, 4])
def test_flags_blur_in_most_sites_at_any_magnification(diameter, blurred_count):
    artifacts = ["blur"] * blurred_count + [None] * (4 - blurred_count)
    frames = [
        build_frame(
            simulate_field(seed=seed, size=12 * diameter, diameter=diameter, artefact=artifact).images
        )
        for seed, artifact in enumerate(artifacts)
    ]
    assert ["blurred DNA" in flags for flags in check_plate(frames)] == list(map(bool, artifacts))
    assert ("out of focus in DNA" in fit_quality(frames).summary) == bool(blurred_count)


def test_flags_mild_blur_in_most_sites_by_the_sharpest_sites():
    frames = [blur_frame(simulate_frame(seed=seed), 2 if seed < 4 else 0, ["DNA"]) for seed in range(6)]
    assert check_plate(frames) == [["blurred DNA"]] * 4 + [[]] * 2


def test_flags_blur_that_merges_the_nuclei():
    assert "blurred DNA" in check_plate([blur_frame(simulate_frame(), 16)])[0]


def test_flags_one_stain_that_is_blurred_in_every_site_unless_it_is_generated():
    frames = [blur_frame(simulate_frame(seed=seed), 5, ["ER"]) for seed in range(3)]
    assert check_plate(frames) == [["blurred ER"]] * 3
    assert not any(check_plate(frames, max_blur=4))
    assert not any(check_plate([replace(f, layout=replace(f.layout, generated=("ER",))) for f in frames]))


@pytest.mark.parametrize("sigma", [0, 4])
def test_flags_a_blurred_plate_without_a_nuclear_stain(sigma):
    frame = replace(blur_frame(simulate_frame(), sigma), layout=Layout(("RNA",)))
    assert check_plate([frame]) == [["blurred RNA"] if sigma else []]


@pytest.mark.parametrize("name", PHENOTYPES)
@pytest.mark.parametrize("max_blur", [1.05, 1.6])
def test_fit_of_a_sharp_plate_is_the_median_of_its_sample(name, max_blur):
    """Stored results hash these arrays."""
    frame, step = simulate_frame(phenotype=PHENOTYPES[name]), Quality(max_blur=max_blur)
    survey = step.survey(frame)
    expected = {key: survey[key] for key in ("channels", "nucleus_area")}
    np.testing.assert_equal(step.fit([survey], frame.layout).arrays, expected)


def test_flags_saturation_in_every_site():
    frames = [simulate_frame(seed=seed, artefact="saturation") for seed in range(3)]
    assert all("saturated DNA" in flags for flags in check_plate(frames))


def test_saturation_is_measured_before_correction(fit):
    raw = simulate_frame(artefact="saturation")
    corrected = replace(raw, images={n: 0.9 * v for n, v in raw.images.items()}, uncorrected=raw.images)
    assert "saturated DNA" in Quality().check(corrected, fit).flags


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (64, 64)])
def test_does_not_flag_a_constant_site(fit, shape):
    frame = build_frame({name: np.full(shape, 100) for name in CHANNELS})
    for plate_fit in (fit, fit_quality([frame]), Quality().fit([], frame.layout)):
        verdict = Quality().check(frame, plate_fit)
        assert not verdict.flags
        assert np.isnan(verdict.values["EdgeWidth_DNA"])


def test_flags_real_sites_only_after_blurring(shared):
    frames = [
        build_frame({"DNA": tifffile.imread(p)}, 4095) for p in sorted(shared.glob("bbbc039/images/*.tif"))
    ]
    fit = fit_quality(frames[:24])
    assert not any(Quality().check(frame, fit).flags for frame in frames)
    blurred = build_frame({"DNA": ndimage.gaussian_filter(frames[-1].images["DNA"] * 4095, 4)}, 4095)
    assert Quality().check(blurred, fit).flags == ["blurred DNA"]
    assert check_plate([blur_frame(frame, 4) for frame in frames[:6]]) == [["blurred DNA"]] * 6


def test_flags_incorrectly_segmented_cells():
    nuclei, cells = np.zeros((2, 40, 120), np.int32)
    for object_id in range(1, 8):
        cells[2:38, 16 * object_id - 14 : 16 * object_id + 2] = object_id
        nuclei[10:16, 16 * object_id - 10 : 16 * object_id - 4] = object_id
    nuclei[nuclei == 1] = nuclei[nuclei == 3] = nuclei[nuclei == 4] = 0
    nuclei[10:12, 6:8], nuclei[4:34, 20:32], nuclei[25:31, 70:76] = 1, 2, 4
    layout = Layout(("DNA",), "DNA", compartments=("Nuclei", "Cells"))
    flagged = Quality().flag_cells(
        Frame(layout, {}, labels={"Nuclei": nuclei, "Cells": cells}), platewise.Fit()
    )
    actual = {name: ids.tolist() for name, ids in flagged.items()}
    assert actual == {"Fragment": [1], "Clump": [2], "Incomplete": [3], "Displaced": [4]}
    assert [name for name, excludes in Quality().cell_flags(layout).items() if excludes] == ["Displaced"]


def test_run_flags_12_bit_saturation_and_keeps_an_empty_well(tmp_path):
    wells = {"A01": {}, "A02": {"artefact": "saturation"}, "A03": {"cells": 0}, "A04": {"seed": 1}}
    writer = PlateWriter(tmp_path / "plate.zarr", CHANNELS)
    writer.write_plate(wells)
    for well, options in wells.items():
        writer.write_frame(well, 1, 0, [image >> 4 for image in simulate_field(**options).images.values()])
        writer.write_image(well, 1, (128, 128))
        writer.write_well(well, [1])
    platewise.run(writer.path, out=tmp_path / "out", settings={"featurizers": "intensity"}, workers=1)

    sites, profiles = (pl.read_parquet(tmp_path / f"out/plate/{name}.parquet") for name in ("sites", "wells"))
    assert sites["Metadata_QC_Used"].to_list() == [True, False, True, True]
    assert "saturated DNA" in sites["Metadata_QC_Flags"][1]
    assert profiles["Metadata_CellCount"][2] == 0
    assert profiles["Nuclei_Intensity_MeanIntensity_DNA"].is_null().to_list() == [False, True, True, False]
