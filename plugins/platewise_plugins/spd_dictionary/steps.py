"""The segmenter and the encoder that use a trained dictionary."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast, override

import numpy as np

from platewise import Encoder, Fit, Frame, Layout, Segmenter, SettingError
from platewise.models import ModelStep, SavedModel, load_weights, select_cell_compartments

from .settings import NAME, DictionarySettings, SegmentationSettings, get_preprocessing, resolve_auto_device

if TYPE_CHECKING:
    from .network import Dictionary


class _DictionaryStep(ModelStep):
    name = NAME

    @property
    @override
    def network(self) -> Dictionary:
        network: Dictionary = super(_DictionaryStep, resolve_auto_device(self)).network
        return network

    @classmethod
    @override
    def build_network(cls, saved: SavedModel) -> Dictionary:
        from .network import Dictionary

        network = Dictionary.from_settings(cast(DictionarySettings, saved.model), len(saved.trained.channels))
        return load_weights(network, saved.trained.arrays)

    def compute_weights(self, frame: Frame) -> np.ndarray:
        """Return (patch rows, patch columns, atoms), cached in `frame.memory` for both steps."""
        from .patches import encode_patches, prepare_input

        channels, zoom = self.reads(frame.layout), self.zoom_for(frame.layout)
        key = (self.digest, channels, zoom, self.precision, frame.time)
        if frame.memory.get(NAME, [None])[0] != key:
            pixels = prepare_input(frame, channels, get_preprocessing(self.saved.trained)["units"], zoom)
            frame.memory[NAME] = key, encode_patches(self.network, pixels, self.precision)[0]
        weights: np.ndarray = frame.memory[NAME][1]
        return weights

    def get_pitch(self, layout: Layout) -> float:
        """Return the distance between adjacent patches in the plate's pixels."""
        return self.network.stride / self.zoom_for(layout)


class DictionarySegmenter(_DictionaryStep, Segmenter, SegmentationSettings):
    """Segments cells in phase contrast or brightfield, with a dictionary that was trained without labels."""

    @override
    def verify(self, layout: Layout) -> None:
        super().verify(layout)
        cluster_count = len(self.saved.trained.arrays["clusters.centres"])
        if self.background_count >= cluster_count:
            raise SettingError(
                f"{NAME}.background={self.background} leaves none of the model's {cluster_count} clusters "
                f"for cells. Set it to less than {cluster_count}."
            )

    @property
    def background_count(self) -> int:
        """The number of background clusters."""
        return self.background or get_preprocessing(self.saved.trained)["background"]

    @override
    def compartments(self, layout: Layout) -> Sequence[str]:
        return ("Cells",)

    @override
    def segment(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        from .clusters import Clusters
        from .segmentation import compute_maps, label_cells

        trained, pitch = self.saved.trained, self.get_pitch(frame.layout)
        clusters = Clusters.from_arrays(trained.arrays)
        maps = compute_maps(self.compute_weights(frame), clusters, self.background_count)
        diameter = self.diameter or get_preprocessing(trained)["diameter"] / self.zoom_for(frame.layout)
        return {"Cells": label_cells(maps, diameter / pitch, frame.shape, pitch)}


class DictionaryEncoder(_DictionaryStep, Encoder):
    """The weight of each atom of a trained dictionary, averaged over a cell's pixels."""

    compartments: tuple[str, ...] | None = None
    """The compartments to encode. By default, Cells, or all compartments if none has that name."""

    @override
    def columns(self, layout: Layout) -> Mapping[str, Sequence[str]]:
        atom_count = len(self.saved.trained.arrays["network.directions"])
        names = [f"SpdDictionary_Atom_{number:02}" for number in range(1, atom_count + 1)]
        return dict.fromkeys(select_cell_compartments(layout, self.compartments), names)

    @override
    def measure(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        from scipy.sparse import csr_array

        from .patches import upsample_nearest

        weights = self.compute_weights(frame)
        row_count, column_count, atom_count = weights.shape
        patch_indices = np.arange(row_count * column_count, dtype=np.int32).reshape(row_count, column_count)
        nearest_patches = upsample_nearest(patch_indices, frame.shape, self.get_pitch(frame.layout))
        values = {}
        for name in select_cell_compartments(frame.layout, self.compartments):
            objects = frame.objects(name)
            entries = np.ones(objects.offsets[-1]), objects.gather(nearest_patches), objects.offsets
            pixel_counts = csr_array(entries, shape=(len(objects), patch_indices.size))
            values[name] = pixel_counts @ weights.reshape(-1, atom_count) / objects.area[:, None]
        return values
