"""Report the fraction of `platewise.measure`'s values that equal CellProfiler's stored or recomputed ones.

    python benchmarks/agreement.py --cellprofiler CP [--cases NAME ...] [--cache DIRECTORY] [--explain]

Values agree within rtol 1e-4 and atol 1e-6, or if neither is finite. A different value counts as tied,
and is excluded from the fraction, only if breaking a tie in another way reproduces it. See ties.py.
"""

import argparse
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import tifffile
from common import get_shared_path, print_table
from fields import FAMILIES, Field, run_peer
from ties import TieChecker

import platewise

FAMILY_BY_PREFIX = {
    "AreaShape": "shape",
    "Number": "shape",
    "Intensity": "intensity",
    "Location": "intensity",
    "Texture": "texture",
    "Granularity": "granularity",
    "RadialDistribution": "radial",
    "Correlation": "colocalization",
    "Neighbors": "neighbors",
}
STORED_WELLS = ("D14", "M02", "A21")


def load_cropped_field(well, height, width):
    """Load the bottom right corner of a field, with objects renumbered without gaps for CellProfiler."""
    field = Field.from_cpjump1(well)
    return Field(
        {name: image[-height:, -width:] for name, image in field.images.items()},
        {
            name: np.unique(labels[-height:, -width:], return_inverse=True)[1].astype(np.uint16)
            for name, labels in field.labels.items()
        },
    )


def load_bbbc013_field(stem):
    """Load two 8-bit channels, and segment their nuclei and cells with platewise."""
    images = {
        name: tifffile.imread(get_shared_path(f"bbbc013/images/Channel{number}-{stem}.tif"))
        for number, name in enumerate(("RNA", "DNA"), 1)
    }
    labels = platewise.segment(images)
    return Field(images, {name: labels[name] for name in ("Nuclei", "Cells")})


def convert_to_12_bits(field):
    """Rescale the images to fill the range of a 12-bit camera."""
    return Field({name: np.minimum(image // 4, 4095) for name, image in field.images.items()}, field.labels)


def invert_er_channel(field):
    return Field(field.images | {"ER": field.images["ER"].max() - field.images["ER"]}, field.labels)


CASES = {
    **{well: (partial(Field.from_cpjump1, well), {}) for well in STORED_WELLS},
    "sparse": (lambda: Field.from_cpjump1("D08"), {}),
    "other well": (lambda: Field.from_cpjump1("F10"), {}),
    "corrected": (lambda: Field.from_cpjump1("E18").apply_flat_field(), {}),
    "truncated objects, odd size": (lambda: load_cropped_field("M02", 533, 471), {}),
    "12 bits": (lambda: convert_to_12_bits(load_cropped_field("A21", 500, 502)), {"bit_depth": 12}),
    "anticorrelated": (lambda: invert_er_channel(load_cropped_field("D14", 400, 400)), {}),
    "8 bits": (lambda: load_bbbc013_field("01-A-01"), {}),
    "8 bits, accurate Costes": (lambda: load_bbbc013_field("12-A-12"), {"colocalization.costes": "accurate"}),
    "options on": (
        lambda: load_cropped_field("F10", 450, 403).apply_flat_field(),
        {
            "shape.advanced": True,
            "radial.zernike": "magnitudes-and-phases",
            "granularity.subsample": 0.25,
            "granularity.background_subsample": 0.25,
            "colocalization.costes": "fast",
        },
    ),
    "other settings": (
        lambda: load_cropped_field("E18", 487, 512),
        {
            "texture.scales": "1,7,25",
            "texture.levels": 64,
            "granularity.subsample": 0.7,
            "granularity.background_subsample": 0.3,
            "granularity.radius": 6,
            "granularity.length": 9,
            "radial.bins": 6,
            "colocalization.threshold": 40,
        },
    ),
    "no subsampling": (
        lambda: load_cropped_field("D14", 301, 350),
        {"granularity.subsample": 1, "granularity.background_subsample": 1},
    ),
    "fixed rings, distant neighbors": (
        lambda: load_cropped_field("M02", 420, 380),
        {"radial.scaled": False, "radial.maximum_radius": 30, "neighbors.distances": "12,expanded"},
    ),
}


def compare_features(field, settings, directory, explain):
    """Count the values by family and by outcome: "equal", "tied" or "different"."""
    table = platewise.measure(field.images, field.labels, settings=settings)
    counts = Counter()
    for compartment, labels in field.labels.items():
        objects = platewise.Objects(labels)
        rows = table.filter(pl.col("Metadata_ObjectNumber").is_in(objects.ids))
        reference = pl.read_parquet(directory / f"{compartment}.parquet").drop("ObjectNumber")
        ties = TieChecker(field.images, objects, reference, settings)
        for column in reference:
            family = FAMILY_BY_PREFIX[column.name.split("_")[0]]
            actual, expected = rows[f"{compartment}_{column.name}"].to_numpy(), column.to_numpy()
            equal = np.isclose(actual, expected, rtol=1e-4, atol=1e-6) | ~(
                np.isfinite(actual) | np.isfinite(expected)
            )
            counts[family, "equal"] += equal.sum()
            for i in np.flatnonzero(~equal).tolist():
                is_tied = ties.is_tie(column.name, i)
                counts[family, "tied" if is_tied else "different"] += 1
                if explain and not is_tied:
                    print(f"{compartment} {objects.ids[i]} {column.name}: {actual[i]}, not {expected[i]}")
    return counts


def format_agreement(counts, family):
    equal, ties, different = (counts[family, outcome] for outcome in ("equal", "tied", "different"))
    percentage = np.floor(1e4 * equal / (equal + different)) / 100
    return f"{percentage:g}% of {equal + different:,}" + (f", {ties:,} tied" if ties else "")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cellprofiler", type=Path, required=True, help="a venv with CellProfiler")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--cache", type=Path, help="a directory in which to store and reuse the references")
    parser.add_argument("--explain", action="store_true", help="list the values that differ")
    options = parser.parse_args()

    results = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for case in options.cases:
            make_field, settings = CASES[case]
            field, directory = make_field(), (options.cache or Path(temporary_directory)) / case
            if case in STORED_WELLS:
                directory = get_shared_path(f"cpjump1/cellprofiler/{case}")
            elif not (directory / "Cells.parquet").exists():
                directory.mkdir(parents=True, exist_ok=True)
                field.write_tiffs(directory)
                flags = [
                    f"--{key.split('.')[-1].replace('_', '-')}={value}" for key, value in settings.items()
                ]
                run_peer(
                    options.cellprofiler,
                    "cp_reference.py",
                    directory,
                    "--labels",
                    directory,
                    "-o",
                    directory,
                    *flags,
                )
            labels = {name: tifffile.imread(directory / f"{name.lower()}.tif") for name in field.labels}
            results[case] = compare_features(
                Field(field.images, labels), settings, directory, options.explain
            )
    results["all"] = sum(results.values(), Counter())
    rows = [
        [case, *(format_agreement(counts, family) for family in FAMILIES)] for case, counts in results.items()
    ]
    print_table(["Case", *FAMILIES], rows, title="Values equal to CellProfiler's")


if __name__ == "__main__":
    main()
