"""Reading plates that other tools wrote."""

import pickle
import shutil

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from platewise import InputError, SettingError
from platewise.plates import find_plates, inspect, open_plate
from platewise.plates.store import Store

STAINS = ("Mito", "AGP", "RNA", "ER", "DNA")


def open_first_site(plate, **options):
    return open_plate(plate.path, **options).sites[0]


def test_reads_same_pixels_as_zarr_from_three_writers(shared):
    reference = zarr.open_group(shared / "ome-zarr/omezarrpy_v04.zarr", mode="r")
    unnamed = open_plate(shared / "ome-zarr/omezarrpy_v04.zarr")
    assert (unnamed.channels[0], unnamed.pixel_size) == ("Channel1", None)
    expected = [reference[site.image.array.path][:] for site in unnamed.sites]
    for name in ("omezarrpy_v04", "iohub_v04", "ngio_v05"):
        plate = open_plate(shared / f"ome-zarr/{name}.zarr", channels=STAINS if "py" in name else None)
        assert (plate.id, plate.channels, list(plate.wells)) == (name, STAINS, ["D08", "D14", "N09"])
        assert plate.pixel_size == (None if "py" in name else 0.598)
        for site, pixels in zip(plate.sites, expected, strict=True):
            frame = site.read()
            assert frame.missing == ()
            np.testing.assert_array_equal(list(frame.images.values()), pixels)


def test_requires_acquisition_for_real_staining_cycles(shared):
    path = shared / "ome-zarr/apx/hcs_ngff_3D.zarr"
    with pytest.raises(SettingError, match=r"acquisition=NAME.*1 \(1_DAPI, 1_GFP\)"):
        open_plate(path)
    assert list(inspect(path)["acquisitions"]) == ["0", "1", "2"]
    plate = open_plate(path, acquisition="1")
    assert (plate.channels, len(plate.sites)) == (("1_DAPI", "1_GFP"), 2)
    for site in plate.sites:
        stored, frame = zarr.open_array(path / site.image.array.path, mode="r")[:], site.read()
        assert frame.missing == ()
        np.testing.assert_array_equal(frame.images["1_GFP"], stored[1].max(axis=0))


def test_reads_nonconforming_fractal_plate(shared):
    path = shared / "ome-zarr/fractal_ez_zarr/plate_ones_mip.zarr"
    sites = open_plate(path).wells["B03"].sites
    assert {(site.rows.start, site.columns.start) for site in sites} == {
        (0, 0),
        (0, 640),
        (540, 0),
        (540, 640),
    }
    assert {site.read_labels("organoids").shape for site in sites} == {(540, 640)}


def test_invalid_wells_do_not_affect_other_wells(shared):
    summary = inspect(shared / "ome-zarr/metadata_only/yaozarrs/broken/broken_v05.ome.zarr")
    assert (list(summary["problems"]), summary["sites"]) == (["A01", "B01", "C01", "C02", "C03"], 8)


@given(
    version=st.sampled_from(["0.4", "0.5", "0.6"]),
    axes=st.sampled_from(["yx", "cyx", "zyx", "tyx", "czyx", "tcyx", "tczyx", "zcyx", "yxc", "cxy"]),
    dtype=st.sampled_from(["u1", "<u2", ">u2", "i2", "u4", "f4", ">f8"]),
    sharded=st.booleans(),
    data=st.data(),
)
def test_reads_any_axes_chunks_and_dtype(
    tmp_path_factory, external_plate_class, version, axes, dtype, sharded, data
):
    shape = [data.draw(st.integers(1, 7 if axis in "yx" else 2)) for axis in axes]
    options = {"chunks": tuple(data.draw(st.integers((size + 1) // 2, size + 1)) for size in shape)}
    if sharded and version != "0.4":
        options["shards"] = tuple(2 * size for size in options["chunks"])
    pixels = np.random.default_rng(0).integers(1, 200, shape).astype(dtype)
    external = external_plate_class(tmp_path_factory.mktemp("plate"), version).add_image(
        "B/3/0", pixels, axes, None, **options
    )
    plate = open_plate(external.path)
    all_axes = axes + "".join(axis for axis in "tcz" if axis not in axes)
    expected = np.einsum(f"{all_axes}->tczyx", pixels.reshape(shape + [1] * (5 - len(axes))))
    site = pickle.loads(pickle.dumps(plate.sites[0]))  # as dask sends it to a worker
    assert (site.well, site.times, plate.pixel_size) == ("B03", len(expected), 0.5)
    frame = site.read(site.times - 1)
    np.testing.assert_array_equal(list(frame.images.values()), expected[-1].max(axis=1))
    assert frame.missing == ()
    assert all(image.dtype.isnative for image in frame.images.values())


# ome-zarr 0.21 passes a list to its own pydantic model, which expects a tuple.
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings:UserWarning")
def test_reads_default_output_of_ome_zarr(tmp_path, random_pixels):
    from ome_zarr.classes.image import OMEZarrImage, OMEZarrMultiscale
    from ome_zarr.writer import write_plate_metadata, write_well_metadata

    root, pixels = zarr.open_group(tmp_path, mode="w"), random_pixels(2, 32, 40)
    write_plate_metadata(root, ["B"], ["3"], ["B/3"])
    write_well_metadata(root.require_group("B/3"), ["0"])
    image = OMEZarrImage(pixels, "cyx", {"c": 1, "y": 0.65, "x": 0.65}, dict.fromkeys("yx", "micrometer"))
    OMEZarrMultiscale(image, [2], channel_names=["DNA", "ER"]).to_ome_zarr(
        root.require_group("B/3/0"), overwrite=True
    )
    plate = open_plate(tmp_path)
    assert plate.pixel_size == 0.65
    np.testing.assert_array_equal(plate.sites[0].read().images["ER"], pixels[1])


@pytest.mark.parametrize(
    ("size", "unit", "expected"), [(650, "nanometer", 0.65), (1.0, "micrometer", None), (2, "", None)]
)
def test_converts_pixel_size_to_micrometers(external_plate, random_pixels, size, unit, expected):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4), size=size, unit=unit)
    assert open_plate(plate.path).pixel_size == pytest.approx(expected)


def test_multiplies_level_scale_by_multiscale_scale(external_plate, random_pixels):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4))
    doubled = [{"type": "scale", "scale": [1, 4, 4]}]
    plate.edit_json(
        "A/1/0/.zattrs", lambda document: document["multiscales"][0].update(coordinateTransformations=doubled)
    )
    assert open_plate(plate.path).pixel_size == 2


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_reports_zero_channel_and_absent_chunk_as_missing(external_plate, random_pixels, version):
    pixels = random_pixels(3, 8, 8)
    pixels[2] = 0
    plate = external_plate(version).add_image("A/1/0", pixels, names=("DNA", "ER", "RNA"), chunks=(1, 4, 4))
    assert open_first_site(plate).read().missing == ("RNA",)
    next((plate.path / "A/1/0/s0").glob("**/1/1/0")).unlink()
    assert open_first_site(plate).read().missing == ("ER", "RNA")


def test_reports_chunks_with_undeclared_separator_as_missing(external_plate, random_pixels):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4))
    plate.edit_json("A/1/0/s0/.zarray", lambda document: document.pop("dimension_separator"))
    assert open_first_site(plate).read().missing == ("DNA", "ER")


@pytest.mark.parametrize(("version", "key"), [("0.4", "1/0/0"), ("0.5", "c/1/0/0")])
@pytest.mark.parametrize("length", [0, 20, -1])
def test_corrupt_chunk_error_names_array(external_plate, random_pixels, version, key, length):
    plate = external_plate(version).add_image("A/1/0", random_pixels(2, 16, 16))
    chunk = plate.path / "A/1/0/s0" / key
    chunk.write_bytes(chunk.read_bytes()[:length])
    with pytest.raises(InputError, match=r"A/1/0/s0.* is corrupt"):
        open_first_site(plate).read()


@pytest.mark.parametrize("projection", ["max", "mean", "focus"])
def test_projection_excludes_blank_planes(external_plate, random_pixels, projection):
    pixels = random_pixels(2, 5, 8, 8)
    pixels[1, [0, 1, 3, 4]] = 0
    plate = external_plate()
    for path in ("A/1/0", "A/2/0"):
        plate.add_image(path, pixels, "czyx", ("DNA", "Brightfield"))
    frame = open_first_site(plate).read(projection=projection)
    assert frame.missing == ()
    np.testing.assert_array_equal(frame.images["Brightfield"], pixels[1, 2])
    if projection != "focus":
        np.testing.assert_allclose(frame.images["DNA"], getattr(pixels[0], projection)(axis=0), rtol=1e-6)


@pytest.mark.parametrize("z", [0, 1, 2])
def test_reports_absent_z_plane_as_missing(external_plate, random_pixels, z):
    plate = (
        external_plate()
        .add_image("A/1/0", random_pixels(2, 3, 4, 4), "czyx")
        .add_image("A/2/0", random_pixels(2, 3, 4, 4), "czyx")
    )
    (plate.path / f"A/1/0/s0/1/{z}/0/0").unlink()
    assert [site.read().missing for site in open_plate(plate.path).sites] == [("ER",), ()]


def test_reads_wells_of_different_shapes(external_plate, random_pixels):
    stacks = [
        random_pixels(2, 3, 4, 6),
        random_pixels(2, 1, 9, 5),
        random_pixels(2, 2, 4, 6),
    ]
    plate = external_plate()
    for column, stack in enumerate(stacks, 1):
        plate.add_image(f"A/{column}/0", stack, "czyx")
    for site, stack in zip(open_plate(plate.path).sites, stacks, strict=True):
        assert site.read().missing == ()
        np.testing.assert_array_equal(site.read().images["ER"], stack[1].max(axis=0))


def test_matches_channels_by_name(external_plate, random_pixels):
    pixels = random_pixels(2, 4, 4)
    plate = external_plate().add_image("A/1/0", pixels).add_image("A/2/0", pixels[::-1], names=("ER", "DNA"))
    original, reordered, incomplete = open_plate(
        plate.add_image("A/3/0", pixels[:1], names=["DNA"]).path
    ).sites
    np.testing.assert_equal(original.read().images, reordered.read().images)
    assert incomplete.read().missing == ("ER",)


@pytest.mark.parametrize(("names", "message"), [(["DNA"], "has 2 channels"), (["DNA", "DNA"], "repeated")])
def test_rejects_wrong_count_or_duplicate_channel_names(external_plate, random_pixels, names, message):
    with pytest.raises(SettingError, match=message):
        open_plate(external_plate().add_image("A/1/0", random_pixels(2, 4, 4)).path, channels=names)


def test_duplicate_stored_channel_names_require_override(external_plate, random_pixels):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4), names=("GFP", "GFP"))
    with pytest.raises(InputError, match="--channels"):
        open_plate(plate.path)
    np.testing.assert_array_equal(
        open_first_site(plate, channels=["a", "b"]).read().images["b"], random_pixels(2, 4, 4)[1]
    )


@pytest.mark.parametrize(
    ("second", "options", "choice"),
    [
        ("0_corrected", {}, "0_corrected"),
        ("1", {"acquisition": 7}, "7"),
        ("1", {"names": ("DNA", "CD4")}, "1"),
    ],
)
def test_requires_acquisition_for_copies_acquisitions_and_cycles(
    external_plate, random_pixels, second, options, choice
):
    plate = (
        external_plate()
        .add_image("A/1/0", random_pixels(2, 4, 4))
        .add_image(f"A/1/{second}", random_pixels(2, 4, 4, seed=1), **options)
    )
    with pytest.raises(SettingError, match="several acquisitions"):
        open_plate(plate.path)
    (site,) = open_plate(plate.path, acquisition=choice).sites
    np.testing.assert_array_equal(site.read().images["DNA"], random_pixels(2, 4, 4, seed=1)[0])


@pytest.mark.parametrize(
    ("path", "well"), [("1/2", "B03"), ("P/24", "P24"), ("af/048", "AF48"), ("r02/c03", "B03")]
)
def test_parses_well_name_from_path(external_plate, random_pixels, path, well):
    assert open_first_site(external_plate().add_image(f"{path}/0", random_pixels(2, 4, 4))).well == well


@pytest.mark.parametrize("path", ["D/8", "0/0"])
def test_row_letters_take_precedence_over_indices(external_plate, random_pixels, path):
    plate = external_plate().add_image(f"{path}/0", random_pixels(2, 4, 4))
    wells = [{"path": path, "rowIndex": 0, "columnIndex": 0}]
    plate.update_attributes("", plate={"rows": [{"name": "D"}], "columns": [{"name": "8"}], "wells": wells})
    assert open_first_site(plate).well == "D08"


def test_reports_unfinished_well_as_problem(external_plate, random_pixels):
    plate = external_plate()
    for column in "123":
        plate.add_image(f"A/{column}/0", random_pixels(2, 4, 4))
    shutil.rmtree(plate.path / "A/2")
    (plate.path / "A/3/0/s0/.zarray").unlink()
    wells = open_plate(plate.path).wells.values()
    assert [(len(w.sites), "being written" in str(w.problem)) for w in wells] == [
        (1, False),
        (0, True),
        (0, True),
    ]


def test_splits_fused_well_by_roi_table(external_plate, random_pixels):
    pixels = random_pixels(2, 14, 14)
    pixels[:, 7:, 7:] = 0
    boxes = [(0, 0, 7, 7), (0, 7, 7, 7), (7, 0, 7, 7)]
    plate = (
        external_plate()
        .add_image("A/1/0", pixels, size=1 / 3, chunks=(1, 7, 7))
        .add_field_table("A/1/0", boxes, 1 / 3)
    )
    for site, (y, x, _, _) in zip(open_plate(plate.path).sites, boxes, strict=True):
        assert site.read().missing == ()
        np.testing.assert_array_equal(site.read().images["ER"], pixels[1, y : y + 7, x : x + 7])


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("backend", ["anndata", "parquet", "csv", "json"])
def test_reads_ngio_roi_tables(tmp_path, random_pixels, version, backend):
    ngio = pytest.importorskip("ngio")
    from ngio.tables import RoiTable

    path, pixels = tmp_path / "plate.zarr", random_pixels(1, 1, 10, 20)
    ngio.create_empty_plate(
        path, "p", [ngio.ImageInWellPath(row="B", column="03", path="0")], ngff_version=version
    )
    image = ngio.create_ome_zarr_from_array(
        path / "B/03/0",
        pixels,
        pixelsize=0.65,
        levels=1,
        axes_names=list("czyx"),
        ngff_version=version,
        overwrite=True,
    )
    spans = [{"x": (left, 6.5), "y": (0, 6.5), "z": (0, 1)} for left in (0, 6.5)]
    rois = [ngio.Roi.from_values(span, name=f"FOV_{n}") for n, span in enumerate(spans)]
    image.add_table("FOV_ROI_table", RoiTable(rois), backend=backend)
    images = [next(iter(site.read().images.values())) for site in open_plate(path).sites]
    np.testing.assert_array_equal(images, np.split(pixels[0, 0], 2, axis=1))


def test_upsamples_coarse_labels_with_absent_chunks(external_plate, random_pixels):
    ids = np.zeros((4, 4), np.uint32)
    ids[0, :3] = 1, 3, 70000
    plate = (
        external_plate()
        .add_image("A/1/0", random_pixels(2, 8, 8))
        .add_labels("A/1/0", "nuclei", ids, size=1.0, chunks=(2, 2))
    )
    np.testing.assert_array_equal(
        open_first_site(plate).read_labels("nuclei"), np.kron(ids, np.ones((2, 2), int))
    )


def test_fingerprint_depends_only_on_site_region_and_requested_labels(external_plate, random_pixels):
    plate = (
        external_plate()
        .add_image("A/1/0", random_pixels(2, 4, 8), chunks=(1, 4, 4))
        .add_field_table("A/1/0", [(0, 0, 4, 4), (0, 4, 4, 4)])
    )
    sites = open_plate(plate.add_labels("A/1/0", "cells", np.ones((4, 8), "u1")).path).sites
    before = [sites[0].fingerprint(), sites[0].fingerprint(["cells"]), sites[1].fingerprint()]
    plate.root["A/1/0/s0"][0, :, 4:] = 9
    plate.root["A/1/0/labels/cells/s0"][0] = 2
    after = [sites[0].fingerprint(), sites[0].fingerprint(["cells"]), sites[1].fingerprint()]
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, False]


def test_well_subset_keeps_plate_channel_order(external_plate, random_pixels, read_keys):
    plate = (
        external_plate().add_image("A/1/0", random_pixels(2, 4, 4)).add_image("A/2/0", random_pixels(2, 4, 4))
    )
    plate.add_image("A/3/0", random_pixels(2, 4, 4)[::-1], names=("ER", "DNA"))
    (site,) = open_plate(plate.path, channels=["a", "b"], wells=["a3"]).wells["A03"].sites
    assert not any(key.startswith("A/2") for key in read_keys)
    np.testing.assert_array_equal(site.read().images["a"], random_pixels(2, 4, 4)[0])


def test_reads_each_store_key_once(external_plate, random_pixels, read_keys):
    plate = external_plate()
    for column in range(1, 6):
        plate.add_image(f"A/{column}/0", random_pixels(2, 4, 8, 8), "czyx", chunks=(2, 2, 4, 4))
    sites = open_plate(plate.add_field_table("A/1/0", [(0, 0, 4, 8)]).path).sites
    assert len(read_keys) == len(set(read_keys)) == 2 + 5 * (1 + 4) + 2  # plate; wells and images; one table
    read_keys.clear()
    sites[0].fingerprint()
    assert read_keys == []
    sites[0].read()
    assert sorted(read_keys) == [f"A/1/0/s0/0/{z}/0/{x}" for z in (0, 1) for x in (0, 1)]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        (".zattrs", "{", "not valid JSON"),
        (".zattrs", "{}", "not an OME-Zarr plate"),
        (".zattrs", '{"plate": {}}', "lacks 'wells'"),
        (".zattrs", '{"plate": {"wells": [{"path": "A/1"}, {"path": "A/01"}]}}', "both the well A01"),
        ("A/1/.zattrs", '{"well": {"images": [{"path": "../../x"}]}}', "not inside it"),
        ("A/1/0/.zattrs", '{"multiscales": []}', "not valid OME-Zarr"),
    ],
)
def test_invalid_metadata_error_states_cause(external_plate, random_pixels, file, text, message):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4))
    (plate.path / file).write_text(text)
    with pytest.raises(InputError, match=message):
        open_plate(plate.path)


def test_rejects_pickled_chunks(external_plate, random_pixels):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4))
    plate.edit_json("A/1/0/s0/.zarray", lambda document: document.update(filters=[{"id": "pickle"}]))
    with pytest.raises(InputError, match="pickled"):
        open_first_site(plate).read()


def test_finds_plates_and_derives_ids(external_plate, random_pixels, tmp_path):
    for name in ("b.ome.zarr", "000123.zarr"):
        external_plate(name=name).add_image("A/1/0", random_pixels(2, 4, 4))
    (tmp_path / "notes").mkdir()
    assert [open_plate(path).id for path in find_plates(tmp_path)] == ["000123", "b"]


@pytest.mark.parametrize("fill_value", [None, 0, 0.0, "0"], ids=repr)
def test_accepts_any_spelling_of_zero_fill_value(external_plate, random_pixels, fill_value):
    plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4))
    plate.edit_json("A/1/0/s0/.zarray", lambda metadata: metadata.update(fill_value=fill_value))
    np.testing.assert_array_equal(open_first_site(plate).read().images["ER"], random_pixels(2, 4, 4)[1])


def test_reads_nonconforming_array_metadata(external_plate, random_pixels):
    def modify(metadata):
        del metadata["order"], metadata["fill_value"]
        metadata["filters"] = []

    plate = external_plate().add_image("A/1/0", random_pixels(2, 4, 4))
    plate.edit_json("A/1/0/s0/.zarray", modify)
    site = open_first_site(plate)
    fingerprint = site.fingerprint()
    np.testing.assert_array_equal(list(site.read().images.values()), random_pixels(2, 4, 4))
    assert site.fingerprint() == fingerprint


def test_codec_oserror_is_reported_as_corruption(external_plate, random_pixels):
    plate = external_plate("0.5").add_image(
        "A/1/0", random_pixels(2, 4, 4), compressors=zarr.codecs.GzipCodec()
    )
    (plate.path / "A/1/0/s0/c/0/0/0").write_bytes(b"not gzip data")
    with pytest.raises(InputError, match="is corrupt"):
        open_first_site(plate).read()


def test_read_error_inside_shard_is_not_reported_as_corruption(external_plate, random_pixels, monkeypatch):
    def read_index_only(store, key, start=None, end=None):
        if start is not None and start >= 0:
            raise OSError("injected")
        return read_bytes(store, key, start, end)

    plate = external_plate("0.5").add_image("A/1/0", random_pixels(2, 4, 4), shards=(2, 4, 4))
    site, read_bytes = open_first_site(plate), Store.read_bytes
    monkeypatch.setattr(Store, "read_bytes", read_index_only)
    with pytest.raises(OSError, match="injected"):
        site.read_stack("DNA")
