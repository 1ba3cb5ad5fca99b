"""Segmentation and measurement of one field of view that is already in memory."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from .. import columns
from .._utils.matrix_tables import build_matrix_table
from ..errors import InputError
from ..frames.frame import Frame
from ..frames.intensity_scale import Scale
from ..pipeline.pipeline import Pipeline, validate_labels
from ..recipes.recipe import Recipe, RecipeSource, load_recipe
from ..results.site_images import SiteImages

if TYPE_CHECKING:
    from ..engine.run_context import RunContext


def segment(
    images: Mapping[str, np.ndarray],
    *,
    segmenter: str | None = None,
    recipe: RecipeSource = None,
    settings: Mapping[str, Any] | None = None,
    pixel_size: float | None = None,
) -> dict[str, np.ndarray]:
    """Segment the objects in one field of view.

    For the return value of `PlateResults.images`, the result is the run's: its intensity scale, channel
    roles, pixel size, correctors, segmenter and fits apply, unless an argument overrides them.

    For other arrays, no corrector runs, and parameters that a run estimates from a sample of the plate, such
    as the nuclear size, are estimated from `images`. Checks never run.

    Parameters
    ----------
    images
        Finite 2-D images of the same shape, by channel name. The names determine the channels' roles.
    segmenter
        The name of the segmenter. If None, use the recipe's.
    recipe
        A recipe or the path of a TOML file. If None, use the run's recipe or the default one.
    settings
        Overrides for the recipe, with the keys of ``--set``, such as ``{"watershed.diameter": 16}``.
    pixel_size
        The side length of a pixel in micrometers. If None, use the recipe's.

    Returns
    -------
    dict of str to ndarray
        A label image for each compartment: by default ``Nuclei``, ``Cells`` and ``Cytoplasm``. A cell has the
        same id in all of them. Objects that touch the image border are included.

    Raises
    ------
    InputError
        If `images` is empty, or an image is not a finite 2-D numeric array of the common shape.
    SettingError
        If a setting is invalid, the segmenter needs a channel that is missing, or the run's segmenter or
        correctors need a model or plugin file that `recipe` does not supply.
    """
    parsed_recipe = load_recipe(
        recipe, {**(settings or {}), **({"segmenter": segmenter} if segmenter else {})}
    )
    if not images:
        raise InputError('images is empty. Pass the images by channel name, as in {"DNA": array}.')
    run = _open_run_context(images, parsed_recipe)
    frame = _build_frame(images, {}, parsed_recipe, pixel_size, run)
    (step,) = (run.restore_steps if run else parsed_recipe.steps)("segmenter")
    fits = run.read_fits([step], frame) if run else {}
    pipeline = Pipeline(frame.layout, segmenter=step, fits=fits).validate_steps().fit_to_frame(frame)
    labels = pipeline.segment_objects(pipeline.correct_images(frame)).labels
    return {name: image.copy() for name, image in labels.items()}  # A frame's arrays are read-only.


def measure(
    images: Mapping[str, np.ndarray],
    labels: Mapping[str, np.ndarray],
    *,
    recipe: RecipeSource = None,
    settings: Mapping[str, Any] | None = None,
    pixel_size: float | None = None,
) -> pl.DataFrame:
    """Measure the labeled objects in one field of view with the recipe's featurizers and encoders.

    For the return value of `PlateResults.images`, the values are the run's: its intensity scale, channel
    roles, pixel size, correctors, featurizers, encoders and fits apply, unless an argument overrides them.

    For other arrays, no corrector runs. Checks never run.

    Parameters
    ----------
    images
        Finite 2-D images of the same shape, by channel name. Integer images that are not from a run are
        divided by the range of their dtype, as in CellProfiler, unless the setting ``bit_depth`` specifies
        the camera's range.
    labels
        Integer label images of that shape, by compartment name, with 0 for the background. Objects with the
        same id in different compartments belong to one cell.
    recipe
        A recipe or the path of a TOML file. If None, use the run's recipe or the default one.
    settings
        Overrides for the recipe, with the keys of ``--set``, such as ``{"featurizers": "shape"}``.
    pixel_size
        The side length of a pixel in micrometers. If None, use the recipe's.

    Returns
    -------
    polars.DataFrame
        A row for each id that occurs in any compartment, with ``Metadata_ObjectNumber``,
        ``Metadata_QC_Border`` and the float64 features. Undefined values are null. Without objects, the table
        has all columns and no rows.

    Raises
    ------
    InputError
        If `labels` is empty, an array has an invalid shape, dtype or value, or there are more than 200,000
        objects.
    SettingError
        If a setting is invalid, a step needs a channel or compartment that is missing, or the run's
        correctors need a model or plugin file that `recipe` does not supply.
    """
    parsed_recipe = load_recipe(recipe, settings)
    if not labels:
        raise InputError('labels is empty. Pass the labels by compartment name, as in {"Nuclei": array}.')
    run = _open_run_context(images, parsed_recipe)
    frame = _build_frame(images, labels, parsed_recipe, pixel_size, run)
    create_steps = run.restore_steps if run else parsed_recipe.steps
    featurizers = create_steps("featurizer") + create_steps("encoder")
    fits = run.read_fits(featurizers, frame) if run else {}
    pipeline = Pipeline(frame.layout, featurizers=featurizers, fits=fits).validate_steps().fit_to_frame(frame)
    cells = pipeline.measure_objects(frame, np.float64)
    metadata = pl.DataFrame({columns.OBJECT_NUMBER: cells.ids, columns.BORDER: cells.flags[:, 0]})
    features = cells.features
    if pipeline.frame_blocks:
        frame_values = pipeline.measure_frame(frame)[len(pipeline.features) :]
        features = np.hstack([features, np.tile(frame_values, (len(features), 1))])
    return build_matrix_table(metadata, features, pipeline.profile_names)


def _open_run_context(images: Mapping[str, np.ndarray], recipe: Recipe) -> RunContext | None:
    if not images or not isinstance(images, SiteImages):
        return None
    from ..engine.run_context import RunContext  # Plain arrays do not need the engine's imports.

    return RunContext(images.source, recipe)


def _build_frame(
    images: Mapping[str, np.ndarray],
    labels: Mapping[str, np.ndarray],
    recipe: Recipe,
    pixel_size: float | None,
    run: RunContext | None,
) -> Frame:
    names = {name: name for name in images} if run else recipe.channels.map_names(list(images))
    arrays = {name: np.asarray(images[stored]) for stored, name in names.items()}
    shape = np.shape(next(iter((arrays or labels).values())))
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"Images and labels must be 2-D, not of shape {shape}. Project a z-stack first.")
    for name, image in arrays.items():
        if image.shape != shape or image.dtype.kind not in "biuf":
            raise InputError(
                f"The image {name} has dtype {image.dtype} and shape {image.shape}. "
                f"Pass a numeric array of shape {shape}."
            )
        if image.dtype.kind == "f" and not np.isfinite(image).all():
            raise InputError(f"The image {name} contains NaN or infinity. Replace those pixels first.")
    frame = run.build_frame(arrays, pixel_size) if run else _scale_images(arrays, recipe, pixel_size)
    return replace(
        frame,
        layout=replace(frame.layout, compartments=tuple(labels)),
        # A copy, because torch can write to a read-only view of the caller's array.
        labels={name: validate_labels(name, image, shape).copy() for name, image in labels.items()},
    )


def _scale_images(arrays: Mapping[str, np.ndarray], recipe: Recipe, pixel_size: float | None) -> Frame:
    max_by_dtype: dict[np.dtype, float] = {}
    for image in arrays.values():
        max_by_dtype[image.dtype] = max(max_by_dtype.get(image.dtype, 0), float(image.max()))
    scales = {
        name: Scale.from_dtype(image.dtype, max_by_dtype[image.dtype]) for name, image in arrays.items()
    }
    if bits := recipe.choices.bit_depth:
        camera_scale = Scale.from_bit_depth(bits, "bit_depth")
        scales = {name: camera_scale if scale.divisor > 1 else scale for name, scale in scales.items()}
    pixel_size = pixel_size or recipe.choices.pixel_size
    layout = replace(recipe.channels.build_layout(list(arrays)), pixel_size=pixel_size)
    return Frame(
        layout,
        {name: scales[name].apply(arrays[name]) for name in layout.channels},
        camera_max=max((scale.camera_max for scale in scales.values()), default=65535),
    )
