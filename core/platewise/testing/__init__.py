"""Simulated Cell Painting fields and plates with ground truth, for demos and for testing steps."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
