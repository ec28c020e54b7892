"""Markers, intrinsics, camera poses, the field survey and depth correction."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
