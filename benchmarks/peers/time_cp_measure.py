"""Print the minimum CPU seconds of each feature family in cp_measure as JSON. Run this in its environment.

    time_cp_measure.py DIRECTORY [--repeat 3]

DIRECTORY contains the images and labels, and the work equals that of cp_reference.py with its defaults.
"""

import argparse
import inspect
import json
import time
import timeit
import warnings
from itertools import combinations, product
from pathlib import Path

import cp_measure
import numpy as np
import tifffile
from cp_measure import bulk
from cp_measure.core.measurecolocalization import get_correlation_overlap


def call_function(function, *arguments, **options):
    """Call `function` with only the options that it accepts."""
    parameters = inspect.signature(function).parameters
    return function(*arguments, **{key: value for key, value in options.items() if key in parameters})


def list_family_calls(images, labels):
    """Return the calls of each family, as (function, arguments, options)."""
    cp_measure.set_accelerator("numba")
    core = call_function(bulk.get_core_measurements, legacy=True, sanitize=False)
    paired = {
        "overlap": get_correlation_overlap,
        **call_function(bulk.get_correlation_measurements, sanitize=False),
    }
    neighbors, within = bulk.get_multimask_measurements()["neighbors"], "Within a specified distance"

    def list_channel_calls(name, *variants):
        return [
            (core[name], pair, options) for pair in product(labels.values(), images) for options in variants
        ]

    return {
        "shape": [
            (core[name], (objects, None), {"calculate_advanced": False, "new_features": False})
            for name, objects in product(("sizeshape", "zernike", "feret"), labels.values())
        ],
        "intensity": list_channel_calls("intensity", {}),
        "texture": list_channel_calls("texture", {"scale": 3}, {"scale": 5}, {"scale": 10}),
        "granularity": list_channel_calls("granularity", {"subsample_size": 0.5, "image_sample_size": 0.5}),
        "radial": list_channel_calls("radial_distribution", {}),
        "colocalization": [
            (paired[name], (*pair, objects), {"scale_max": 65535})
            for name in ("pearson", "manders_fold", "rwc", "overlap", "costes")
            for pair, objects in product(combinations(images, 2), labels.values())
        ],
        "neighbors": [
            (neighbors, (labels[name], labels[name]), {"distance_method": method, "distance": distance})
            for name, method, distance in (
                ("cells", within, 5),
                ("cells", "Adjacent", 5),
                ("nuclei", within, 1),
            )
        ],
    }


def time_calls(calls, repeat):
    def run_calls():
        for function, arguments, options in calls:
            call_function(function, *arguments, **options)

    # One extra run, because the first includes compilation.
    return min(timeit.repeat(run_calls, number=1, repeat=1 + repeat, timer=time.process_time))


def main():
    warnings.filterwarnings("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--repeat", type=int, default=1)
    options = parser.parse_args()
    images = [
        tifffile.imread(options.directory / f"{name}.tif") for name in ("AGP", "DNA", "ER", "Mito", "RNA")
    ]
    images = [image if image.dtype.kind == "f" else image / np.float32(65535) for image in images]
    labels = {
        name: tifffile.imread(options.directory / f"{name}.tif").astype(np.int32)
        for name in ("nuclei", "cells", "cytoplasm")
    }
    print(
        json.dumps(
            {
                name: time_calls(calls, options.repeat)
                for name, calls in list_family_calls(images, labels).items()
            }
        )
    )


if __name__ == "__main__":
    main()
