"""Inference with a trained shape space, without torch."""

from dataclasses import dataclass

import numpy as np

from platewise.models import Trained

NEGATIVE_SLOPE = 0.3
"""The slope of the leaky ReLU."""
BOUND_TOLERANCE = 0.025
"""The tolerance on the bounds of a decoded, scaled feature. It is close to the reconstruction error."""


@dataclass(frozen=True, eq=False)
class LatentSpace:
    """The transformations between features, scaled features and latents. A row with a NaN gives NaN."""

    trained: Trained

    def scale_features(self, values: np.ndarray) -> np.ndarray:
        """Scale `values` so that the training cells are approximately in [0, 1]."""
        scaled: np.ndarray = (values - self.trained.arrays["offset"]) / self.trained.arrays["divisor"]
        return scaled

    def unscale_features(self, scaled: np.ndarray) -> np.ndarray:
        """Invert `scale_features`."""
        values: np.ndarray = scaled * self.trained.arrays["divisor"] + self.trained.arrays["offset"]
        return values

    def encode(self, scaled: np.ndarray) -> np.ndarray:
        """Return the (cells, 2) latents of scaled features."""
        return self._apply_layers("encoder", (scaled - self._get_array("centre")) / self._get_array("spread"))

    def decode(self, latent: np.ndarray) -> np.ndarray:
        """Return the scaled features that the points `latent` decode to."""
        standardized = self._apply_layers("decoder", latent)
        scaled: np.ndarray = standardized * self._get_array("spread") + self._get_array("centre")
        return scaled

    def compute_bound_violation(self, latent: np.ndarray) -> np.ndarray:
        """Return the largest excess of a decoded feature over its bounds, which is at most 0 if valid."""
        decoded, (lower, upper) = self.decode(latent), self.trained.arrays["bounds"]
        violation: np.ndarray = np.maximum(lower - decoded, decoded - upper).max(axis=-1) - BOUND_TOLERANCE
        return violation

    def _get_array(self, name: str) -> np.ndarray:
        return self.trained.arrays[f"network.{name}"].astype(float)

    def _apply_layers(self, module: str, values: np.ndarray) -> np.ndarray:
        for index in (0, 2, 4):
            values = np.maximum(values, NEGATIVE_SLOPE * values) if index else values
            weight, bias = (self._get_array(f"{module}.{index}.{name}") for name in ("weight", "bias"))
            values = values @ weight.T + bias
        return values
