"""An intensity scale or a fit is verified against each plate before it is reused."""

import shutil

import numpy as np
import pytest

import platewise
from platewise import PlateResults
from platewise.plates import PlateWriter

pytestmark = pytest.mark.usefixtures("in_process")

VERIFIED_FIT = """
    def is_fit_compatible(self, shared, plate_fit):
        return 0.8 < shared.arrays["top"] / plate_fit.arrays["top"] < 1.25

    def compartments("""


def test_plate_gets_its_own_fit_if_the_shared_one_is_incompatible(workspace, install_plugin):
    shutil.rmtree(workspace.directory / "site-packages")
    install_plugin(
        "test_steps", workspace.plugin.replace("\n    def compartments(", VERIFIED_FIT), version="2"
    )
    levels = {"first": 40000, "dim": 10000, "similar": 38000, "also_dim": 9500}
    plates = [workspace.write_plate(name, max_value=level) for name, level in levels.items()]
    records = workspace.run_plates(*plates).plates
    assert records["similar"]["basis"] == records["first"]["basis"] != records["dim"]["basis"]
    assert records["also_dim"]["basis"] == records["dim"]["basis"]
    assert "The fit of first does not apply" in records["dim"]["fits"]["segmenter.bright"]
    counts = [PlateResults(workspace.out / name).wells()["Metadata_CellCount"].to_list() for name in levels]
    assert counts == [counts[0]] * 4 and min(counts[0]) > 0
    workspace.pop_measured_frames()
    workspace.run_plates(*reversed(plates))
    assert not workspace.pop_measured_frames()


@pytest.mark.parametrize("is_passed_again", [False, True])
def test_dim_first_plate_does_not_fix_the_scale(workspace, is_passed_again):
    dim, bright = (
        workspace.write_plate("dim", max_value=3000),
        workspace.write_plate("bright", max_value=5000),
    )
    workspace.run_plates(dim)
    assert workspace.run_plates(*[dim] * is_passed_again, bright).complete
    assert [plate.record["scale"]["divisor"] for plate in platewise.find_results(workspace.out)] == [
        65535
    ] * 2
    workspace.run_plates(bright, dim, out=workspace.directory / "fresh")
    workspace.assert_same_results(workspace.out, workspace.directory / "fresh")


def test_archived_plate_with_an_outdated_scale_is_kept_and_reported(workspace):
    dim = workspace.write_plate("dim", max_value=3000)
    workspace.run_plates(dim)
    shutil.rmtree(dim.path)
    summary = workspace.run_plates(workspace.write_plate("bright"))
    assert summary.plates["bright"]["state"] == "complete"
    assert (
        "dim has the intensity scale 4095, but later plates need 65535"
        in summary.failed_plates[str(dim.path)]
    )
    assert PlateResults(workspace.out / "dim").wells()["Cells_Mean_DNA"].min() > 0.5


def test_bright_pixel_cannot_rescale_retained_wells(workspace):
    plate = workspace.write_plate(max_value=3000)
    workspace.run_plates(plate)
    workspace.write_site(plate, "A02", 1, max_value=5000)
    (failure,) = workspace.run_plates(plate, wells=["A02"]).plates["plate"]["failures"]
    assert "outside the intensity scale 4095" in failure["cause"]
    assert workspace.run_plates(plate).plates["plate"]["scale"]["divisor"] == 65535


def test_half_written_first_plate_does_not_fix_the_fit(workspace):
    first, second = workspace.write_plate("first", sites=1, max_value=10000), workspace.write_plate("second")
    first.reopen_well("A02")
    workspace.run_plates(first)
    alone = workspace.run_plates(second, out=workspace.directory / "alone")
    assert workspace.run_plates(second).plates["second"]["basis"] == alone.plates["second"]["basis"]


def write_wide_plate(workspace, name, dtype, factor, outlier=None):
    writer = PlateWriter(workspace.directory / f"{name}.zarr", ["DNA", "ER"], dtype=dtype)
    wells = ["A01", "A02", "A03", "A04"]
    writer.write_plate(wells)
    for well in wells:
        dna, er = (
            (image * float(factor)).astype(dtype) for image in workspace.simulate_images(well, 1).values()
        )
        if well == "A02" and outlier:
            er[5, 5] = outlier
        writer.write_frame(well, 1, 0, [dna, er])
        writer.write_image(well, 1, dna.shape)
        writer.write_well(well, [1])
    return writer


@pytest.mark.parametrize(
    ("dtype", "factor", "outlier"),
    [
        ("float32", 1, 1e9),
        ("float32", 1, 3e38),
        ("float32", 1, -1e9),
        ("float32", 0.05, 1e6),
        ("float32", 1 / 65535, 500),
        ("uint32", 1, 1e9),
        ("uint32", 20, 1e9),
    ],
)
def test_outlier_pixel_fails_only_its_site(workspace, dtype, factor, outlier):
    summary = workspace.run_plates(write_wide_plate(workspace, "plate", dtype, factor, outlier))
    (failure,) = summary.plates["plate"]["failures"]
    assert failure["well"] == "A02" and f"{outlier:g} is outside the plausible range" in failure["cause"]
    workspace.run_plates(
        write_wide_plate(workspace, "clean", dtype, factor), out=workspace.directory / "expected"
    )
    actual, expected = (
        PlateResults(workspace.out / "plate"),
        PlateResults(workspace.directory / "expected/clean"),
    )
    assert actual.record["scale"]["divisor"] == expected.record["scale"]["divisor"]
    np.testing.assert_equal(*(r.wells()["Cells_Mean_ER"].to_numpy()[[0, 2, 3]] for r in (actual, expected)))


def test_scaled_floats_and_counts_do_not_share_a_scale(workspace):
    plates = [
        write_wide_plate(workspace, name, "float32", factor) for name, factor in (("a", 1 / 65535), ("b", 1))
    ]
    assert [record["scale"]["divisor"] for record in workspace.run_plates(*plates).plates.values()] == [
        1,
        65535,
    ]


def test_projection_is_shown(workspace, caplog):
    caplog.set_level("INFO")
    plate = workspace.write_plate(wells=["A01"], sites=1)
    for channel, image in enumerate(workspace.simulate_images("A01", 1).values()):
        plate.write_plane("A01", 1, image, channel=channel, z=1)
    plate.write_image("A01", 1, (48, 48), depth=2)
    workspace.run_plates(plate)
    assert "of 2 z planes (projection=max)" in caplog.text
    assert (
        "of 2 z planes (projection=max)"
        in platewise.report.write_run_report(PlateResults(workspace.out / "plate")).read_text()
    )
