"""The registry of dataset formats. `protocol.py` says what a format must do.

A format is imported only when it is used, so the command line can list the names without any numeric library.
"""

from typing import Literal, get_args

FORMATS = {
    "tless": "viewsphere.dataset.formats.tless:TlessLayout",
    "bop": "viewsphere.dataset.formats.bop.layout:BopLayout",
    "foundationpose": "viewsphere.dataset.formats.exports.foundationpose:FoundationPose",
    "yolo": "viewsphere.dataset.formats.exports.yolo:Yolo",
    "colmap": "viewsphere.dataset.formats.exports.colmap:Colmap",
    "nerfstudio": "viewsphere.dataset.formats.exports.nerfstudio:Nerfstudio",
}
"""The class of each format that `convert` writes, as "module:class", by the name that `--format` takes."""
FORMAT_TITLES = {
    "tless": "T-LESS v2",
    "bop": "BOP, with masks, targets and onboarding sequences",
    "foundationpose": "FoundationPose, with a folder for each instance",
    "yolo": "Ultralytics YOLO segmentation",
    "colmap": "COLMAP, for Gaussian splatting",
    "nerfstudio": "Nerfstudio, with depth and masks",
}
"""What a list of the formats shows. A format without a title is shown by its name."""

LayoutName = Literal["tless", "bop"]
"""The formats that are a `Layout`, and so can also be read, checked and built sequence by sequence."""
LAYOUT_NAMES: tuple[LayoutName, ...] = get_args(LayoutName)

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
