"""Processing one frame with an ordered list of steps. This package does no I/O."""
