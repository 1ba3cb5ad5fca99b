"""Well profiles: reading, normalising and selecting them, the scorer step, and the screen."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
