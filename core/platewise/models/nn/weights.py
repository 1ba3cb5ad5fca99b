"""Converting a network's weights to and from the arrays of a trained model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...errors import InputError

if TYPE_CHECKING:
    import torch


def weights_of(network: torch.nn.Module, name: str = "network") -> dict[str, np.ndarray]:
    """Copy the parameters and buffers of a network to arrays, for `Trained.arrays`.

    Parameters
    ----------
    network
        Network on any device.
    name
        Key prefix, which distinguishes the networks of one model.

    Returns
    -------
    dict[str, np.ndarray]
        The entries of the network's state dict, with keys of the form ``<name>.<key>``.
    """
    return {f"{name}.{key}": value.cpu().numpy().copy() for key, value in network.state_dict().items()}


def load_weights[N: torch.nn.Module](
    network: N, arrays: Mapping[str, np.ndarray], name: str = "network"
) -> N:
    """Load the result of `weights_of` into a network.

    Parameters
    ----------
    network
        Network to modify in place.
    arrays
        Weights, in any floating-point dtype. Keys with another prefix are ignored.
    name
        Key prefix that was passed to `weights_of`.

    Returns
    -------
    torch.nn.Module
        `network`, in evaluation mode.

    Raises
    ------
    InputError
        If the keys or shapes of the weights differ from the network's.
    """
    import torch

    prefix = f"{name}."
    stored = {key.removeprefix(prefix): value for key, value in arrays.items() if key.startswith(prefix)}
    shapes = {key: tuple(value.shape) for key, value in network.state_dict().items()}
    for key in (*shapes, *stored):
        actual, expected = stored[key].shape if key in stored else "missing", shapes.get(key, "missing")
        if actual != expected:
            raise InputError(
                f"The stored weights do not match the {name}: {key} is {actual} in the stored weights and "
                f"{expected} in the network. Use the size, channels and other settings that the model was "
                "trained with."
            )
    network.load_state_dict({key: torch.tensor(value) for key, value in stored.items()})
    return network.eval()
