"""The layout of T-LESS v2 (Hodaň et al. 2017), as its own toolkit reads it."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from viewsphere.dataset.formats.layout import DEPTH_UNIT_MM, Layout
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import Entry, Table, projected_box
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import rigid
from viewsphere.io.images import read_raw_depth
from viewsphere.io.mesh_files import write_ply
from viewsphere.io.png import encode_png

_PLY_OPENING_BYTES = 256
"""A PLY file names its encoding in the second line."""
_ROUNDING_UNITS = 1e-6
"""A rescaled depth that is this near to a whole number is off only by floating-point rounding."""


class TlessLayout(Layout):
    """Tables in YAML, ASCII models, and depth in tenths of a millimetre."""

    name = "tless"
    title = "T-LESS"
    camera_table = "info.yml"
    truth_table = "gt.yml"
    id_digits = 2
    image_digits = 4
    default_depth_scale = DEPTH_UNIT_MM
    without_view_zero = " The T-LESS toolkit's own checker needs view 0."

    def announces_depth(self, cameras: Mapping[int, Entry]) -> bool:
        """T-LESS gives a depth scale only to cameras with depth, whereas BOP gives one to all."""
        return any("depth_scale" in camera for camera in cameras.values())

    def adapt_model(self, copy: Path, read: Callable[[], Mesh]) -> None:
        """The toolkit reads no binary PLY, so such a model becomes ASCII."""
        with copy.open("rb") as file:
            is_binary = b"format binary" in file.read(_PLY_OPENING_BYTES)
        if is_binary:
            write_ply(copy, read())

    def adapt_depth(self, source: Path, copy: Path, camera: Entry) -> Path:
        """The toolkit assumes PNG in 0.1 mm. Depth that would not fit exactly keeps its own scale."""
        if camera["depth_scale"] == DEPTH_UNIT_MM and copy.suffix == ".png":
            return copy
        units = read_raw_depth(source).astype(float) * (camera["depth_scale"] / DEPTH_UNIT_MM)
        if units.max() > np.iinfo(np.uint16).max or np.abs(units - units.round()).max() > _ROUNDING_UNITS:
            return copy
        copy.unlink()
        copy.with_suffix(".png").write_bytes(encode_png(units.round().astype(np.uint16)))
        camera["depth_scale"] = DEPTH_UNIT_MM
        return copy.with_suffix(".png")

    def adapt_truths(self, dataset: Dataset, sequence: Sequence) -> Table[list[Entry]]:
        """Adds the bounding box `obj_bb` to each instance that lacks it and has a model."""

        def boxed(number: int, truth: Entry) -> Entry:
            if "obj_bb" in truth or number not in sequence.cameras or not dataset.model_file(truth["obj_id"]):
                return truth
            T, K = rigid(truth["cam_R_m2c"], truth["cam_t_m2c"]), sequence.cameras[number]["cam_K"]
            return truth | {"obj_bb": projected_box(dataset.model(truth["obj_id"]), T, np.reshape(K, (3, 3)))}

        table: Table[list[Entry]] = Table()
        for number, truths in sequence.truths.items():
            table[number] = [boxed(number, truth) for truth in truths]
        return table
