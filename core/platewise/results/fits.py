"""Storage for fits: in an output directory for a run, or in memory for a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import numpy as np

from .directories import OutputDirectory
from .records import SampleRecord
from .storage import read_arrays, write_arrays

type Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class PlateFitKey:
    """Identifies a fit that applies to one plate."""

    step_key: str
    plate_id: str


@dataclass(frozen=True)
class SharedFitKey:
    """Identifies a fit that all plates of one assay share."""

    step_key: str
    assay_hash: str


type FitKey = PlateFitKey | SharedFitKey


class FitStore(ABC):
    """A mapping from keys to a record and arrays."""

    @abstractmethod
    def read_fit(self, key: FitKey) -> tuple[Any, Arrays]:
        """Return the record and the arrays. The record is None if the fit is absent or damaged."""

    @abstractmethod
    def write_fit(self, key: FitKey, record: SampleRecord, arrays: Arrays) -> None:
        """Store a fit, replacing any fit with the same key."""


class DirectoryFitStore(FitStore):
    """The fits of an output directory."""

    def __init__(self, output: OutputDirectory) -> None:
        self._output = output

    def get_path(self, key: FitKey) -> Path:
        """Return the file of a fit."""
        if isinstance(key, SharedFitKey):
            return self._output.get_shared_fit_path(key.step_key, key.assay_hash)
        return self._output.get_plate(key.plate_id).get_fit_path(key.step_key)

    @override
    def read_fit(self, key: FitKey) -> tuple[Any, Arrays]:
        return read_arrays(self.get_path(key))

    @override
    def write_fit(self, key: FitKey, record: SampleRecord, arrays: Arrays) -> None:
        write_arrays(self.get_path(key), record, arrays)


class MemoryFitStore(FitStore):
    """Fits that are not written to disk. They take precedence over those of `fallback`."""

    def __init__(self, fallback: FitStore | None = None) -> None:
        self.fits: dict[FitKey, tuple[SampleRecord, Arrays]] = {}
        self._fallback = fallback

    @override
    def read_fit(self, key: FitKey) -> tuple[Any, Arrays]:
        return self.fits.get(key) or (self._fallback.read_fit(key) if self._fallback else (None, {}))

    @override
    def write_fit(self, key: FitKey, record: SampleRecord, arrays: Arrays) -> None:
        self.fits[key] = record, arrays
