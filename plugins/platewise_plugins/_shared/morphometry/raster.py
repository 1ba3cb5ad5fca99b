"""Shape measures that need a rasterized object: perimeter, convex hull, inscribed circle and skeleton.

Each object is rasterized into a flat buffer, the canvas, which covers its bounding box and a margin of one
pixel. The 8 directions are numbered clockwise from east, so odd directions are diagonal. The kernels call
each other, and share one file because numba invalidates its cache by file.
"""

import numpy as np

from platewise import Objects, kernel

from ..geometry.hull import compute_convex_hulls

RASTER_MEASURES = ("Perimeter", "InscribeR", "FibLen", "BlebLen", "ConvexArea", "ConvexPerim")

_ROW_STEPS = np.array([0, 1, 1, 1, 0, -1, -1, -1])
_COLUMN_STEPS = np.array([1, 1, 0, -1, -1, -1, 0, 1])
_STEP_LENGTHS = np.hypot(_ROW_STEPS, _COLUMN_STEPS)
_EMPTY, _FILLED, _MARKED = 0, 1, 2


def _build_thinning_table() -> np.ndarray:
    """Map each neighbor bitmask to a bitmask of the 8 passes (Golay alphabet L) that remove the pixel."""
    has_neighbor = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool)
    passes = []
    for outward in (6, 2, 4, 0):
        rotated = np.roll(has_neighbor, -outward, axis=1)
        passes.append(~rotated[:, [7, 0, 1]].any(axis=1) & rotated[:, [3, 4, 5]].all(axis=1))
        passes.append(~rotated[:, [0, 1, 2]].any(axis=1) & rotated[:, [4, 6]].all(axis=1))
    table: np.ndarray = np.packbits(passes, axis=0, bitorder="little")[0]
    return table


_THINNING_TABLE = _build_thinning_table()
_LOWEST_BIT = np.array([(bits & -bits).bit_length() - 1 for bits in range(256)])


def compute_raster_measures(objects: Objects) -> np.ndarray:
    """Return an (objects, `RASTER_MEASURES`) array in pixels. Each object must be 8-connected."""
    canvas_shapes = (objects.boxes[:, 2:] - objects.boxes[:, :2]).astype(np.int64) + 2
    size, max_area = canvas_shapes.prod(axis=1).max(initial=0), objects.area.max(initial=0)
    result = np.zeros((len(objects), len(RASTER_MEASURES)))
    buffers = np.empty((2, size), np.uint8), np.empty(size, np.float32), np.empty((3, max_area + 1), np.int64)
    _measure_objects(
        objects.runs, objects.run_offsets, objects.boxes, *compute_convex_hulls(objects), *buffers, result
    )
    return result


def compute_perimeters(objects: Objects) -> np.ndarray:
    """Return only the Perimeter of `compute_raster_measures`, which takes a tenth of the time to compile."""
    canvases = (np.pad(objects.crop(index)[1], 1).view(np.uint8) for index in range(len(objects)))
    return np.array(
        [
            _trace_boundary(
                canvas.ravel(), _ROW_STEPS * canvas.shape[1] + _COLUMN_STEPS, int(canvas.argmax())
            )
            for canvas in canvases
        ]
    )


@kernel
def _measure_objects(
    runs: np.ndarray,
    run_offsets: np.ndarray,
    boxes: np.ndarray,
    vertices: np.ndarray,
    vertex_offsets: np.ndarray,
    planes: np.ndarray,
    distances: np.ndarray,
    buffers: np.ndarray,
    result: np.ndarray,
) -> None:
    strides, neighbors = _ROW_STEPS.copy(), planes[1]
    for i in range(len(boxes)):
        top, left = boxes[i, 0] - 1, boxes[i, 1] - 1
        height, width = boxes[i, 2] + 1 - top, boxes[i, 3] + 1 - left
        canvas, pixels, count = planes[0, : height * width], buffers[0], 0
        for k in range(8):
            strides[k] = _ROW_STEPS[k] * width + _COLUMN_STEPS[k]
        canvas[:] = _EMPTY
        for run in range(run_offsets[i], run_offsets[i + 1]):
            row_start = (runs[run, 0] - top) * width - left
            for pixel in range(row_start + runs[run, 1], row_start + runs[run, 2]):
                canvas[pixel], pixels[count] = _FILLED, pixel
                count += 1

        result[i, 0] = _trace_boundary(canvas, strides, pixels[0])
        center, radius = _find_inscribed_circle(canvas, height, width, distances)
        result[i, 1] = radius
        skeleton = pixels[: _thin_object(canvas, strides, pixels[:count], neighbors, buffers[1], buffers[2])]
        result[i, 2] = _measure_longest_path(
            canvas, strides, skeleton, neighbors, distances, buffers[1], buffers[2]
        )
        count = 0
        for pixel in skeleton:
            dy, dx = pixel // width - center // width, pixel % width - center % width
            if dy**2 + dx**2 < np.ceil(radius) ** 2:
                _erase_pixel(canvas, strides, pixel, neighbors)
            else:
                pixels[count] = pixel
                count += 1
        result[i, 3] = _measure_longest_path(
            canvas, strides, pixels[:count], neighbors, distances, buffers[1], buffers[2]
        )

        hull = vertices[vertex_offsets[i] : vertex_offsets[i + 1]]
        result[i, 4] = _rasterize_hull(canvas, height, width, hull, buffers[1], buffers[2])
        result[i, 5] = _trace_boundary(canvas, strides, width + 1 + buffers[1, 0])


@kernel
def _trace_boundary(canvas: np.ndarray, strides: np.ndarray, start: int) -> float:
    """Return the length of the outer boundary, and mark each pixel that is 8-adjacent to the exterior.

    `start` is the first pixel in raster order. The length is the estimate of Vossepoel and Smeulders. As in
    MATLAB, a turn from one diagonal direction to another does not count as a corner.
    """
    length, pixel, direction, first_direction = 0.0, start, 7, -1
    canvas[start] = _MARKED
    while True:
        turn = 6
        while turn < 14 and canvas[pixel + strides[(direction + turn) & 7]] == _EMPTY:
            turn += 1
        if turn == 14:
            return 0.0
        previous, direction = direction, (direction + turn) & 7
        if first_direction >= 0 and (direction - previous) & 3 and not direction & previous & 1:
            length -= 0.091
        if pixel == start and direction == first_direction:
            return length
        if first_direction < 0:
            first_direction = direction
        length += 1.406 if direction & 1 else 0.980
        if direction & 1 and canvas[pixel + strides[(direction + 1) & 7]] != _EMPTY:
            canvas[pixel + strides[(direction + 1) & 7]] = _MARKED
        pixel += strides[direction]
        canvas[pixel] = _MARKED


@kernel
def _find_inscribed_circle(
    canvas: np.ndarray, height: int, width: int, vertical: np.ndarray
) -> tuple[int, float]:
    """Return the pixel farthest from the marked pixels, and its distance. Ties go left, then up.

    `vertical` is a buffer for the distances within each column. The distance changes by at most 1 per pixel,
    so most pixels are skipped once a coarse pass over the rows has given a lower bound on the radius.
    """
    vertical[:width] = height + width
    marks, current, previous = canvas[width:], vertical[width:], vertical
    for pixel in range(len(marks)):
        current[pixel] = 0 if marks[pixel] == _MARKED else previous[pixel] + 1
    for row in range(height - 2, 0, -1):
        current, previous = vertical[row * width :], vertical[(row + 1) * width :]
        for x in range(width):
            current[x] = min(current[x], previous[x] + 1)

    max_radius, best_row, best_x = -1.0, 0, 0
    for row_step in (64, 8, 1):
        for row in range(row_step, height - 1, row_step):
            row_start, x = row * width, 1
            while x < width - 1:
                if canvas[row_start + x] == _EMPTY:
                    x += 1
                    continue
                squared, offset = np.float64(vertical[row_start + x]) ** 2, 1
                while offset * offset < squared:
                    dy = min(
                        vertical[row_start + max(x - offset, 0)],
                        vertical[row_start + min(x + offset, width - 1)],
                    )
                    squared = min(squared, np.float64(dy) ** 2 + offset * offset)
                    offset += 1
                radius = np.sqrt(squared)
                if radius > max_radius or (
                    radius == max_radius and x * height + row < best_x * height + best_row
                ):
                    max_radius, best_row, best_x = radius, row, x
                x += max(1, int(max_radius - radius))
    return best_row * width + best_x, max_radius


@kernel(inline="always")
def _erase_pixel(canvas: np.ndarray, strides: np.ndarray, pixel: int, neighbors: np.ndarray) -> None:
    canvas[pixel] = _EMPTY
    for k in range(8):
        neighbors[pixel + strides[k]] &= ~(1 << (k ^ 4))


@kernel
def _thin_object(
    canvas: np.ndarray,
    strides: np.ndarray,
    pixels: np.ndarray,
    neighbors: np.ndarray,
    queue: np.ndarray,
    removed: np.ndarray,
) -> int:
    """Thin until no pass removes a pixel, move the skeleton to the front of `pixels`, and return its size.

    A pixel is marked and in `queue` only while some pass would remove it, so the time is linear in the area.
    """
    count = 0
    for pixel in pixels:
        bits = 0
        for k in range(8):
            bits |= (canvas[pixel + strides[k]] != _EMPTY) << k
        neighbors[pixel], canvas[pixel] = bits, _FILLED
        if _THINNING_TABLE[bits]:
            canvas[pixel], queue[count] = _MARKED, pixel
            count += 1
    pass_index = 0
    while count:
        queued_count, count, removed_count = count, 0, 0
        for j in range(queued_count):
            pixel = queue[j]
            passes = _THINNING_TABLE[neighbors[pixel]]
            is_removed = passes >> pass_index & 1
            canvas[pixel], queue[count], removed[removed_count] = _FILLED + (passes > 0), pixel, pixel
            count, removed_count = count + (passes > 0) - is_removed, removed_count + is_removed
        for pixel in removed[:removed_count]:
            _erase_pixel(canvas, strides, pixel, neighbors)
        for pixel in removed[:removed_count]:
            bits = neighbors[pixel]
            while bits:
                neighbor, bits = pixel + strides[_LOWEST_BIT[bits]], bits & (bits - 1)
                is_enqueued = (canvas[neighbor] == _FILLED) & (_THINNING_TABLE[neighbors[neighbor]] > 0)
                canvas[neighbor], queue[count] = canvas[neighbor] + is_enqueued, neighbor
                count += is_enqueued
        pass_index = (pass_index + 1) & 7
    for pixel in pixels:
        pixels[count] = pixel
        count += canvas[pixel] != _EMPTY
    return count


@kernel
def _measure_longest_path(
    canvas: np.ndarray,
    strides: np.ndarray,
    skeleton: np.ndarray,
    neighbors: np.ndarray,
    distances: np.ndarray,
    visited: np.ndarray,
    queue: np.ndarray,
) -> float:
    """Return the largest geodesic diameter of any component, by repeated sweeps from the farthest pixel."""
    for pixel in skeleton:
        distances[pixel] = np.inf
    max_length = 0.0
    for source in skeleton:
        if distances[source] < np.inf:
            continue
        length, count = -1.0, 0
        while True:
            for pixel in visited[:count]:
                distances[pixel] = np.inf
            distances[source], visited[0], queue[0] = 0, source, source
            count, head, tail = 1, 0, 1
            while head != tail:
                pixel, head = queue[head], head + 1 if head < len(skeleton) else 0
                canvas[pixel], bits = _FILLED, neighbors[pixel]
                while bits:
                    k, bits = _LOWEST_BIT[bits], bits & (bits - 1)
                    neighbor, distance = pixel + strides[k], np.float32(distances[pixel] + _STEP_LENGTHS[k])
                    if distance < distances[neighbor]:
                        if distances[neighbor] == np.inf:
                            visited[count] = neighbor
                            count += 1
                        distances[neighbor] = distance
                        if canvas[neighbor] != _MARKED:
                            canvas[neighbor], queue[tail] = _MARKED, neighbor
                            tail = tail + 1 if tail < len(skeleton) else 0
            for pixel in visited[:count]:
                if distances[pixel] > distances[source]:
                    source = pixel
            if distances[source] < length + 0.01:
                break
            length = distances[source]
        max_length = max(max_length, length)
    return max_length


@kernel
def _rasterize_hull(
    canvas: np.ndarray, height: int, width: int, vertices: np.ndarray, left: np.ndarray, right: np.ndarray
) -> int:
    """Fill the convex hull of the midpoints of the object's pixel edges, and return its area.

    This is the hull of the pixel centers with each edge shifted outward by half a pixel, along the axis that
    is closer to its normal. As in MATLAB, a pixel center on a left edge is excluded, and one on a right edge
    is included. `left` and `right` receive the first and last column of each row.
    """
    left[: height - 2], right[: height - 2] = 0, width - 3
    for i in range(len(vertices)):
        y, x = vertices[i - 1, 0], vertices[i - 1, 1]
        dy, dx = vertices[i, 0] - y, vertices[i, 1] - x
        margin = max(abs(dy), abs(dx))
        for k in range(abs(dy) + 1):
            if dy > 0:
                left[y + k] = max(left[y + k], x - (margin - 1 - 2 * k * dx) // (2 * dy))
            elif dy < 0:
                right[y - k] = min(right[y - k], x + (margin + 2 * k * dx) // (-2 * dy))
    canvas[:] = _EMPTY
    area = 0
    for row in range(height - 2):
        row_start = (row + 1) * width + 1
        canvas[row_start + left[row] : row_start + right[row] + 1] = _FILLED
        area += right[row] - left[row] + 1
    return area
