"""The run-length index of a label image, shared by all steps that measure its objects."""

from functools import cached_property
from typing import override

import numpy as np

from ..errors import InputError
from .read_only import freeze_array


class Objects:
    """The objects of a 2-D label image, in ascending order of id.

    In a step, use `Frame.objects`, which builds each index only once. Steps share the index, so its
    attributes are read-only. Time and memory do not depend on the magnitude of the ids.

    Objects are addressed by their index ``i``, not by their id. There are three kinds of array:

    - **Per object** (`ids`, `area`, `boxes`, `centroids`, `touches_border`): row ``i`` is object ``i``.
    - **Per run** (`runs`): a run is a horizontal sequence of pixels with the same id. Object ``i`` consists
      of ``runs[run_offsets[i]:run_offsets[i + 1]]``.
    - **Per pixel** (`pixels`, `on_edge`, and the result of `gather`): object ``i`` is the slice
      ``offsets[i]:offsets[i + 1]``, in row-major order.

    Parameters
    ----------
    labels
        A 2-D image of non-negative integers, with 0 for the background. All pixels with the same id form one
        object, whether or not they are connected. Without objects, the arrays above have length 0.

    Raises
    ------
    InputError
        If `labels` is not 2-D.

    Examples
    --------
    Compute the mean intensity of each object:

    >>> objects = Objects(np.array([[7, 7, 0], [2, 2, 2]]))
    >>> objects.ids
    array([2, 7])
    >>> values = objects.gather(np.array([[1.0, 3.0, 9.0], [4.0, 5.0, 6.0]]))
    >>> np.add.reduceat(values, objects.offsets[:-1]) / objects.area
    array([5., 2.])
    """

    def __init__(self, labels: np.ndarray) -> None:
        if labels.ndim != 2:
            raise InputError(
                f"labels must be a 2-D array, but its shape is {labels.shape}. "
                "Pass a single plane of shape (rows, columns)."
            )
        self.shape: tuple[int, int] = (labels.shape[0], labels.shape[1])
        """The height and width of the label image, in pixels."""
        width = labels.shape[1]
        flat = labels.ravel()
        is_run_start = np.ones(flat.size, bool)
        np.not_equal(flat[1:], flat[:-1], out=is_run_start[1:])
        is_run_start[::width] = True
        starts = np.flatnonzero(is_run_start)
        self._raster_ids = flat[starts].astype(np.int64)
        self._raster_lengths = np.diff(starts, append=flat.size)

        order = np.flatnonzero(self._raster_ids)
        order = order[np.argsort(self._raster_ids[order], kind="stable")]
        ids, first_runs = np.unique(self._raster_ids[order], return_index=True)
        rows, columns = np.divmod(starts[order], width)
        lengths = self._raster_lengths[order]

        self.ids: np.ndarray = ids
        """The id of each object: int64, in ascending order."""
        self.runs: np.ndarray = np.column_stack([rows, columns, columns + lengths]).astype(np.int32)
        """The row, start column and exclusive stop column of each run: int32, of shape (runs, 3)."""
        self.run_offsets: np.ndarray = np.append(first_runs, len(order))
        """The start of each object in `runs`, followed by the number of runs."""
        self.run_pixels: np.ndarray = np.append(0, np.cumsum(lengths))
        """The start of each run in a per-pixel array, followed by the number of object pixels."""
        self.offsets: np.ndarray = self.run_pixels[self.run_offsets]
        """The start of each object in a per-pixel array, followed by the number of object pixels."""

    @override
    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self) or hasattr(type(self), name):
            raise AttributeError(f"Objects.{name} is read-only")
        super().__setattr__(name, freeze_array(value) if isinstance(value, np.ndarray) else value)

    def __len__(self) -> int:
        """Return the number of objects."""
        return len(self.ids)

    @cached_property
    def area(self) -> np.ndarray:
        """The number of pixels in each object."""
        return freeze_array(np.diff(self.offsets))

    @cached_property
    def boxes(self) -> np.ndarray:
        """The bounding box of each object: int32, of shape (objects, 4).

        The columns are top, left, bottom and right. Bottom and right are exclusive.
        """
        first_runs, last_runs = self.run_offsets[:-1], self.run_offsets[1:] - 1
        rows, starts, stops = self.runs.T
        left, right = np.minimum.reduceat(starts, first_runs), np.maximum.reduceat(stops, first_runs)
        return freeze_array(np.column_stack([rows[first_runs], left, rows[last_runs] + 1, right]))

    @cached_property
    def centroids(self) -> np.ndarray:
        """The mean row and column of each object's pixels: float64, of shape (objects, 2)."""
        rows, starts, stops = self.runs.T.astype(np.float64)
        moments = np.column_stack([rows, (starts + stops - 1) / 2]) * (stops - starts)[:, None]
        return freeze_array(np.add.reduceat(moments, self.run_offsets[:-1]) / self.area[:, None])

    @cached_property
    def touches_border(self) -> np.ndarray:
        """Whether each object has a pixel in the first or last row or column of the image."""
        touches: np.ndarray = (self.boxes[:, :2] == 0).any(axis=1)
        touches |= (self.boxes[:, 2:] == self.shape).any(axis=1)
        return freeze_array(touches)

    @cached_property
    def dense(self) -> np.ndarray:
        """The label image as int32 with consecutive labels: object ``i`` has the label ``i + 1``."""
        numbers = np.searchsorted(self.ids, self._raster_ids, side="right").astype(np.int32)
        return freeze_array(np.repeat(numbers, self._raster_lengths).reshape(self.shape))

    @cached_property
    def pixels(self) -> np.ndarray:
        """The index of each object pixel in the flattened image."""
        rows, starts, stops = self.runs.T.astype(np.intp)
        lengths = stops - starts
        pixels = np.repeat(rows * self.shape[1] + stops - np.cumsum(lengths), lengths)
        pixels += np.arange(len(pixels))
        return freeze_array(pixels)

    @cached_property
    def on_edge(self) -> np.ndarray:
        """Whether each object pixel has a 4-neighbor that is background or belongs to another object.

        The image border does not count as an edge.
        """
        from .object_kernels import count_same_label_neighbors

        counts = np.full(self.offsets[-1], 2, np.int8)
        count_same_label_neighbors(self.runs, self.run_offsets, self.run_pixels, *self.shape, counts)
        return freeze_array(counts < 4)

    def gather(self, image: np.ndarray) -> np.ndarray:
        """Return the values of an image at all object pixels.

        For a channel of a frame, use `Frame.intensities`, which caches the result.

        Parameters
        ----------
        image
            An array with the shape of the label image.

        Returns
        -------
        ndarray
            A per-pixel array with the dtype of `image`. Object ``i`` is ``offsets[i]:offsets[i + 1]``.

        Raises
        ------
        ValueError
            If ``image.shape`` differs from `shape`.
        """
        if image.shape != self.shape:
            raise ValueError(f"image has the shape {image.shape}, but the labels have {self.shape}.")
        if image.dtype != np.float32:  # Each additional dtype would compile the kernel again.
            return image.ravel().take(self.pixels)
        from .object_kernels import gather_pixels

        values = np.empty(self.offsets[-1], np.float32)
        # numba compiles separately for writable arrays.
        gather_pixels(freeze_array(np.ascontiguousarray(image)), self.runs, self.run_pixels, values)
        return values

    def crop(self, index: int) -> tuple[tuple[slice, slice], np.ndarray]:
        """Return the bounding box and the mask of one object.

        Parameters
        ----------
        index
            The object's position in `ids`, from 0 to ``len(objects) - 1``. This is not its id.

        Returns
        -------
        box : tuple of slice
            The rows and columns of the bounding box, for use as ``image[box]``.
        mask : ndarray
            A boolean array with the shape of the box, which is True at the object's pixels.
        """
        top, left, bottom, right = self.boxes[index]
        box = np.s_[top:bottom, left:right]
        return box, self.dense[box] == index + 1
