"""A hash of JSON values. Stored results depend on it, so its output must never change."""

import hashlib
import json

import numpy as np


def hash_json(value: object) -> str:
    """Return a 20-digit hexadecimal hash of JSON values and numpy arrays."""

    def describe_array(array: np.ndarray) -> list[object]:
        return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

    return hashlib.sha256(json.dumps(value, sort_keys=True, default=describe_array).encode()).hexdigest()[:20]
