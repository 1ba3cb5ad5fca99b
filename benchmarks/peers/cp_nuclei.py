"""Segment the nuclei of each TIFF in a directory with CellProfiler, and write them to NAME.npy.

Run this in CellProfiler's environment. The settings are those of the JUMP pipeline, with a size range and a
minimum threshold that suit BBBC039.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tifffile
from cp_reference import build_segmentation_steps, run_steps, set_values

timings = {}
for path in sorted(Path(sys.argv[1]).glob("*.tif")):
    steps = build_segmentation_steps(SimpleNamespace(diameter=[10, 90]))[:2]
    set_values(steps[1][1][0].threshold, threshold_range=(0.001, 1))
    object_set, _ = run_steps(steps, {"DNA": tifffile.imread(path)}, {}, timings, None)
    np.save(path.with_suffix(".npy"), object_set.get_objects("NucleiIncludingEdges").segmented)
print(json.dumps({step: sum(seconds) for step, seconds in timings.items()}))
