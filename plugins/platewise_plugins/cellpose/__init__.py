"""A segmenter that calls Cellpose 4."""

from collections.abc import Sequence
from functools import cached_property
from importlib import metadata
from typing import Any, Literal, override

import numpy as np
from pydantic import Field

import platewise
from platewise import Fit, Frame, Layout, SettingError

from .._shared.compartments import derive_cytoplasm
from .._shared.segmentation.base import Arrays, NucleusSegmenter, SizedSegmenter
from .._shared.segmentation.relations import relabel_by_parent
from .weights import ModelSource, load_model, resolve_model

_DEFAULT_DIAMETER_RATIO = 2
"""The diameter of a cell relative to that of its nucleus, if `cell_diameter` is not set."""
_NETWORK_CHANNEL_COUNT = 3


class Cellpose(NucleusSegmenter):
    """Nuclei, cells or both from Cellpose, with a published model or a model file that Cellpose trained."""

    name = "cellpose"
    uses_gpu = True

    finds: Literal["nuclei", "both", "cells"] = "nuclei"
    """What Cellpose segments. With nuclei, cells are grown from them. Cells needs no nuclear stain."""
    model: str | None = None
    """The name of a published Cellpose model, or the path of a model file. By default it is Cellpose's."""
    cell_model: str | None = None
    """The model for cells, if it differs from the model for nuclei."""
    channel: str | None = None
    """The channel in which cells are segmented. By default it is the mean of the body stains."""
    cell_diameter: float | None = Field(None, ge=4, le=1000)
    """The cell diameter in pixels. By default it is twice the nuclear diameter, or 30 without nuclei."""
    flow_threshold: float = Field(0.4, ge=0)
    """Cellpose removes objects with a larger flow error. 0 disables the test."""
    cellprob_threshold: float = 0.0
    """Cellpose's foreground threshold. Lower values give more and larger objects."""
    device: str = "auto"
    """cpu, cuda or cuda:N. With auto, a GPU is used if there is one."""

    @cached_property
    def model_sources(self) -> dict[str, ModelSource]:
        """The model for "nuclei", "cells" or each. It is pickled with the step, so all workers agree."""
        platewise.require_extra("cellpose", "cellpose", f"The segmenter {self.name}")
        names = {"nuclei": self.model, "cells": self.cell_model or self.model}
        return {
            target: resolve_model(name) for target, name in names.items() if self.finds in (target, "both")
        }

    @override
    def identity(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "settings": self.model_dump(mode="json", exclude={"model", "cell_model", "device"}),
            "models": {target: source.identity for target, source in self.model_sources.items()},
            "cellpose": metadata.version("cellpose"),
        }

    @override
    def verify(self, layout: Layout) -> None:
        if self.finds == "cells" and self.diameter:
            raise SettingError(
                f"{self.name}.diameter={self.diameter:g} applies to nuclei, which {self.name}.finds=cells "
                f"does not segment. Set {self.name}.cell_diameter instead."
            )
        if self.finds != "cells":
            self.get_primary_channel(layout)
        if self.finds != "nuclei":
            self._get_cell_channels(layout)
        for source in self.model_sources.values():
            load_model(source, self.device)

    @override
    def compartments(self, layout: Layout) -> Sequence[str]:
        return ("Cells",) if self.finds == "cells" else super().compartments(layout)

    @override
    def reads(self, layout: Layout) -> Sequence[str]:
        cell_channels = () if self.finds == "nuclei" else self._get_cell_channels(layout)
        return tuple(dict.fromkeys([*layout.stains, *cell_channels]))

    @override
    def survey(self, frame: Frame) -> Arrays:
        return {} if self.finds == "cells" else super().survey(frame)

    @override
    def fit(self, surveys: Sequence[Arrays], layout: Layout) -> Fit:
        if self.finds == "cells":
            return Fit()
        if self.finds == "both":  # no cell is grown, so only the size is fitted
            return SizedSegmenter.fit(self, surveys, layout)
        return super().fit(surveys, layout)

    @override
    def segment(self, frame: Frame, fit: Fit) -> Arrays:
        if self.finds == "cells":
            return {"Cells": self._detect_cells(frame, self.cell_diameter)}
        return super().segment(frame, fit)

    @override
    def get_primary_channel(self, layout: Layout) -> str:
        try:
            return layout.require_nuclear()
        except SettingError as error:
            raise SettingError(
                f"{error} To segment without a nuclear stain, use --set {self.name}.finds=cells."
            ) from None

    @override
    def detect_nuclei(self, frame: Frame, image: np.ndarray, fit_arrays: Arrays) -> np.ndarray:
        return self._predict_labels("nuclei", [image], fit_arrays["diameter"].item())

    @override
    def derive_compartments(self, frame: Frame, nuclei: np.ndarray, fit_arrays: Arrays) -> Arrays:
        if self.finds == "nuclei":
            return super().derive_compartments(frame, nuclei, fit_arrays)
        diameter = self.cell_diameter or _DEFAULT_DIAMETER_RATIO * fit_arrays["diameter"].item()
        cells = self._detect_cells(frame, diameter)
        nuclei = relabel_by_parent(nuclei, cells, first_unused_id=int(cells.max()) + 1)
        return {"Nuclei": nuclei, "Cells": cells, "Cytoplasm": derive_cytoplasm(cells, nuclei)}

    def _get_cell_channels(self, layout: Layout) -> Sequence[str]:
        if self.channel:
            return layout.select_channels([self.channel])
        if not layout.body and len(layout.channels) > 1:
            raise SettingError(
                f"The plate has no cell-body stain. Select one of {', '.join(layout.channels)} with "
                f"--set {self.name}.channel=NAME."
            )
        return layout.body or layout.channels

    def _detect_cells(self, frame: Frame, diameter: float | None) -> np.ndarray:
        from .._shared.filters import despeckle_image
        from .._shared.segmentation.background import is_noise

        names, nuclear = self._get_cell_channels(frame.layout), frame.layout.nuclear
        body = np.mean([frame.images[name] for name in names], axis=0)
        if is_noise(despeckle_image(body)):  # Cellpose would normalize the noise to full contrast
            return np.zeros(frame.shape, np.int32)
        nuclear_images = [frame.images[nuclear]] if nuclear and nuclear not in names else []
        return self._predict_labels("cells", [body, *nuclear_images], diameter)

    def _predict_labels(
        self, target: str, images: Sequence[np.ndarray], diameter: float | None
    ) -> np.ndarray:
        import torch

        model = load_model(self.model_sources[target], self.device)
        planes = np.zeros((*images[0].shape, _NETWORK_CHANNEL_COUNT), np.float32)
        for index, image in enumerate(images):
            # Cellpose zeroes a channel whose range is below 0.001, which a dim image scaled to 0-1 can be.
            planes[..., index] = image * 65535
        # Cellpose builds a sparse tensor, and torch warns unless its checks are explicitly on or off.
        with torch.sparse.check_sparse_tensor_invariants():  # type: ignore[no-untyped-call]
            masks, _flows, _styles = model.eval(
                planes,
                channel_axis=2,
                diameter=diameter,
                flow_threshold=self.flow_threshold,
                cellprob_threshold=self.cellprob_threshold,
            )
        return np.asarray(masks, np.int32).reshape(images[0].shape)


@platewise.hookimpl
def platewise_segmenters() -> Sequence[type[platewise.Segmenter]]:
    return [Cellpose]
