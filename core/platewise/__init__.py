"""From microscope plates to per-well profiles, hits and a report.

The public names are listed in ``__init__.pyi`` and load on first use, which keeps the command line quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
