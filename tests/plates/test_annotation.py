"""Exporting labels and tables into a plate."""

import numpy as np
import polars as pl
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import platewise
from platewise import InputError
from platewise.exporting.annotation import ImageAnnotator
from platewise.plates import PlateWriter, open_plate


def build_cell_table(*rows):
    names = ["Metadata_Site", "Metadata_Time", "Metadata_ObjectNumber", "Cells_Area"]
    return pl.DataFrame(list(rows), names, orient="row")


def test_ngio_and_ome_zarr_read_exported_run(tmp_path, run, validate_schema):
    import ngio
    from ome_zarr.io import parse_url
    from ome_zarr.reader import Reader

    writer = PlateWriter(tmp_path / "plate.zarr", ["DNA"], levels=2, pixel_size=0.5)
    pixels = np.full((16, 16), 100, np.uint16)
    pixels[2:6, 2:6], pixels[10:12, 8:14] = 9000, 7000
    writer.write_plate(["B03"])
    writer.write_frame("B03", 1, 0, [pixels])
    writer.write_image("B03", 1, pixels.shape)
    writer.write_well("B03", [1])
    _, results = run(writer.path, tmp_path / "out")
    before = open_plate(writer.path).sites[0].fingerprint()
    for _ in range(2):
        platewise.export(tmp_path / "out", to="plate")
    assert open_plate(writer.path).sites[0].fingerprint() == before
    image = ngio.open_ome_zarr_plate(writer.path, mode="r").get_image("B", "03", "0")
    assert image.list_labels() == image.list_tables() == ["platewise_Cells"]
    ids = (pixels == 9000) + 2 * (pixels == 7000)
    for level, step in (("0", 1), ("1", 2)):
        label = image.get_label("platewise_Cells", path=level)
        np.testing.assert_array_equal(label.get_as_numpy().squeeze(), ids[::step, ::step])
        assert label.pixel_size.x == 0.5 * step
    table, column = image.get_feature_table("platewise_Cells"), "Cells_Intensity_MeanIntensity_DNA"
    assert table.reference_label == "platewise_Cells"
    assert table.dataframe[column].to_dict() == dict(
        results.cells("B03")["Metadata_ObjectNumber", column].rows()
    )
    nodes = list(Reader(parse_url(writer.path / "B/03/0"))())
    np.testing.assert_array_equal(np.squeeze(nodes[-1].data[0]), ids)
    for schema in ("label", "image"):
        validate_schema(writer.path / "B/03/0/labels/platewise_Cells", schema)


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_ids_are_unique_in_fused_well(external_plate, random_pixels, validate_schema, version):
    plate = (
        external_plate(version)
        .add_image("A/1/0", random_pixels(2, 3, 2, 4), "czyx")
        .add_field_table("A/1/0", [(0, 0, 2, 2), (0, 2, 2, 2)])
    )
    plate.add_labels("A/1/0", "external", np.ones((2, 4), "u1"))
    annotator = ImageAnnotator(open_plate(plate.path).sites, ["Cells"], "run")
    annotator.write_results(
        lambda site, time: {"Cells": np.array([[1, 0], [0, 3]])},
        build_cell_table((1, 0, 1, 0.1), (1, 0, 3, 0.2), (2, 0, 1, 0.3), (2, 0, 3, 0.4)),
    )
    directory, reopened = plate.path / "A/1/0", open_plate(plate.path)
    assert zarr.open_array(directory / "labels/platewise_Cells/0")[:].tolist() == [
        [[1, 0, 4, 0], [0, 3, 0, 6]]
    ]
    table = pl.read_parquet(directory / "tables/platewise_Cells/table.parquet")
    assert table["label", "Cells_Area"].rows() == [(1, 0.1), (3, 0.2), (4, 0.3), (6, 0.4)]
    assert reopened.stored_labels == ("external", "platewise_Cells")
    assert reopened.sites[1].read_labels("platewise_Cells").tolist() == [[4, 0], [0, 6]]
    for schema in ("label", "image") if version != "0.6" else ():
        validate_schema(directory / "labels/platewise_Cells", schema, version)
    annotator.validate_no_conflicts()
    with pytest.raises(InputError, match="--overwrite"):
        ImageAnnotator(reopened.sites, ["Cells"], "another run").validate_no_conflicts()


@given(
    corners=st.lists(st.tuples(st.integers(0, 8), st.integers(0, 5)), min_size=1, max_size=4, unique=True),
    axes=st.sampled_from(["yx", "xy", "cyx"]),
    version=st.sampled_from(["0.4", "0.5"]),
)
def test_merges_overlapping_fields_across_chunks(
    external_plate_class, tmp_path_factory, corners, axes, version
):
    pixels = np.ones([{"c": 1, "y": 11, "x": 9}[axis] for axis in axes], "u2")
    plate = external_plate_class(tmp_path_factory.mktemp("fused"), version).add_image("A/1/0", pixels, axes)
    sites = open_plate(plate.add_field_table("A/1/0", [(y, x, 3, 4) for y, x in corners]).path).sites
    ids, expected = np.arange(12).reshape(3, 4) % 3, np.zeros((11, 9), int)
    for index, (y, x) in enumerate(corners):
        np.copyto(expected[y : y + 3, x : x + 4], ids + 2 * index, where=ids > 0)
    cells = build_cell_table(*((site.number, 0, number, 1.0) for site in sites for number in (1, 2)))
    ImageAnnotator(sites, ["Cells"], "run").write_results(lambda site, time: {"Cells": ids}, cells)
    actual = zarr.open_array(plate.path / "A/1/0/labels/platewise_Cells/0")[:]
    np.testing.assert_array_equal(actual.T if axes == "xy" else actual, expected)


def test_writes_one_table_per_time_point(external_plate, random_pixels):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 2, 1, 2), "tcyx")
    cells = build_cell_table((1, 0, 1, 0.1), (1, 0, 2, 0.2), (1, 1, 2, 0.3)).with_columns(
        Metadata_Note=pl.lit(None, str)
    )
    annotator = ImageAnnotator(open_plate(plate.path).sites, ["Cells"], "run")
    annotator.write_results(lambda site, time: {"Cells": np.array([[[1, 0]], [[0, 2]]])[time]}, cells)
    tables = (pl.read_parquet(plate.path / f"A/1/0/tables/platewise_Cells_t{t}/table.parquet") for t in "01")
    rows = [table["label", "Metadata_Note", "Cells_Area"].rows() for table in tables]
    assert rows == [[(1, "", 0.1)], [(2, "", 0.3)]]

    before = {path: path.read_bytes() for path in plate.path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match="has changed"):
        annotator.write_results(lambda site, time: {"Cells": np.ones((1, 2 + time), int)}, cells)
    assert before == {path: path.read_bytes() for path in plate.path.rglob("*") if path.is_file()}


def test_labels_inherit_multiscale_transformation(external_plate, random_pixels):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 1, 2))
    shared = {"coordinateTransformations": [{"type": "scale", "scale": [1, 4, 4]}]}
    plate.edit_json("A/1/0/.zattrs", lambda attributes: attributes["multiscales"][0].update(shared))
    annotator = ImageAnnotator(open_plate(plate.path).sites, ["Cells"], "run")
    annotator.write_results(
        lambda site, time: {"Cells": np.array([[1, 0]])}, build_cell_table((1, 0, 1, 0.1))
    )
    (multiscale,) = plate.root["A/1/0/labels/platewise_Cells"].attrs["multiscales"]
    assert multiscale["coordinateTransformations"] == [{"type": "scale", "scale": [4, 4]}]


def test_exports_to_image_without_transformations(external_plate, random_pixels):
    def modify(attributes):
        attributes["multiscales"][0].update(axes=list("cyx"), datasets=[{"path": "s0"}])

    plate = external_plate().add_image("A/1/0", random_pixels(2, 1, 2))
    plate.edit_json("A/1/0/.zattrs", modify)
    (site,) = open_plate(plate.path).sites
    annotator = ImageAnnotator([site], ["Cells"], "run")
    annotator.write_results(
        lambda site, time: {"Cells": np.array([[1, 0]])}, build_cell_table((1, 0, 1, 0.1))
    )
    assert site.read_labels("platewise_Cells").tolist() == [[1, 0]]
