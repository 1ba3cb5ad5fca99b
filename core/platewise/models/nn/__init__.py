"""torch support: devices, the training loop, checkpoints, weights and tiling.

Listing plugins must not import torch, so only `loop` and `checkpoints` import it at module level.
"""
