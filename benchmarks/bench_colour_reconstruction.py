"""Models from colour alone: a real box from a phone, and plain simulated objects on four grounds.

Photogrammetry tools match patches of texture, which these objects lack, so there is no peer.
"""

import tempfile
from itertools import cycle
from pathlib import Path

from benchmarks.timing import Row, timed
from tests.support.colour_scenes import GROUNDS, colour_views, mean_distances
from tests.support.reference import SHARED
from tests.support.solids import is_watertight, sides_of
from tests.viewsphere.reconstruction.solids import solid_from
from viewsphere.acquisition.ground_truth.reconstruct import reconstruct_recording
from viewsphere.acquisition.recording.fused_scenes import views_by_half
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.io.cad import read_models

DATA = SHARED / "data"
TLESS_OBJECTS = 4, 9, 10, 25, 1, 2, 3, 27, 29, 30


def run(large):
    if DATA.is_dir():
        yield phone_row()
    yield from simulated_rows(large)


def phone_row():
    with tempfile.TemporaryDirectory() as scratch:
        import_folder(
            DATA / "phone_box", folder := Path(scratch) / "box", kind="object", number=1, marker_size=35
        )
        views_by_half(Recording.open(folder))  # calibrates
        seconds, result = timed(lambda: reconstruct_recording(folder))
    sides = " × ".join(f"{side:.1f}" for side in sides_of(result.mesh))
    remark = [f"{sides} mm", f"watertight: {is_watertight(result.mesh)}", *result.flags]
    return Row("reconstruct the real box from 40 phone pictures", seconds, remark="; ".join(remark))


def simulated_rows(large):
    """Each is off-white, casts a shadow, and is not turned over. The result is compared with no alignment."""
    meshes = {f"part {obj_id}": part_mesh(obj_id) for obj_id in (41, 42, 43, 44)}
    if large and DATA.is_dir():
        cad = read_models(DATA / "tless/models_cad", TLESS_OBJECTS)
        meshes |= {f"T-LESS {obj_id}": cad[obj_id].mesh for obj_id in TLESS_OBJECTS}
        meshes |= {f"part {obj_id}": part_mesh(obj_id) for obj_id in (45, 46)}
    for seed, ((name, mesh), ground) in enumerate(zip(meshes.items(), cycle(GROUNDS)), 100):
        cad = mesh.transformed(resting(mesh, -4, 5, 37 * seed))
        views = colour_views(cad, ground, seed=seed)
        seconds, solid = timed(lambda views=views: solid_from(views))
        there, back = mean_distances(solid.mesh, cad)
        remark = [
            f"{there:.2f} mm to CAD, {back:.2f} back",
            f"watertight: {is_watertight(solid.mesh)}",
            *solid.flags,
        ]
        yield Row(f"reconstruct {name} on {ground} from 30 views", seconds, remark="; ".join(remark))
