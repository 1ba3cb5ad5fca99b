"""Well positions and pixel sizes."""

import pytest

from platewise import InputError
from platewise.plates import open_plate


@pytest.fixture
def open_well(external_plate, random_pixels):
    def open_well(path, rows, columns, keys=("rowIndex", "columnIndex"), **attributes):
        plate = external_plate().add_image(f"{path}/0", random_pixels(2, 4, 4))
        names = {"rows": rows.split(), "columns": columns.split()}
        indices = map(list.index, names.values(), path.split("/"), strict=True)
        well = {"path": path, **dict(zip(keys, indices, strict=True))}
        lists = {key: [{"name": name} for name in values] for key, values in names.items()}
        plate.update_attributes("", plate={**lists, "wells": [well]}, **attributes)
        return open_plate(plate.path).sites[0].well

    return open_well


@pytest.mark.parametrize(
    ("path", "rows", "columns", "expected"),
    [
        ("1/1", "1 2", "1 2 3", "A01"),
        ("2/3", "1 2", "1 2 3", "B03"),
        ("02/03", "01 02", "01 02 03", "B03"),
        ("1/2", "0 1", "0 1 2", "B03"),
        ("1/2", "0 1", "1 2", "B02"),
        ("1/2", "0 1", "2 5", "B03"),
        ("B/1", "A B", "0 1", "B02"),
        ("Row2/Col1", "Row1 Row2", "Col1 Col2", "B01"),
        ("bottom/left", "top bottom", "left right", "B01"),
        ("D/8", "D N", "14 8 9", "D08"),
    ],
)
def test_well_follows_indices_unless_names_state_position(open_well, path, rows, columns, expected):
    assert open_well(path, rows, columns) == expected


@pytest.mark.parametrize(("rows", "columns"), [("0 1", "0 1 2"), ("1 2", "1 2"), ("1", "2")])
def test_bioformats2raw_names_count_from_zero(open_well, rows, columns):
    assert open_well("1/2", rows, columns, keys=("row_index", "column_index")) == "B03"
    assert open_well("1/2", rows, columns, **{"bioformats2raw.layout": 3}) == "B03"


def test_rejects_numeric_names_that_contradict_indices(open_well):
    with pytest.raises(InputError, match=r"2/3 of .* rowIndex=0 .* ambiguous.* list all rows"):
        open_well("2/3", "2 3", "3 4")


@pytest.fixture
def build_scaled_plate(external_plate, random_pixels):
    def build_scaled_plate(y_scale, y_unit="micrometer"):
        def set_scale(attributes):
            multiscale = attributes["multiscales"][0]
            multiscale["axes"][1]["unit"] = y_unit
            multiscale["datasets"][0]["coordinateTransformations"][0]["scale"][1] = y_scale

        plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4), size=0.65)
        plate.edit_json("A/1/0/.zattrs", set_scale)
        return plate.path

    return build_scaled_plate


@pytest.mark.parametrize("y_scale", [(1.3,), (1300, "nanometer")])
def test_rejects_unequal_scales(build_scaled_plate, y_scale):
    with pytest.raises(InputError, match=r"1\.3 µm along y and 0\.65 µm along x.* Resample"):
        open_plate(build_scaled_plate(*y_scale))


@pytest.mark.parametrize("y_scale", [(0.6499999,), (0.648,), (650, "nanometer")])
def test_accepts_scales_that_differ_by_rounding_or_unit(build_scaled_plate, y_scale):
    assert open_plate(build_scaled_plate(*y_scale)).pixel_size == 0.65


def test_reports_well_with_another_pixel_size(external_plate, random_pixels):
    plate = external_plate()
    for column, size in enumerate((1.3, 0.65, 0.65, 0.6501), 1):
        plate.add_image(f"A/{column}/0", random_pixels(2, 4, 4), size=size)
    first, *others = open_plate(plate.path).wells.values()
    assert "1.3 µm, but most images of the plate have 0.65 µm" in first.problem
    assert [well.problem for well in others] == [None] * 3
