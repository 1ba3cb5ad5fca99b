import shutil

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import integers

import platewise
from platewise import Fit, Frame, Layout, SettingError
from platewise.testing import simulate_plate
from platewise_plugins._shared.segmentation.relations import relabel_by_parent
from platewise_plugins.stored_labels import StoredLabels


def build_layout(*label_names):
    return Layout(("DNA",), stored_labels=label_names)


def test_nuclei_and_cytoplasm_get_the_id_of_their_cell():
    stored = {"cells": np.array([[1, 1, 70000, 0, 0]]), "nuclei": np.array([[0, 5, 3, 0, 1]])}
    stored = {name: np.kron(ids, np.ones((5, 5), int)) for name, ids in stored.items()}
    labels = StoredLabels().segment(Frame(build_layout(*stored), {}, read_stored_labels=stored.get), Fit())
    assert {name: ids[2, 2::5].tolist() for name, ids in labels.items()} == {
        "Cells": [1, 1, 70000, 0, 0],
        "Nuclei": [0, 1, 70000, 0, 70001],
        "Cytoplasm": [1, 0, 0, 0, 0],
    }
    assert 70000 not in labels["Cytoplasm"]


@given(*[arrays(np.uint8, (4, 4), elements=integers(0, 4))] * 2)
def test_child_gets_the_id_of_the_cell_with_maximum_overlap(children, cells):
    relabeled = relabel_by_parent(children, cells, first_unused_id=5)
    np.testing.assert_array_equal(relabeled > 0, children > 0)
    for child_id in set(children.flat) - {0}:
        (new_id,) = set(relabeled[children == child_id])
        overlaps = np.bincount(cells[(children == child_id) & (cells > 0)], minlength=9)
        assert overlaps[new_id] == overlaps.max()
        assert overlaps.any() or new_id not in cells


@pytest.mark.parametrize(
    ("stored", "settings", "expected_names", "expected_compartments"),
    [
        (["organoids"], {}, ["organoids"], ["Cells"]),
        (["nuclei_cellpose", "nucleoli", "platewise_Cells"], {}, ["nuclei_cellpose"], ["Nuclei"]),
        (["a", "b", "c"], {"nuclei": "b", "cells": "a"}, ["a", "b"], ["Nuclei", "Cells", "Cytoplasm"]),
    ],
)
def test_selects_label_images_by_name_or_setting(stored, settings, expected_names, expected_compartments):
    step, layout = StoredLabels(**settings), build_layout(*stored)
    assert (step.reads_labels(layout), step.compartments(layout)) == (expected_names, expected_compartments)


@pytest.mark.parametrize(
    ("stored", "settings", "message"),
    [
        ([], {}, "no label images"),
        (["a", "b"], {}, "Cannot determine"),
        (["nuclei"], {"nuclei": "nuclie"}, "Did you mean"),
    ],
)
def test_rejects_missing_or_ambiguous_label_images(stored, settings, message):
    with pytest.raises(SettingError, match=message):
        StoredLabels(**settings).verify(build_layout(*stored))


def assert_run_follows_label_edit(plate, label_name, settings, output_directory):
    """Check the object ids of well A02 before and after one id is changed in the plate."""
    stored = zarr.open_array(next(plate.glob(f"A/*/0/labels/{label_name}/0")))
    settings = settings | {"segmenter": "stored-labels", "stored-labels.cells": label_name}
    settings |= {"correctors": [], "checks": [], "featurizers": ["intensity"]}
    for _ in range(2):
        platewise.run(plate, out=output_directory, settings=settings, wells=["A02"], workers=1)
        cells = platewise.find_results(output_directory)[0].cells("A02")
        assert cells["Metadata_ObjectNumber"].to_list() == np.unique(stored[:])[1:].tolist()
        stored[:] = np.where(stored[:] == 3, 70000, stored[:])
    assert 70000 in cells["Metadata_ObjectNumber"]


def test_run_preserves_ids_of_simulated_plate_and_detects_edits(tmp_path):
    simulate_plate(tmp_path / "p.zarr", wells=["A02"], sites=1, size=128)
    platewise.run(tmp_path / "p.zarr", out=tmp_path / "first", settings={"featurizers": ["shape"]}, workers=1)
    platewise.export(tmp_path / "first", to="plate")
    assert_run_follows_label_edit(tmp_path / "p.zarr", "platewise_Cells", {}, tmp_path / "out")


def test_run_preserves_ids_of_fractal_plate_and_detects_edits(shared, tmp_path):
    plate = shutil.copytree(
        shared / "ome-zarr/apx/hcs_ngff_2D.zarr", tmp_path / "p.zarr", copy_function=shutil.copyfile
    )
    for directory in (plate, *plate.rglob("*/")):
        directory.chmod(0o755)
    assert_run_follows_label_edit(plate, "Label A", {"acquisition": "0"}, tmp_path / "out")
