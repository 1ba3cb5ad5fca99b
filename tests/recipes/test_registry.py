import numpy as np
import pytest

import platewise

PLUGIN_SOURCE = """
import platewise

class Area(platewise.Featurizer):
    name = "area"
    factor: float = 1

    def columns(self, layout):
        return {name: ["Custom_Area"] for name in layout.compartments}

    def measure(self, frame, fit):
        return {name: frame.objects(name).area[:, None] * self.factor for name in frame.layout.compartments}

@platewise.hookimpl
def platewise_featurizers():
    return [Area]
"""


def test_selects_third_party_step_by_name(install_plugin):
    install_plugin("areas", PLUGIN_SOURCE)
    settings = {"featurizers": "area", "area.factor": "2"}
    table = platewise.measure({}, {"Spots": np.array([[0, 5, 5], [9, 0, 0]])}, settings=settings)
    assert table["Metadata_ObjectNumber", "Spots_Custom_Area"].rows() == [(5, 4), (9, 2)]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import no_such_module", "no_such_module"),
        ("x = 1\nx.y", "aaa_broken.py, line 2"),
        ("raise SystemExit('goodbye')", "goodbye"),
        (
            PLUGIN_SOURCE.replace("platewise_featurizers", "platewise_featuriser"),
            "unknown hook 'platewise_featuriser'",
        ),
        (PLUGIN_SOURCE.replace("platewise_featurizers", "platewise_segmenters"), "not a Segmenter class"),
        (PLUGIN_SOURCE.replace("@platewise.hookimpl", ""), "hookimpl"),
        (PLUGIN_SOURCE.replace('"area"', '"texture"'), "second featurizer named 'texture'"),
        (PLUGIN_SOURCE.replace("def measure", "def mesure"), "lacks the method measure"),
        (PLUGIN_SOURCE.replace("return [Area]", "return 1 / 0"), "ZeroDivisionError"),
    ],
)
def test_reports_load_error_and_loads_other_plugins(install_plugin, caplog, source, reason):
    install_plugin("aaa_broken", source)
    install_plugin("working", PLUGIN_SOURCE.replace('"area"', '"size"'))
    plugins = {plugin.name: plugin for plugin in platewise.plugins()}
    assert reason in plugins["aaa_broken"].error
    assert "aaa_broken" in caplog.text
    assert plugins["working"].steps
    assert plugins["texture"].steps
    with pytest.raises(platewise.SettingError, match="'aaa_broken' did not load"):
        platewise.load_recipe().step("featurizer", "area")
