"""Conversion from camera counts to the 0 to 1 intensity scale that steps receive."""

from dataclasses import dataclass
from typing import Self

import numpy as np

UNIT_FLOAT_LIMIT = 16.0
"""Float images up to this value count as already scaled, because correction can raise pixels above 1."""


@dataclass(frozen=True)
class Scale:
    """An intensity scale. The field names are part of the stored format."""

    divisor: int
    """The pixel value that is scaled to 1."""
    reason: str
    """The source of `divisor`, for the log and the report."""
    stated: bool = False
    """Whether the recipe or the metadata specifies the scale. If not, a brighter pixel can invalidate it."""

    @classmethod
    def from_bit_depth(cls, bits: int, source: str) -> Self:
        """Return the scale for the bit depth `bits`, which `source` specifies."""
        return cls(2**bits - 1, f"{bits} bits, from {source}", stated=True)

    @classmethod
    def from_dtype(cls, dtype: np.dtype, brightest: float) -> Self:
        """Return the range of `dtype`. For floats and integers above 16 bits, derive it from `brightest`."""
        if dtype.kind in "iu" and dtype.itemsize <= 2:
            return cls(int(np.iinfo(dtype).max), f"the range of {dtype.name}")
        if dtype.kind == "b" or (dtype.kind == "f" and brightest <= UNIT_FLOAT_LIMIT):
            return cls(1, "floating-point values that are scaled already")
        bits = max(16, int(brightest).bit_length())
        return cls(2**bits - 1, f"{dtype.name} values taken as counts of a {bits}-bit camera")

    @classmethod
    def from_max_pixel(cls, dtype: np.dtype, brightest: float) -> Self:
        """Detect the camera's range from the brightest pixel of a sample.

        A sample that fits in 12 bits is assumed to be from a 12-bit camera. The less common depths require a
        pixel that is clipped at exactly their maximum, because a dim 16-bit plate often fits in 14 bits.
        """
        dtype_scale = cls.from_dtype(dtype, brightest)
        clipped_depths = [bits for bits in (8, 10, 14) if brightest == 2**bits - 1]
        bits = clipped_depths[0] if clipped_depths else 12
        if not 0 < brightest < 2**bits <= dtype_scale.divisor:
            return dtype_scale
        reason = f"{bits} bits in {dtype.name}, detected from the brightest sampled pixel ({brightest:g})"
        return cls(2**bits - 1, f"{reason}; set bit_depth if the camera has another depth")

    @property
    def camera_max(self) -> int:
        """The count of a saturated pixel. Scaled floats are treated as 16-bit data, as in CellProfiler."""
        return self.divisor if self.divisor > 1 else 65535

    @property
    def limit(self) -> float:
        """The maximum valid pixel value. A specified range has a margin for vendors' image corrections."""
        return UNIT_FLOAT_LIMIT if self.divisor == 1 else self.divisor * (2 if self.stated else 1)

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Return the scaled image as C-contiguous float32, using the same division as CellProfiler."""
        scaled: np.ndarray = np.divide(image, np.float32(self.divisor), dtype=np.float32, order="C")
        return scaled
