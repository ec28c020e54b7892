"""The registry of dataset formats. `protocol.py` says what a format must do.

A format is imported only when it is used, so the command line can list the names without any numeric library.
"""

from typing import Literal, get_args

FORMATS = {
    "tless": "viewsphere.dataset.formats.tless:TlessLayout",
    "bop": "viewsphere.dataset.formats.bop.layout:BopLayout",
}
"""The class of each format that `convert` writes, as "module:class", by the name that `--format` takes."""

LayoutName = Literal["tless", "bop"]
"""The formats that are a `Layout`, and so can also be read, checked and built sequence by sequence."""
LAYOUT_NAMES: tuple[LayoutName, ...] = get_args(LayoutName)
