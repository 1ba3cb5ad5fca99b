"""Benchmark every command and public function on a small input, a usual one, and one ten times as large.

python benchmarks/everything.py [commands functions models peers] [--cellprofiler CP] [--cp-measure CPM]

Each is timed on one core. The baseline for a command is linear growth: ten times the input may take ten times
as long, and no more memory if the command streams. `peers` runs the comparisons with other libraries.
"""

import itertools
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import tifffile
from common import print_growth, print_table, select_parts
from processes import build_affinity_options, run_platewise

from platewise.plates import format_well, get_well_position
from platewise.testing import build_demo_layout, simulate_field

PLATE_SIZES = {"small": (24, 1), "usual": (96, 1), "ten times": (240, 4)}
"""The number of wells and of sites per well. Each site is 256 x 256 x 5."""
DESIGN = ("--negative", "Compound=DMSO", "--treatment", "Compound", "--dose", "Dose")
MODELS = {
    "stage-score": ["label=Compound", "weights=DMSO:0,Referencin:1"],
    "shape-latent": ["steps=20"],
    "shape-classifier": ["label=Control"],
    "spd-dictionary": ["steps=20", "channels=AGP"],
    "morphogenie": ["steps=20", "gan_steps=5"],
    "autoencoder": ["steps=20"],
    "unet": ["steps=20"],
    "trajectory": ["root=Compound=DMSO", "columns=Cells_AreaShape_*", "standardize=true"],
    "virtual-stain": ["steps=20", "brightfield=AGP", "stains=DNA,RNA"],
}


def write_microscope_directory(directory, wells, sites):
    """Write TIFFs with Opera file names that cycle through the demo's treatments, and their plate map."""
    (directory / "images").mkdir(parents=True)
    lines = ["Well,Compound,Dose,Control"]
    for index, treatment in zip(range(wells), itertools.cycle(build_demo_layout().values())):
        well = format_well(index // 24 + 1, index % 24 + 1)
        lines.append(f"{well},{treatment.compound},{treatment.dose},{treatment.control or 'no'}")
        for site in range(1, sites + 1):
            field = simulate_field(seed=(index, site), size=256, phenotype=treatment.phenotype, vignette=0.25)
            stem = "r{:02}c{:02}f{:02}p01".format(*get_well_position(well), site)
            for number, image in enumerate(field.images.values(), 1):
                tifffile.imwrite(directory / f"images/{stem}-ch{number}sk1fk1fl1.tiff", image)
    (directory / "map.csv").write_text("\n".join(lines))


def prepare_inputs(temporary_directory, size):
    """Write the inputs for `size` once. Return their directory and the import and run commands."""
    directory = temporary_directory / size
    if not directory.exists():
        write_microscope_directory(directory, *PLATE_SIZES[size])
    return directory, {
        "import": ("import", "images", "plate.zarr", "--channels", "AGP,DNA,ER,Mito,RNA", "--pixel-size", 1),
        "run": ("run", "plate.zarr", "--out", "results", "--platemap", "map.csv"),
    }


def measure_command(directory, *arguments):
    usage = run_platewise(*arguments, cwd=directory, **build_affinity_options(1))
    print(f"{directory.name}: {usage.seconds:.1f} s for", *arguments[:2], file=sys.stderr)
    return usage.seconds, max(usage.megabytes, usage.child_megabytes)


def run_script(script, *arguments):
    cores = build_affinity_options(2 if script == "engine.py" else 1)
    subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True, **cores)


def benchmark_commands(temporary_directory, options):
    usages = defaultdict(list)
    for size in PLATE_SIZES:
        directory, commands = prepare_inputs(temporary_directory, size)
        commands |= {
            "run, with nothing to do": commands["run"],
            "inspect": ("inspect", "plate.zarr"),
            "status": ("status", "results"),
            "screen": ("screen", "results", "--out", "screen", *DESIGN),
            **{
                f"export --to {target}": ("export", "results", "--to", target)
                for target in ("csv", "anndata", "plate")
            },
        }
        for name, arguments in commands.items():
            usages[name].append(measure_command(directory, *arguments))
    print_growth("Commands", usages)
    commands_without_input = (["--help"], ["plugins"], ["plugins", "new", "mine"], ["demo"])
    print_table(
        ["", "Seconds", "MB"],
        [
            [" ".join(arguments), *measure_command(temporary_directory, *arguments)]
            for arguments in commands_without_input
        ],
    )


def benchmark_functions(temporary_directory, options):
    run_script("functions.py")


def benchmark_models(temporary_directory, options):
    usages = defaultdict(list)
    for size in PLATE_SIZES:
        directory, commands = prepare_inputs(temporary_directory, size)
        run_platewise(*commands["import"], cwd=directory)
        shape_options = ("--out", "shapes", "--set", "featurizers=shape,intensity,morphometry")
        run_platewise(*commands["run"], *shape_options, cwd=directory)
        for kind in options.kinds:
            settings = [argument for setting in MODELS[kind] for argument in ("--set", setting)]
            source = "plate.zarr" if kind == "virtual-stain" else "shapes"
            usages[f"train {kind}"].append(
                measure_command(directory, "train", kind, source, "--out", kind, *settings)
            )
            for command in ("apply", "explain"):
                arguments = (command, f"./{kind}", source, "--out", f"{kind}-{command}")
                usages[f"{command} {kind}"].append(measure_command(directory, *arguments))
    print_growth("Models, with a few training steps", usages)


def benchmark_peers(temporary_directory, options):
    cellprofiler = ["--cellprofiler", options.cellprofiler] if options.cellprofiler else []
    cp_measure = ["--cp-measure", options.cp_measure] if options.cp_measure else []
    for script, *arguments in (
        ("features.py", *cellprofiler, *cp_measure),
        ("engine.py", *cellprofiler),
        ("importing.py",),
        ("screening.py", "speed", "scale"),
        ("spd.py", "speed", "featurizer"),
        ("live_cells.py", "speed"),
    ):
        run_script(script, *arguments)


if __name__ == "__main__":
    parts, options = select_parts(
        benchmark_commands,
        benchmark_functions,
        benchmark_models,
        benchmark_peers,
        kinds={"nargs": "+", "choices": MODELS, "default": list(MODELS)},
        cellprofiler={"type": Path, "help": "a venv with cellprofiler-fast"},
        cp_measure={"type": Path, "help": "a venv with cp_measure"},
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in parts:
            part(Path(temporary_directory), options)
