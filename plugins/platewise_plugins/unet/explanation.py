"""The implementation of `explain`: predicted outlines on a few fields, and the training history."""

import math

from platewise.models import Inputs, Trained, sample_order, show_history
from platewise.report import Display, Page, Picture, draw_outlines

from .._shared.segmentation.matching import compute_f1_scores
from .examples import label_components
from .image_files import read_mask
from .inference import Prediction, Predictions
from .settings import UnetInferenceSettings

_MAX_FIELD_COUNT = 8
_MAX_PICTURE_SIZE = 900


def add_explanation(page: Page, trained: Trained, inputs: Inputs, settings: UnetInferenceSettings) -> None:
    """Add the outlines and the training history to `page`."""
    predictions = Predictions(inputs, settings)
    file_stride = math.ceil(len(predictions.files) / _MAX_FIELD_COUNT) or 1
    predictions.files = dict(list(predictions.files.items())[::file_stride])
    sampled_frames = sample_order(predictions.frames)[:_MAX_FIELD_COUNT]
    predictions.frames = sorted(sampled_frames, key=lambda source: source.well)
    page.section(
        "Outlines",
        "Predicted outlines are yellow. If an image has a mask, its outlines are white where they differ. "
        "F1 on training fields overestimates the accuracy on new fields.",
    )
    compartment = predictions.step.predicted_compartment
    page.pictures([_render_prediction(prediction, compartment) for prediction in predictions], width=520)
    titles = {"outlines": "Foreground", "ways": "Offsets to the centers"}
    text = "If the losses on held-out fields are still decreasing at the end, train for more steps."
    show_history(page, trained.validation["history"], titles, text)


def _render_prediction(prediction: Prediction, compartment: str) -> Picture:
    images, labels = prediction.images, prediction.labels
    roles = {"nuclear": next(iter(images)), "body": (), "transmitted": ()}
    pixels = Display.from_images(images, roles).render_image(images, _MAX_PICTURE_SIZE)
    caption = f"{prediction.name}: {labels.max():,} {compartment.lower()}"
    if prediction.mask_path:
        truth = label_components(read_mask(prediction.mask_path, labels.shape))
        draw_outlines(pixels, {"truth": truth}, {"truth": "white"})
        caption += f"; {truth.max():,} in the mask, mean F1 {compute_f1_scores([(truth, labels)]).mean():.3f}"
    draw_outlines(pixels, {"predicted": labels}, {"predicted": "yellow"})
    return Picture.of(pixels, caption)
