"""``platewise plugins new``: generating a plugin package from an example step."""

from .writing import new_plugin

__all__ = ["new_plugin"]
