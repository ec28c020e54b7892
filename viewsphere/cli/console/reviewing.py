"""A recording that is open for review: its posed views, and an editor that is ready to snap."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from viewsphere.acquisition.ground_truth.anchors import anchors_of, field_fingerprint
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.acquisition.ground_truth.store import Annotations, UndoStep, load_annotations
from viewsphere.acquisition.recording.rig_calibration import STORED_CALIBRATION
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.recording.undistortion import posed_views
from viewsphere.arrays import Array
from viewsphere.cli.console.folder import Folder, stamp
from viewsphere.cli.console.jobs import Job, Jobs
from viewsphere.cli.console.pictures import lightened
from viewsphere.cli.console.rough_scene import rough_mesh
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh

_KEPT_OPEN = 2


def frames_stamp(path: Path) -> str:
    """Changes with a recording's frames, also when one is deleted, and with its stored calibration."""
    files = (path / name for name in ("recording.json", "journal.jsonl", "field.cfg", STORED_CALIBRATION))
    return stamp(*files, *sorted(path.glob("frames/*/*")))


def _field_stamp(recording: Recording) -> str:
    return field_fingerprint(anchors_of(recording))[:6]


def is_current(review_stamp: str, path: Path) -> bool:
    """Whether the recording has the frames and the field of a review. `annotate` can rescale the field."""
    frames = frames_stamp(path)
    return review_stamp.startswith(frames) and review_stamp == frames + _field_stamp(Recording.open(path))


class Reviewing:
    def __init__(self, path: Path) -> None:
        frames, self.recording = frames_stamp(path), Recording.open(path)
        if self.recording.manifest.kind == "snapshots":
            raise InputError(f"{path.name} holds snapshots, which have no camera poses to review.")
        self.stamp = frames + _field_stamp(self.recording)
        self.views = {
            sensor: {view.number: view for view in views}
            for sensor, views in posed_views(self.recording).items()
        }
        self.editor = Editor(self.recording)
        self.fitting = threading.RLock()
        """Held by whatever needs the fused scene. Plain edits never wait for it."""
        self._annotations: tuple[str, Annotations | None] = "", None

    @property
    def revision(self) -> str:
        return stamp(self.recording.path / "annotations" / "annotations.json")

    @property
    def annotations(self) -> Annotations | None:
        return self._current()[1]

    def truth(self) -> dict[str, Any]:
        """The annotations as the page takes them."""
        revision, annotations = self._current()
        return {"revision": revision} | (
            _listed(annotations) if annotations else {"instances": [], "models": {}}
        )

    def _current(self) -> tuple[str, Annotations | None]:
        """Read again once another page or a terminal has changed them."""
        if (known := self._annotations)[0] != (revision := self.revision):
            known = self._annotations = revision, load_annotations(self.recording)
        return known

    def view(self, sensor: str, number: int) -> PosedView:
        if number not in self.views.get(sensor, ()):
            raise InputError(f"{self.recording.path.name} has no posed view {number} of {sensor}.")
        return self.views[sensor][number]

    def scene(self, flipped: bool) -> Mesh:
        with self.fitting:
            if flipped not in (scenes := self.editor.scenes):
                raise InputError(f"{self.recording.path.name} has no views of that half.")
            return lightened(scenes[flipped].mesh)

    def rough_scene(self, flipped: bool) -> Mesh:
        """Fused from a few views, to show while the many are."""
        views = (view for own in self.views.values() for view in own.values())
        return lightened(rough_mesh([view for view in views if view.flipped == flipped]))


class OpenReviews:
    """The last few recordings that were opened, by the names that pages give them."""

    def __init__(self, folder: Folder, jobs: Jobs) -> None:
        self._folder, self._jobs = folder, jobs
        self._open: dict[str, Reviewing] = {}

    def open(self, path: str) -> Job:
        """Its result describes the recording's views."""
        folder = self._folder.sealed(path)

        def work() -> dict[str, Any]:
            if path not in self._open or not is_current(self._open[path].stamp, folder):
                others = [item for item in self._open.items() if item[0] != path]
                self._open = dict([*others[1 - _KEPT_OPEN :], (path, Reviewing(folder))])
            return _described(self._open[path])

        return self._jobs.start(f"Opening {folder.name}", work, f"open {path}", shared=True)

    def is_current(self, path: str, review_stamp: str) -> bool:
        return is_current(review_stamp, self._folder.inside(path))

    def __getitem__(self, path: str) -> Reviewing:
        """Opened again if the server was restarted under an open page, or another page took its place."""
        if (review := self._open.get(path)) is None:
            job = self.open(path)
            job.ended.wait()
            job.collect()
            return self._open[path]
        return review


def _described(review: Reviewing) -> dict[str, Any]:
    manifest = review.recording.manifest
    sensors = [
        {
            "name": name,
            "has_depth": manifest.sensors[name].depth_scale is not None,
            "views": [_described_view(view) for view in views.values()],
        }
        for name, views in review.views.items()
        if views
    ]
    if not sensors:
        name = review.recording.path.name
        raise InputError(f"No view of {name} can be posed. Check its field and its camera files.")
    return {"kind": manifest.kind, "number": manifest.number, "stamp": review.stamp, "sensors": sensors}


def _described_view(view: PosedView) -> dict[str, Any]:
    assert view.T_camera_world is not None
    return {
        "number": view.number,
        "size": view.size,
        "K": view.K.round(4).tolist(),
        "T": view.T_camera_world.round(7).tolist(),
        "flipped": view.flipped,
        "error_mm": view.error_mm and round(view.error_mm, 3),
    }


def _listed(annotations: Annotations) -> dict[str, Any]:
    def rows(pose: Array | None) -> list | None:
        return None if pose is None else pose.tolist()

    def next_of(steps: Sequence[UndoStep]) -> dict[str, Any] | None:
        if not steps:
            return None
        then, now = ({(p.obj_id, p.revision) for p in state.instances} for state in (steps[-1], stored))
        objects = sorted({obj_id for obj_id, _ in then ^ now} | steps[-1].models.keys())
        return {"revision": steps[-1].revision, "author": steps[-1].author, "objects": objects}

    stored = annotations.stored
    instances = [
        p.model_dump(exclude={"T_world_model", "displacements"})
        | {
            "T": rows(p.pose),
            "revision": p.revision,
            "doubtful": p.doubtful,
            "counts": p.in_ground_truth,
            "displacements": [{"first": d.first, "last": d.last, "T": rows(d.pose)} for d in p.displacements],
        }
        for p in sorted(stored.instances, key=lambda p: (not p.doubtful, p.id))
    ]
    models = {obj_id: {"cad": model.cad, "reconst": model.reconst} for obj_id, model in stored.models.items()}
    return {
        "instances": instances,
        "models": models,
        "undo": next_of(stored.history),
        "redo": next_of(stored.undone),
    }
