"""Determining the intensity scale of a plate, and which of its pixels are outliers."""

import statistics
from dataclasses import dataclass

import numpy as np

from .._utils.hashing import hash_json
from ..frames.intensity_scale import Scale
from ..plates import Site
from ..results.fits import FitStore, PlateFitKey, SharedFitKey
from ..results.records import SampleRecord, ScaleFitRecord, TypicalLevelRecord
from .frames import FrameReader, MissingChannels, PixelLimit
from .sampling import Sampler

SAMPLE_SIZE = 24
LEVEL_QUANTILE = 0.999
OUTLIER_FACTOR = 16
"""A pixel is an outlier if it exceeds both 16 bits and this multiple of the plate's typical bright level."""


def _survey_max_value(reader: FrameReader, site: Site, time_index: int) -> float | MissingChannels:
    raw = reader.read_raw_images(site, time_index)
    return raw if isinstance(raw, MissingChannels) else raw.max_value


def _survey_level(reader: FrameReader, site: Site, time_index: int) -> float | MissingChannels:
    raw = reader.read_raw_images(site, time_index)
    if isinstance(raw, MissingChannels):
        return raw
    return max(float(np.quantile(image, LEVEL_QUANTILE, method="lower")) for image in raw.required_images)


@dataclass(frozen=True)
class ScaleFitter:
    """Takes the stated scale, or detects one that all plates of an assay share."""

    sampler: Sampler
    shared_store: FitStore
    plate_store: FitStore
    has_dependent_plates: bool

    def fit_scale(self, kept_scale: Scale | None) -> tuple[Scale, PixelLimit | None]:
        """Return the scale, and the limit for pixels. `kept_scale` replaces a detected scale."""
        plan = self.sampler.plan
        dtype, requested_bits = plan.plate.dtype, plan.recipe.choices.bit_depth
        bits = requested_bits or plan.plate.bit_depth
        stated = (
            Scale.from_bit_depth(bits, "bit_depth" if requested_bits else "the plate's metadata")
            if bits
            else None
        )
        if dtype.kind != "f" and stated:
            return stated, None
        if dtype.itemsize == 1:
            return Scale.from_dtype(dtype, 0), None
        limit = None
        if dtype.kind == "f" or dtype.itemsize > 2:
            level = self._fit_typical_level()
            typical_scale = Scale.from_dtype(dtype, level)
            if stated and typical_scale.divisor > 1:
                return stated, None
            value = typical_scale.limit if typical_scale.divisor == 1 else max(65535, OUTLIER_FACTOR * level)
            limit = PixelLimit(
                value,
                f"the plausible range of this plate, whose bright pixels are typically {level:g}. Repair the "
                "image, or set bit_depth if such values are real.",
            )
            if typical_scale.divisor == 1 and not kept_scale:
                return typical_scale, limit
        if kept_scale:
            return kept_scale, PixelLimit(
                kept_scale.limit,
                f"the intensity scale {kept_scale.divisor} of the wells that this run cannot measure again. "
                "Run the whole plate with all its images, or use another --out.",
            )
        return self._detect_scale(limit), limit

    def widen_scale(self, max_value: float) -> Scale:
        """Store and return a scale that includes `max_value`."""
        plate = self.sampler.plan.plate
        scale = Scale.from_max_pixel(plate.dtype, max_value)
        self._write_scale(scale, {"plate": plate.id, "sample": [], "usable": 0, "failed": 0}, is_final=True)
        return scale

    def _fit_typical_level(self) -> float:
        """Return the median over the sample of each site's bright level, which outliers do not affect."""
        key = PlateFitKey("level", self.sampler.plan.plate.id)
        record: TypicalLevelRecord | None = self.plate_store.read_fit(key)[0]
        if not record or not self.sampler.is_sample_current(record, SAMPLE_SIZE):
            levels, sample = self.sampler.survey_sample(_survey_level, self.sampler.plan.reader, SAMPLE_SIZE)
            record = {"level": statistics.median_low(levels or [0.0]), **sample}
            self.plate_store.write_fit(key, record, {})
        return record["level"]

    def _detect_scale(self, limit: PixelLimit | None) -> Scale:
        plan = self.sampler.plan
        record: ScaleFitRecord | None = self.shared_store.read_fit(self._key)[0]
        if record and (scale := Scale(record["scale"]["divisor"], record["scale"]["reason"])).divisor > 1:
            # Releases up to 0.2.0 could derive the scale from an outlier.
            is_plausible = not limit or scale.divisor <= 2 * limit.value
            is_current = record.get("final") or self.sampler.is_sample_current(record, SAMPLE_SIZE)
            if self.has_dependent_plates or (is_plausible and is_current):
                return scale
        max_values, sample = self.sampler.survey_sample(_survey_max_value, plan.reader, SAMPLE_SIZE)
        max_values = [value for value in max_values if not limit or value <= limit.value]
        scale = Scale.from_max_pixel(plan.plate.dtype, max(max_values, default=65535 if limit else 0))
        if max_values:
            self._write_scale(scale, sample, is_final=False)
        return scale

    @property
    def _key(self) -> SharedFitKey:
        plan = self.sampler.plan
        return SharedFitKey("scale", hash_json([plan.assay, plan.plate.dtype.name]))

    def _write_scale(self, scale: Scale, sample: SampleRecord, *, is_final: bool) -> None:
        record: ScaleFitRecord = {
            "scale": {"divisor": scale.divisor, "reason": scale.reason},
            "final": is_final,
            **sample,
        }
        self.shared_store.write_fit(self._key, record, {})
