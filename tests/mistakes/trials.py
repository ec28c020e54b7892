"""Taking a lab's folder to a dataset under default settings, and scoring what is written."""

from dataclasses import dataclass, field

import numpy as np
import yaml

from tests.mistakes.lab import RING_VIEWS, VIEWS, Mistakes, write_lab
from viewsphere.acquisition import annotate_recording, build_dataset, import_folder
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.errors import ViewsphereError
from viewsphere.geometry.transforms import mean_shift, rigid


def _either_way(random, low, high):
    return float(random.choice([-1, 1]) * random.uniform(low, high))


def _zoom(random):
    ring, anywhere = RING_VIEWS * int(random.integers(3)), int(random.integers(2, VIEWS - 2))
    views = range(ring, ring + RING_VIEWS) if random.random() < 0.6 else range(anywhere, VIEWS)
    return {"zoom": _either_way(random, 0.002, 0.01), "zoomed_views": views}


DRAWS = {
    "print": lambda random: {"print_scale": 1 + _either_way(random, 0.005, 0.04)},
    "zoom": _zoom,
    "bump": lambda random: {"bump_mm": random.uniform(2, 15), "bumped_from": int(random.integers(1, VIEWS))},
    "late depth": lambda random: {"depth_late_by": int(random.choice([-1, 1]))},
    "unregistered": lambda random: {
        "depth_baseline_mm": _either_way(random, 10, 30),
        "depth_zoom": -random.uniform(0.02, 0.1),
    },
    "lost frames": lambda random: {"lost_frames": tuple(random.choice(VIEWS, 2, replace=False).tolist())},
    "camera key": lambda random: {
        "distortion_key": str(random.choice(["dist_matrix", "dist_params", "kc", "cam_dist"]))
    },
    "metres": lambda _: {"poses_unit_mm": 1000.0},
    "taller": lambda random: {"taller_mm": _either_way(random, 3, 6)},
}
"""How each kind of mistake is drawn."""


def random_mistakes(seed):
    """The names of one or two mistakes, and their sizes. Half of the camera files have realistic errors."""
    random = np.random.default_rng([seed, 14])
    names = random.choice(list(DRAWS), random.integers(1, 3), replace=False).tolist()
    fields = {key: value for name in names for key, value in DRAWS[name](random).items()}
    return names, Mistakes(**fields, lens_errors=float(random.choice([0, 0, 0.5, 1])))


@dataclass
class Outcome:
    true_poses: int
    refusal: str | None = None
    errors: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Of each written pose: how far the model's surface is from its true place in the camera's frame."""
    bars: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def kept(self):
        return len(self.errors) / self.true_poses


def trial(folder, seed, mistakes):
    lab = write_lab(folder / "lab", seed, mistakes)
    outcome = Outcome(sum(map(len, lab.truth)))
    files = {"camera": lab.folder / "camera.json", "field": lab.folder / "field.cfg"}
    listed = {"poses": lab.folder / "poses.json"} if mistakes.poses_unit_mm else {"objects": lab.objects}
    try:
        import_folder(lab.folder, folder / "recording", kind="scene", number=1, **files)
        annotate_recording(folder / "recording", lab.folder / "models", **listed)
        build_dataset([folder / "recording"], folder / "dataset")
    except ViewsphereError as error:
        outcome.refusal = str(error)
    else:
        outcome.errors, outcome.bars = _scored(folder / "dataset/test_camera/01", lab.truth)
    return outcome


def _scored(sequence, truth):
    tables = (sequence / "gt.yml", sequence / "pose_errors.yml")
    poses, bars = (yaml.load(t.read_text(), yaml.CSafeLoader) if t.exists() else {} for t in tables)
    rows = []
    for view, written in poses.items():
        for entry, bar in zip(written, bars[view]["objects_mm"], strict=True):
            T = rigid(np.reshape(entry["cam_R_m2c"], (3, 3)), entry["cam_t_m2c"])
            surface = part_mesh(entry["obj_id"]).sample(50)[0]
            rows.append((mean_shift(T, truth[view][entry["obj_id"]], surface), bar or bars[view]["error_mm"]))
    return np.reshape(rows, (-1, 2)).T
