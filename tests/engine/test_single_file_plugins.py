"""Steps from a recipe's own file, which read columns, measure whole frames and remember."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import platewise
from platewise import PlateResults, SettingError
from platewise.models import Inputs, find_frames

STEPS = '''
import numpy as np
import platewise

class Double(platewise.Encoder):
    """Twice a column, and what the frames of a site add up to."""
    name = "double"

    def reads_columns(self, layout):
        return ["Cells_Mean_ER"]

    def columns(self, layout):
        return {"Cells": ["Double"]}

    def measure(self, frame, fit):
        return {"Cells": 2 * frame.column("Cells_Mean_ER")[:, None]}

    def frame_columns(self, layout):
        return ["Top", "TimeSum"]

    def measure_frame(self, frame, fit):
        frame.memory["double"] = frame.memory.get("double", 0) + frame.time
        return np.array([frame.images["ER"].max(), frame.memory["double"]])

@platewise.hookimpl
def platewise_encoders():
    return [Double]
'''


@pytest.fixture
def steps(workspace):
    workspace.recipe.write_text(
        'plugins = ["steps.py"]\nencoders = ["double"]\n' + workspace.recipe.read_text()
    )
    (workspace.directory / "steps.py").write_text(STEPS)
    return workspace.directory / "steps.py"


def test_single_file_plugin_runs_on_workers_and_an_edit_changes_its_identity(workspace, steps):
    plate = workspace.write_plate(sites=3, times=3, faults={("A01", 2): "blur"})
    workspace.run_plates(plate)
    results = PlateResults(workspace.out / "plate")
    cells = results.cells("A01")
    assert (cells["Cells_Double"] == 2 * cells["Cells_Mean_ER"]).all()
    assert "Image_Top" not in cells.columns
    assert results.sites().filter(Metadata_Well="A02")["Image_TimeSum"].to_list() == [0, 1, 3] * 3
    tops = [workspace.simulate_images("A01", site, time=2)["ER"].max() / 65535 for site in (1, 3)]
    assert results.wells()["Image_Top"][0] == pytest.approx(np.mean(tops))

    steps.write_text(STEPS.replace("2 *", "3 *"))
    with pytest.raises(SettingError, match=r"\(double\.source.*--overwrite"):
        workspace.run_plates(plate)


def test_measure_repeats_a_frames_features_for_each_object(workspace, steps):
    labels = np.kron([[5, 0], [0, 9]], np.ones((8, 8), int))
    table = platewise.measure(
        {"DNA": labels / 100, "ER": labels / 10}, {"Cells": labels}, recipe=workspace.recipe
    )
    assert table["Cells_Double"].to_list() == pytest.approx([1.0, 1.8])
    assert table["Image_Top"].to_list() == pytest.approx([0.9, 0.9])
    assert table["Image_Top"].dtype == pl.Float64


def test_missing_input_column_is_rejected(workspace, steps):
    with pytest.raises(SettingError, match="'double' reads the column Cells_Mean_ER"):
        workspace.run_plates(workspace.write_plate(), settings={"featurizers": []})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\nx.y\n", r"steps\.py, line 2 does not load\. AttributeError"),
        ("def", "SyntaxError"),
        ("x = 1", "It gives no steps"),
        (None, "FileNotFoundError"),
    ],
)
def test_invalid_plugin_file_is_rejected(workspace, steps, source, message):
    steps.write_text(source) if source else steps.unlink()
    with pytest.raises(SettingError, match=message):
        platewise.load_recipe(workspace.recipe)


def test_model_reads_a_tracked_run_with_the_fit_of_its_local_corrector(workspace, steps):
    example = Path(platewise.__file__).parent / "scaffold/examples/corrector.py"
    steps.write_text(example.read_text().replace('fit_scope = "plate"', 'fit_scope = "output"'))
    recipe = platewise.load_recipe(workspace.recipe, {"encoders": [], "correctors": ["example"]})
    workspace.run_plates(workspace.write_plate(wells=["A01"], sites=1, times=2), recipe=recipe)
    assert PlateResults(workspace.out / "plate").is_tracked
    frame = find_frames(Inputs((workspace.out,), recipe))[0].read()
    assert frame.images["ER"].min() == 0 < frame.raw("ER").min()
