import copy
import pickle

import numba
import numpy as np
import pytest

import platewise
from platewise.execution.pool import InlinePool, Pool
from platewise.frames.read_only import ReadOnlyError
from platewise.models import Inputs, apply_encoder
from platewise.testing import simulate_field, simulate_plate

PLUGIN = '''
import numpy as np
import platewise

class Writer(platewise.Featurizer):
    """Executes a statement in one of its methods."""
    name = "writer"
    fit_scope = "plate"
    statement: str = "frame.images['DNA'] /= 2"
    method: str = "measure"

    def execute(self, method, **variables):
        if method == self.method:
            exec(self.statement, {"np": np, **variables})

    def columns(self, layout):
        return {"Cells": ["One"]}

    def survey(self, frame):
        self.execute("survey", frame=frame)
        return {}

    def fit(self, surveys, layout):
        return platewise.Fit({"level": np.ones(3)})

    def measure(self, frame, fit):
        self.execute("measure", frame=frame, fit=fit, cells=frame.objects("Cells"))
        return {"Cells": np.ones((len(frame.objects("Cells")), 1))}

    def aggregate(self, values):
        self.execute("aggregate", values=values)
        return values[0]

class ColumnWriter(Writer):
    """Sorts another step's column in place."""
    name = "column-writer"
    statement: str = "frame.column('Cells_One').sort()"

    def columns(self, layout):
        return {"Cells": ["Two"]}

    def reads_columns(self, layout):
        return ["Cells_One"]

class SegmentWriter(platewise.Segmenter):
    """Normalizes an image in place."""
    name = "segment-writer"

    def compartments(self, layout):
        return ["Cells"]

    def segment(self, frame, fit):
        frame.images["DNA"][:] = 0

@platewise.hookimpl
def platewise_featurizers():
    return [Writer, ColumnWriter]

@platewise.hookimpl
def platewise_segmenters():
    return [SegmentWriter]
'''
MESSAGE = r"featurizer 'writer' writes to a read-only input.*work on a copy"
INDEX_ARRAYS = [
    "ids", "runs", "run_offsets", "run_pixels", "offsets", "area", "boxes", "centroids", "touches_border",
    "dense", "pixels", "on_edge",
]  # fmt: skip


@pytest.fixture(autouse=True)
def writer_plugin(install_plugin):
    install_plugin("writer_plugin", PLUGIN)


@pytest.fixture(scope="module")
def field():
    return simulate_field(seed=1, size=96)


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    path = tmp_path_factory.mktemp("plate") / "P.zarr"
    simulate_plate(path, wells=["A01"], sites=1, size=128)
    return path


def measure_with_statement(field, statement, method="measure"):
    settings = {"featurizers": "writer", "writer.statement": statement, "writer.method": method}
    return platewise.measure(field.images, field.labels, settings=settings)


@pytest.mark.parametrize(
    "statement",
    [
        "image = frame.images['DNA']; image /= image.max()",
        "frame.images['DNA'].flags.writeable = True",
        "frame.images['DNA'] = frame.images['DNA'] * 2",
        "frame.images.update(DNA=0)",
        "frame.images.pop('DNA')",
        "frame.raw('DNA').fill(0)",
        "frame.labels['Cells'][0] = 0",
        "del frame.labels['Cells']",
        "frame.labels['Spots'] = frame.labels['Cells']",
        "frame.measured['Cells_One'] = 0",
        "frame.intensities('Cells', 'DNA').sort()",
        "np.median(frame.intensities('Cells', 'DNA'), overwrite_input=True)",
        "from scipy import ndimage; ndimage.uniform_filter(frame.images['DNA'], output=frame.images['DNA'])",
        "cells.area = cells.area * 2",
        "cells.ids = cells.ids + 1",
        "fit.arrays['level'][0] = 2",
        "fit.arrays['count'] = 1",
        *(f"cells.{name}[0] = 0" for name in INDEX_ARRAYS),
    ],
)
def test_write_in_measure_names_plugin_and_remedy(field, statement):
    with pytest.raises(ReadOnlyError, match=MESSAGE):
        measure_with_statement(field, statement)


def test_write_in_survey_names_plugin(field):
    with pytest.raises(ReadOnlyError, match=MESSAGE):
        measure_with_statement(field, "frame.images['DNA'][0] = 0", "survey")


def test_write_to_column_names_plugin(field):
    settings = {"featurizers": "writer,column-writer", "writer.statement": "pass"}
    with pytest.raises(ReadOnlyError, match="'column-writer' writes to a read-only input"):
        platewise.measure(field.images, field.labels, settings=settings)


def test_write_in_segment_names_plugin(field):
    with pytest.raises(ReadOnlyError, match="segmenter 'segment-writer' writes to a read-only input"):
        platewise.segment(field.images, segmenter="segment-writer")


@pytest.mark.parametrize(
    "body", ["image[0, 0] = 0", "image *= 2", "image[0].sort()", "image.fill(0)", "image.flat[0] = 2"]
)
def test_write_in_numba_kernel_names_plugin(field, body):
    with pytest.raises(ReadOnlyError, match=MESSAGE):
        measure_with_statement(
            field, f"import numba\n@numba.njit\ndef f(image): {body}\nf(frame.images['DNA'])"
        )


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("array", ["frame.images['DNA']", "frame.labels['Cells']", "fit.arrays['level']"])
def test_write_through_torch_names_plugin(field, array):
    pytest.importorskip("torch")
    original = copy.deepcopy(field.labels)
    with pytest.raises(ReadOnlyError, match=MESSAGE):
        measure_with_statement(field, f"import torch; torch.from_numpy({array}).mul_(2)")
    np.testing.assert_equal(field.labels, original)


@pytest.mark.parametrize(
    ("statement", "error_class"),
    [
        ("raise OSError('the file is read-only')", OSError),
        ("import numba; numba.njit(lambda image: image.absent)(frame.images['DNA'])", numba.TypingError),
    ],
)
def test_other_errors_are_not_reported_as_writes(field, statement, error_class):
    with pytest.raises(error_class, match="in the featurizer 'writer'"):
        measure_with_statement(field, statement)


def test_copies_are_writable(field):
    measure_with_statement(
        field,
        "import copy; frame.images['DNA'].copy()[0] = 0; frame.images.copy()['New'] = 0; "
        "(frame.images | {})['New'] = 0; copy.deepcopy(fit.arrays)['level'][0] = 0; "
        "frame.memory['writer'] = 0",
    )


def test_caller_arrays_and_returned_labels_are_writable(field):
    labels = platewise.segment(field.images)
    platewise.measure(field.images, labels, settings={"featurizers": "shape"})
    platewise.Frame(platewise.Layout(()), field.images, labels=labels).objects("Cells")
    assert all(array.flags.writeable for array in (*field.images.values(), *labels.values()))


def test_unpickled_frame_is_read_only(field):
    frame = pickle.loads(pickle.dumps(platewise.Frame(platewise.Layout(()), field.images)))
    assert not frame.images["DNA"].flags.writeable


def test_tracks_are_read_only():
    points = np.zeros(1, int)
    tracks = platewise.Tracks(platewise.Layout(()), 1, *[points] * 5, {"Cells_One": points})
    arrays = tracks.site, tracks.parent, tracks.track, tracks.time, tracks.position, *tracks.columns.values()
    assert points.flags.writeable
    assert not any(array.flags.writeable for array in arrays)


@pytest.mark.parametrize(
    "settings", [{}, {"writer.method": "aggregate", "writer.statement": "values.sort(axis=0)"}]
)
def test_write_fails_site_in_run(plate, tmp_path, monkeypatch, settings):
    monkeypatch.setattr(Pool, "run_tasks", InlinePool.run_tasks)
    platewise.run(plate, out=tmp_path / "out", workers=1, settings={"featurizers": "writer", **settings})
    (failure,) = platewise.find_results(tmp_path / "out")[0].record["failures"]
    assert failure["cause"].startswith("The featurizer 'writer' writes to a read-only input")


def test_write_fails_apply(plate, tmp_path):
    recipe = platewise.load_recipe()
    with pytest.raises(ReadOnlyError, match=MESSAGE):
        apply_encoder(recipe.step("featurizer", "writer"), Inputs((str(plate),), recipe), tmp_path / "out")


def test_filters_compile_once_for_writable_and_read_only_images(field):
    from platewise_plugins._shared import filters

    image = field.images["DNA"].astype(np.float32)
    frame = platewise.Frame(platewise.Layout(("DNA",)), {"DNA": image})
    assert np.shares_memory(filters.prepare_kernel_input(frame.images["DNA"]), image)
    np.testing.assert_equal(filters.smooth_image(frame.images["DNA"], 1), filters.smooth_image(image, 1))
    assert len(filters._convolve_separable.signatures) == 1
