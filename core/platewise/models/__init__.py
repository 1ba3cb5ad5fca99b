"""Trainable models: their base classes and storage, and the functions `train`, `apply` and `explain`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
