"""Tests that the manual covers all hooks, steps and settings, and refers only to names that exist."""

import re
from pathlib import Path

import pytest
import typer

import platewise
from platewise.cli.app import app
from platewise.recipes import hookspecs
from platewise.recipes.recipe import RecipeSettings
from platewise.recipes.registry import HOOKS, Registry
from platewise.settings import parse_assignments


@pytest.mark.parametrize("kind", HOOKS)
def test_each_hook_has_docs_and_an_example(kind, manual):
    assert getattr(hookspecs, HOOKS[kind]).__doc__
    (guide,) = (page.path.read_text() for page in manual if page.path.stem == "plugins")
    assert f"`{HOOKS[kind]}`" in guide
    assert f"scaffold/examples/{kind}.py" in guide


def test_manual_lists_all_built_in_steps_and_top_level_keys(manual):
    text = "".join(page.path.read_text() for page in manual)
    steps = [step.name for plugin in platewise.plugins() for step in plugin.steps]
    assert [name for name in steps if not re.search(rf"[`\"=, ]{name}[`\", \n]", text)] == []
    assert [key for key in RecipeSettings.model_fields if f"`{key}`" not in text] == []


def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.path.read_text()):
        file = page.path.parent / target if target else page.path
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_documented_commands_and_recipes_are_valid(page):
    if page.path.stem == "plugins":
        platewise.new_plugin("quick-look")
    program = typer.main.get_command(app)
    for block in page.blocks:
        assert block.language in ("sh", "python", "toml", "text", "ini"), (
            "test_examples.py would skip this block"
        )
        if block.language == "toml":
            Path("recipe.toml").write_text(block.text)
            platewise.load_recipe("recipe.toml")
        for name, *arguments in block.commands:
            parameters = program.commands[name].make_context(name, arguments).params
            settings = parse_assignments(parameters.get("assignments") or ())
            if name in ("run", "screen") and page.path.stem != "plugins":
                platewise.load_recipe(settings=settings)
            elif name == "train" and parameters["kind"] != "KIND":
                model_settings = {
                    key: value
                    for key, value in settings.items()
                    if "." not in key and key not in RecipeSettings.model_fields
                }
                Registry.from_entry_points().get_step_class("model", parameters["kind"]).parse(model_settings)
