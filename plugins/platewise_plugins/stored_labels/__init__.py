"""A segmenter that reads the label images that are stored in a plate."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

import platewise
from platewise import Fit, Frame, InputError, Layout, Segmenter, SettingError, build_unknown_choice_error
from platewise.plates import EXPORT_PREFIX

from .._shared.compartments import derive_cytoplasm
from .._shared.segmentation.relations import relabel_by_parent

_NAME_STEMS = {"Nuclei": "nuc", "Cytoplasm": "cyto", "Cells": "cell"}


class StoredLabels(Segmenter):
    """The label images that are stored in the plate. By default they are identified by their names."""

    name = "stored-labels"

    nuclei: str | None = None
    """The name of the label image of the nuclei."""
    cells: str | None = None
    """The name of the label image of the cells, or of other objects that get a row each, like organoids."""
    cytoplasm: str | None = None
    """The name of the label image of the cytoplasm. By default it is the cells without the nuclei."""

    @override
    def verify(self, layout: Layout) -> None:
        self._resolve_label_names(layout)

    @override
    def compartments(self, layout: Layout) -> Sequence[str]:
        stored = set(self._resolve_label_names(layout))
        derived = {"Cytoplasm"} if {"Nuclei", "Cells"} <= stored else set()
        return [name for name in ("Nuclei", "Cells", "Cytoplasm") if name in stored | derived]

    @override
    def reads_labels(self, layout: Layout) -> Sequence[str]:
        return sorted(self._resolve_label_names(layout).values())

    @override
    def segment(self, frame: Frame, fit: Fit) -> Mapping[str, np.ndarray]:
        if frame.read_stored_labels is None:
            raise InputError(
                "The segmenter stored-labels reads from a plate, but the input is a set of arrays. "
                "To measure label arrays, use platewise.measure."
            )
        label_names = self._resolve_label_names(frame.layout)
        labels = {compartment: frame.read_stored_labels(name) for compartment, name in label_names.items()}
        if "Cells" in labels:
            for child in [name for name in labels if name != "Cells"]:
                # Objects outside all cells must not get the same new id in two compartments.
                max_id = max(int(image.max()) for image in labels.values())
                labels[child] = relabel_by_parent(labels[child], labels["Cells"], first_unused_id=max_id + 1)
            if "Nuclei" in labels and "Cytoplasm" not in labels:
                labels["Cytoplasm"] = derive_cytoplasm(labels["Cells"], labels["Nuclei"])
        return labels

    def _resolve_label_names(self, layout: Layout) -> dict[str, str]:
        """Return the name of each compartment's label image."""
        stored = layout.stored_labels
        if not stored:
            raise SettingError(
                "The plate has no label images, which the segmenter stored-labels needs. "
                "Select another segmenter with --set segmenter=NAME."
            )
        requested = {"Nuclei": self.nuclei, "Cells": self.cells, "Cytoplasm": self.cytoplasm}
        label_names = {compartment: name for compartment, name in requested.items() if name}
        for name in label_names.values():
            if name not in stored:
                raise build_unknown_choice_error("label image", name, stored)
        # Label images that one run exported must not change which ones the next run selects.
        candidates = [name for name in stored if not name.startswith(EXPORT_PREFIX)] or stored
        label_names = label_names or _infer_compartments(candidates)
        if not label_names or ("Cytoplasm" in label_names and "Cells" not in label_names):
            raise SettingError(
                f"Cannot determine which of the label images ({', '.join(stored)}) are the nuclei and the "
                "cells. Use --set stored-labels.nuclei=NAME, --set stored-labels.cells=NAME, or both."
            )
        return label_names


def _infer_compartments(candidates: Sequence[str]) -> dict[str, str]:
    """Match label image names to compartments. The result is empty if two names match one compartment."""
    label_names: dict[str, str] = {}
    for name in candidates:
        folded = name.casefold().replace("cellpose", "").replace("cellprofiler", "").replace("nucleol", "")
        compartment = next((key for key, stem in _NAME_STEMS.items() if stem in folded), None)
        if compartment and label_names.setdefault(compartment, name) != name:
            return {}
    if len(candidates) == 1 and "Nuclei" not in label_names:
        return {"Cells": candidates[0]}
    return label_names


@platewise.hookimpl
def platewise_segmenters() -> list[type[Segmenter]]:
    return [StoredLabels]
