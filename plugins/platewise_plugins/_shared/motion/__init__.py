"""Motion of tracked cells in any space: positions on the plate, shape measures or latent coordinates."""

IN_TRANSITION = "InTransition"
"""The state of a cell that no phenotype fits with enough confidence."""


def get_hours_per_frame(frame_interval: float | None) -> float:
    """Convert `frame_interval` from seconds to hours. If it is None, return 1, so that time is in frames."""
    return frame_interval / 3600 if frame_interval else 1.0
