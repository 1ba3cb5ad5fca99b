"""Offline HTML pages: the page builder, and the reports of a run and of a screen."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
