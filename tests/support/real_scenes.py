"""Scenes that the project's simulator did not make, with their reference poses and how a pose is scored."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import trimesh

from tests.support.annotation_scenes import in_memory
from tests.support.reference import SHARED
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.recording.undistortion import posed_views
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.annotation.instances import find_in_scene
from viewsphere.annotation.scene import Scene
from viewsphere.dataset.reader import open_dataset
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, invert, turn
from viewsphere.io.cad import read_models
from viewsphere.registration.search.model import Model

_OTHER_ID = 1000
DATA = SHARED / "data"
LINEMOD_IDS = (1, 5, 6, 7, 9, 11, 12)
ERASER_MM = (75, 32, 13)


@dataclass
class KnownScene:
    name: str
    views: list
    models: dict
    truth: list
    """(obj_id, T_world_model), or (obj_id, None) where no pose is known."""

    @property
    def listed(self):
        return [obj_id for obj_id, _ in self.truth]

    def is_right(self, obj_id, T, reference):
        """Within a tenth of the diameter on average, up to symmetry."""
        model = self.models[obj_id]
        return reference is None or model.apart(T, reference) < 0.1 * model.diameter

    def tally(self, placed):
        """How many of these (obj_id, T_world_model) are right, each for an instance of its own, and wrong."""
        left, wrong = list(self.truth), 0
        for obj_id, T in placed:
            own = [k for k, (same, S) in enumerate(left) if same == obj_id and self.is_right(obj_id, T, S)]
            if own:
                del left[own[0]]
            wrong += not own
        return Counter(right=len(self.truth) - len(left), wrong=wrong, of=len(self.truth))


class LinemodScene(KnownScene):
    def is_right(self, obj_id, T, reference):
        """The references are model-labelled. Of objects 7, 11 and 12 only the upright axis holds."""
        axis = np.array([[-14, -1, -40], [-14, -1, 40]]) * (obj_id == 7, obj_id == 7, 1)
        points, limit = (axis, 15) if obj_id in (7, 11, 12) else (self.models[obj_id].mesh.vertices, 12)
        return np.linalg.norm(apply(T, points) - apply(reference, points), axis=1).mean() < limit


class DeskScene(KnownScene):
    def is_right(self, obj_id, T, reference):
        """The references only start a tracker. They fit the image, but are rough along the line of sight."""
        return self.models[obj_id].apart(T, reference) < 20


def confirmed(findings):
    return [(found.obj_id, found.fit.T_world_model) for found in findings if found.confirmed]


@cache
def dataset_models(root):
    dataset = open_dataset(root)
    return {i: Model(dataset.model(i), dataset.stated_symmetries(i)) for i in dataset.model_ids()}


def dataset_scene(root, number, views=slice(None), kind=KnownScene):
    """A test sequence of any T-LESS or BOP dataset. A view without a camera pose is its own world."""
    chosen = list(next(s for s in open_dataset(root).select("test", None, number) if len(s)))[views]
    if chosen[0].T_camera_world is None:
        chosen = [replace(chosen[0], T_camera_world=np.eye(4))]
    truth = [(i.obj_id, invert(chosen[0].T_camera_world) @ i.T_camera_model) for i in chosen[0].instances]
    return kind(f"{Path(root).name} {number}", in_memory(chosen), dataset_models(root), truth)


def linemod(number, views=slice(None)):
    return dataset_scene(DATA / "linemod", number, views, LinemodScene)


def tless():
    return dataset_scene(DATA / "tless", 20)


def _imported(source, recording, **options):
    import_folder(source, recording, kind="scene", number=1, **options)
    return in_memory(posed_views(Recording.open(recording))["camera"])


def desk(scratch):
    source = DATA / "desk"
    options = {"camera": source / "camera.json", "family": "DICT_APRILTAG_36h11", "marker_size": 95.5}
    views, cad = _imported(source, scratch / "desk", **options), read_models(source / "models", (1, 2), "m")
    first = json.loads((source / "first_view_poses.json").read_text())
    # The dragon's pose is for axes with y up, and its file has z up.
    axes = {1: np.eye(4), 2: turn((1, 0, 0), 90)}
    truth = [
        (i, invert(views[0].T_camera_world) @ first[str(i)] @ axes[i] @ invert(cad[i].T_model_cad))
        for i in cad
    ]
    return DeskScene("desk", views, {i: Model(model.mesh) for i, model in cad.items()}, truth)


def eraser(scratch):
    source, box = DATA / "aruco_rgbd", trimesh.creation.box(ERASER_MM)
    views = _imported(source, scratch / "eraser", camera=source / "intrinsics.json", family="DICT_6X6_250")
    return KnownScene("eraser", views, {1: Model(Mesh(box.vertices, box.faces))}, [(1, None)])


def traced(name, scratch):
    """`name` is one of the reference scenes, or the absolute path of another."""
    source = DATA / "traced" / name / "recording"
    name = source.parent.name
    views = _imported(source, scratch / name, camera=source / "camera.yml", field=source / "field.cfg")
    cad = read_models(source / "models", range(1, 7))
    things = json.loads((source.parent / "truth.json").read_text())["objects"]
    things = [thing for thing in things if thing["obj_id"] in cad]
    truth = [(t["obj_id"], t["model_to_world"] @ invert(cad[t["obj_id"]].T_model_cad)) for t in things]
    return KnownScene(f"traced {name}", views, {i: Model(model.mesh) for i, model in cad.items()}, truth)


def surplus_try(scene, strangers, seed):
    """Lists what is there and, by turns, one too many of it or a model that is absent. Gives the tally.

    Only the listed models are given, so no unlisted look-alike can speak up.
    """
    random, models = np.random.default_rng(seed), {i: scene.models[i] for i in scene.listed}
    extra = int(random.choice(scene.listed))
    if seed % 2:
        absent = [
            m for m in strangers if all(abs(m.diameter - own.diameter) > 1e-3 for own in models.values())
        ]
        extra, models[_OTHER_ID] = _OTHER_ID, absent[random.integers(len(absent))]
    return scene.tally(confirmed(find_in_scene(Scene(scene.views), models, [*scene.listed, extra])))
