"""Convex hulls and minimum enclosing circles of objects."""

from typing import NamedTuple

import numpy as np

from platewise import Objects, kernel


class Hulls(NamedTuple):
    """Convex hulls. Object ``i`` has ``vertices[offsets[i]:offsets[i + 1]]``, no three of them collinear."""

    vertices: np.ndarray
    """int64 (row, column) relative to the bounding box, ordered down the left side and up the right side."""
    offsets: np.ndarray


def compute_convex_hulls(objects: Objects) -> Hulls:
    """Compute the convex hull of each object's pixel centers. A line has two vertices, and a pixel one."""
    vertices = np.empty((2 * len(objects.runs) + 1, 2), np.int64)
    hulls = Hulls(vertices, np.zeros(len(objects) + 1, np.int64))
    _build_monotone_chains(objects.runs, objects.run_offsets, objects.boxes, *hulls)
    return hulls


def compute_enclosing_circles(hulls: Hulls) -> np.ndarray:
    """Return (objects, 3): the row and column of each center relative to the bounding box, and the radius."""
    circles = np.empty((len(hulls.offsets) - 1, 3))
    _find_minimum_circles(*hulls, circles)
    return circles


@kernel
def _build_monotone_chains(
    runs: np.ndarray, run_offsets: np.ndarray, boxes: np.ndarray, vertices: np.ndarray, offsets: np.ndarray
) -> None:
    """Run Andrew's monotone chain over the first pixel of each row, then in reverse over the last pixels."""
    end = 0
    for i in range(len(boxes)):
        first_run, run_count = run_offsets[i], run_offsets[i + 1] - run_offsets[i]
        chain_start, last_row = end, -1
        for k in range(2 * run_count + 1):
            if k == run_count:
                chain_start, last_row = end - 1, -1
            is_closing, is_right_side = k == 2 * run_count, run_count <= k < 2 * run_count
            run = first_run if is_closing else first_run + (2 * run_count - 1 - k if is_right_side else k)
            if runs[run, 0] == last_row and not is_closing:
                continue
            last_row = runs[run, 0]
            y, x = last_row - boxes[i, 0], (runs[run, 2] - 1 if is_right_side else runs[run, 1]) - boxes[i, 1]
            while end - chain_start >= 2 and not (is_closing and end - offsets[i] == 2):
                y0, x0 = vertices[end - 2, 0], vertices[end - 2, 1]
                if (vertices[end - 1, 0] - y0) * (x - x0) > (vertices[end - 1, 1] - x0) * (y - y0):
                    break
                end -= 1
            if not is_closing and (k == 0 or y != vertices[end - 1, 0] or x != vertices[end - 1, 1]):
                vertices[end, 0], vertices[end, 1] = y, x
                end += 1
        offsets[i + 1] = end


@kernel
def _find_minimum_circles(vertices: np.ndarray, offsets: np.ndarray, circles: np.ndarray) -> None:
    """Find each minimum enclosing circle with Chrystal's algorithm.

    Select the vertex at which the current chord subtends the smallest angle. Either the chord or that
    triangle defines the circle, or the side opposite the triangle's obtuse angle becomes the next chord.
    """
    for i in range(len(circles)):
        y, x = vertices[offsets[i] : offsets[i + 1], 0], vertices[offsets[i] : offsets[i + 1], 1]
        a, b = 0, min(1, len(y) - 1)
        while True:
            dy, dx = y[b] - y[a], x[b] - x[a]
            apex, dot, cross = -1, 0, 1  # dot / |cross| is the angle's cotangent
            for c in range(len(y)):
                ay, ax, by, bx = y[a] - y[c], x[a] - x[c], y[b] - y[c], x[b] - x[c]
                if float(ay * by + ax * bx) * abs(cross) > float(dot) * abs(ay * bx - ax * by):
                    apex, dot, cross = c, ay * by + ax * bx, ay * bx - ax * by
            if apex >= 0 and (y[apex] - y[a]) * dy + (x[apex] - x[a]) * dx < 0:
                a = apex
            elif apex >= 0 and (y[apex] - y[b]) * dy + (x[apex] - x[b]) * dx > 0:
                b = apex
            else:
                break
        row_offset, column_offset = (
            (dy * cross - dx * dot) / (2 * cross),
            (dx * cross + dy * dot) / (2 * cross),
        )
        circles[i, 0], circles[i, 1] = y[a] + row_offset, x[a] + column_offset
        circles[i, 2] = np.sqrt(row_offset * row_offset + column_offset * column_offset)
