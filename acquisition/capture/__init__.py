"""Running a plan on a rig. The exports are lazy, since each camera's process imports this package too."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
