"""Riemannian dictionary learning: an unsupervised model of image patches as sums of covariance atoms."""

from collections.abc import Sequence

import platewise
from platewise.models import Model

from .model import SpdDictionary
from .steps import DictionaryEncoder, DictionarySegmenter


@platewise.hookimpl
def platewise_models() -> Sequence[type[Model]]:
    return [SpdDictionary]


@platewise.hookimpl
def platewise_segmenters() -> Sequence[type[platewise.Segmenter]]:
    return [DictionarySegmenter]


@platewise.hookimpl
def platewise_encoders() -> Sequence[type[platewise.Encoder]]:
    return [DictionaryEncoder]
