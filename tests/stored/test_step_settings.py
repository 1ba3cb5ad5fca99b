"""The names and defaults of settings are stored in results, models and users' recipes."""

import json
from pathlib import Path

import platewise


def list_defaults(settings_class):
    defaults = {
        name: "required" if field.is_required() else field.get_default(call_default_factory=True)
        for name, field in settings_class.model_fields.items()
    }
    return json.loads(json.dumps(defaults, default=lambda path: path.name))


def test_steps_keep_the_settings_of_0_2_0():
    actual = {}
    for step in (step for plugin in platewise.plugins() for step in plugin.steps):
        actual[f"{step.kind}.{step.name}"] = list_defaults(step)
        if step.kind == "model":
            actual[f"apply.{step.name}"] = list_defaults(step.apply_settings)
    for key, expected in json.loads(Path(__file__).with_name("settings-0.2.0.json").read_text()).items():
        assert {name: actual[key].get(name, "removed") for name in expected} == expected, key
