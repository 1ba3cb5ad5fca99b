"""Run the commands, recipes and Python code of each page in order, on the inputs from conftest.py."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import polars as pl
import tifffile

import platewise
from platewise.cli.app import app
from platewise.engine.plate_outputs import PlateOutputs
from platewise.testing import simulate_field, simulate_plate

NOT_EXECUTED = re.compile(
    r"://|\[cluster\]"  # a server or a cluster
    r"|=pretrained|=cellpose|monet-folder"  # a download
    r"|benchmarks/|\.\./shared"  # external data and long training
    r"|train KIND"  # the synopsis
)
GUIDES = ("README", "first-plate", "plugins")
"""These pages run verbatim. Elsewhere examples are independent, so runs overwrite and skip the report."""
RECIPE_COMMANDS = {
    "encoders": "run plate.zarr --out out",
    "incoming": "run plates --out out --platemap layout.xlsx",
    "plugins": "run platewise-demo/simulated.zarr --out file --wells A01",
    "recipes": 'run plate.zarr --out o --channels "AGP,HOECHST 33342,Alexa 488,Mito,RNA" --set bit_depth=16',
    "shape-space": "run plate.zarr --out out",
    "stage-score": "screen results --out out --negative Compound=DMSO --treatment Compound --dose Dose",
    "virtual-staining": "run live.zarr --out out",
}
"""The command that runs each page's recipe."""


def test_examples_run(
    page, inputs, fast_training_settings, inline_pool, install_plugin, monkeypatch, request
):
    name, namespace = page.path.stem, {"__name__": "__main__", "platewise": platewise}
    if name not in GUIDES:
        monkeypatch.setattr(PlateOutputs, "write_report", lambda self: self.directory.report_path.touch())

    def copy_inputs(text):
        output_names = re.findall(r'(?:--out |out="|^import \S+ )([\w.-]+)', text)
        for word in set(re.findall(r"[\w.-]+", text)) - set(output_names):
            inputs.copy_input(page, word)

    def run_command(arguments):
        copy_inputs(" ".join(arguments))
        if arguments[0] == "train":
            arguments += [
                f"--set={key}={value}" for key, value in fast_training_settings.get(arguments[1], {}).items()
            ]
        elif arguments[0] == "run" and name not in GUIDES:
            arguments += ["--overwrite"]
        if arguments == ["demo"]:  # installation.py tests the real demo and plugin installation
            simulate_plate("platewise-demo/simulated.zarr", wells=["A01", "A02"], sites=1, size=128)
            install_plugin("bright_spots", Path("bright-spots/src/bright_spots/__init__.py").read_text())
            request.addfinalizer(lambda: sys.modules.pop("bright_spots", None))
        else:
            assert not app(arguments, standalone_mode=False), arguments

    for block in page.blocks:
        if NOT_EXECUTED.search(block.text):
            continue
        if block.language == "python":
            copy_inputs(block.text)
            Path("example.py").write_text(block.text)  # pydantic reads the source for attribute docstrings
            namespace = runpy.run_path("example.py", namespace)
        elif block.language == "toml":
            Path("recipe.toml").write_text(block.text)
            copy_inputs(" ".join(re.findall(r'(?:model|recipe) = "(.*)"', block.text)))
            if name == "incoming":  # its recipes have different layouts of the output directory
                shutil.rmtree("out", ignore_errors=True)
            run_command([*shlex.split(RECIPE_COMMANDS[name]), "--recipe", "recipe.toml"])
        for arguments in block.commands:
            run_command(arguments)
    # Run the steps that the page leaves to the reader, and verify the outputs.
    if page.blocks and (check := globals().get(f"check_{name.replace('-', '_')}")):
        check(page, install_plugin)


def get_plugin_source(page):
    return next(block.text for block in page.blocks if "hookimpl" in block.text)


def check_first_plate(page, install_plugin):
    import ngio

    assert pl.read_csv("screen/hits.csv").filter(Metadata_Compound="Roundamycin")["Hit"].all()
    scores = dict(pl.read_csv("scores.csv").group_by("Metadata_Compound").agg(pl.mean("Score")).rows())
    assert scores["DMSO"] < 0.5 < scores["Roundamycin"]
    container = ngio.open_ome_zarr_container("incoming/Plate1.zarr/A/01/0")
    assert any(container.get_label(name).get_as_numpy().any() for name in container.list_labels())


def check_plugins(page, install_plugin):
    assert pl.read_parquet("mine/simulated/wells.parquet")["Cells_BrightSpots_BrightShare_DNA"].min() > 0


def check_importing(page, install_plugin):
    Path("acme").mkdir()
    Path("acme/acme.ini").touch()
    tifffile.imwrite("acme/B2-DNA.tif", simulate_field().images["DNA"] >> 4)
    install_plugin("acme_importer", get_plugin_source(page))
    platewise.import_plate("acme", "acme.zarr")
    assert list(platewise.plates.open_plate("acme.zarr").wells) == ["B02"]


def check_incoming(page, install_plugin):
    assert sorted(pl.read_parquet("out/screen/hits.parquet")["Treatment"]) == ["Referencin", "Roundamycin"]


def check_screening(page, install_plugin):
    install_plugin("custom_scorer", get_plugin_source(page))
    settings = {"scorers": "defaults,brightness"}
    result = platewise.screen(
        "results", out="custom", negative="Compound=DMSO", treatment="Compound", settings=settings
    )
    assert result.hits()["Brightness"].min() > 0


def check_models(page, install_plugin):
    install_plugin("denoiser", get_plugin_source(page))
    simulate_plate("plate.zarr", wells=["A01", "A02"], sites=1, size=128)
    errors = platewise.train("denoiser", "plate.zarr", out="model", settings={"steps": 30}).trained.validation
    assert errors["error"][-1] < errors["error"][0]
    assert "held-out" in platewise.explain("model", "plate.zarr", out="page").read_text()
    settings = {"correctors": "denoiser", "denoiser.model": "model", "featurizers": "intensity"}
    assert platewise.run("plate.zarr", out="out", settings=settings).complete
