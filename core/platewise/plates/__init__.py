"""OME-Zarr plates, microscope folders, well names and plate maps. The names are in ``__init__.pyi``."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
