"""A recording that is open for review: its posed views, and an editor that is ready to snap."""

import threading
from pathlib import Path

from viewsphere.acquisition.ground_truth.anchors import anchors_of, field_fingerprint
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.acquisition.ground_truth.store import Annotations, load_annotations
from viewsphere.acquisition.recording.fused_scenes import scenes_of
from viewsphere.acquisition.recording.rig_calibration import STORED_CALIBRATION
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.recording.undistortion import posed_views
from viewsphere.cli.console.pictures import lightened
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.files import digest


def stamp(*files: Path) -> str:
    """Changes when one of the files does."""
    states = (file.stat() if file.exists() else None for file in files)
    return digest([state and (state.st_ino, state.st_size, state.st_mtime_ns) for state in states], files)[
        :12
    ]


def frames_stamp(path: Path) -> str:
    return stamp(
        *(path / name for name in ("recording.json", "journal.jsonl", "field.cfg", STORED_CALIBRATION))
    )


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
        """Also after a command in a terminal has changed them."""
        if (revision := self.revision) != self._annotations[0]:
            self._annotations = revision, load_annotations(self.recording)
        return self._annotations[1]

    def view(self, sensor: str, number: int) -> PosedView:
        if number not in self.views.get(sensor, ()):
            raise InputError(f"{self.recording.path.name} has no posed view {number} of {sensor}.")
        return self.views[sensor][number]

    def scene(self, flipped: bool) -> Mesh:
        with self.fitting:
            scenes = self.editor.scenes if self.annotations else scenes_of(self.recording)
            if flipped not in scenes:
                raise InputError(f"{self.recording.path.name} has no views of that half.")
            return lightened(scenes[flipped].mesh)
