"""Tests of whether a different CellProfiler value is explained by breaking a tie in another way."""

from itertools import product

import numpy as np
from scipy import ndimage, special
from skimage.graph import MCP_Geometric

import platewise
from platewise_plugins._shared.geometry.hull import compute_convex_hulls, compute_enclosing_circles


def is_close(actual, expected):
    return np.isclose(actual, expected, rtol=1e-4, atol=1e-6)


class TieChecker:
    """Checks the ties of one compartment. `reference` is CellProfiler's table, with one row per object."""

    def __init__(self, images, objects: platewise.Objects, reference, settings):
        self.images, self.objects, self.reference, self.settings = images, objects, reference, settings
        self.circles = compute_enclosing_circles(compute_convex_hulls(objects))
        self.center_tie_cache = {}

    def is_tie(self, column, i):
        if column.startswith("Location_MaxIntensity"):
            return self.is_maximum_tie(column.split("_")[-1], i)
        if "Zernike" in column:
            return self.is_circle_tie(column, i)
        if column.startswith("RadialDistribution"):
            if i not in self.center_tie_cache:
                self.center_tie_cache[i] = self.is_center_tie(i)
            return self.center_tie_cache[i]
        return False

    def is_maximum_tie(self, channel, i):
        box, mask = self.objects.crop(i)
        values = self.images[channel][box][mask]
        peaks = (np.argwhere(mask) + self.objects.boxes[i, :2])[values == values.max()].tolist()
        expected = [self.reference[i, f"Location_MaxIntensity_{axis}_{channel}"] for axis in "YX"]
        return len(peaks) > 1 and expected in peaks

    def is_circle_tie(self, column, i):
        """Test whether dropping a nonempty subset of the pixels on the circle gives the reference value."""
        box, mask = self.objects.crop(i)
        *_, channel, n, m = column.split("_")
        n, m, (*center, radius) = int(n), int(m), self.circles[i]
        z = (np.argwhere(mask) - center) @ [1, 1j] / radius
        terms = z**m * special.eval_jacobi((n - m) // 2, 0, m, 2 * abs(z) ** 2 - 1)
        if column.startswith("AreaShape"):
            terms /= np.pi * radius**2
        else:
            image = self.images[channel]
            terms *= (
                image[box][mask] / mask.sum() / (np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1)
            )
        on_circle = terms[abs(z) > 1 - 1e-11]
        moments = terms.sum() - np.array(list(product((0, 1), repeat=len(on_circle))))[1:] @ on_circle
        values = np.arctan2(moments.real, moments.imag) if "Phase" in column else abs(moments)
        return is_close(values, self.reference[i, column]).any()

    def is_center_tie(self, i):
        """Test each tied center except the last, which platewise uses, on the first channel's `FracAtD`."""
        padded_box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in self.objects.crop(i)[0])
        mask = self.objects.dense[padded_box] == i + 1
        distances = ndimage.distance_transform_edt(mask)
        channel, bins = next(iter(self.images)), self.settings.get("radial.bins", 4)
        expected = [
            self.reference[i, f"RadialDistribution_FracAtD_{channel}_{k + 1}of{bins}"] for k in range(bins)
        ]
        for center in np.argwhere(distances == distances.max())[:-1]:
            paths, _ = MCP_Geometric(np.where(mask, 1.0, -1)).find_costs([center])
            reached = np.isfinite(paths)
            scale = self.settings.get("radial.maximum_radius") or (paths + distances + 0.001)[reached]
            rings = np.minimum(paths[reached] / scale * bins, bins).astype(int)
            sums = np.bincount(rings, self.images[channel][padded_box][reached], bins)
            if is_close(sums[:bins] / sums.sum(), expected).all():
                return True
        return False
