"""A lens calibration from live views of a board, as `calibrate intrinsics --rig` makes it."""

import threading
from pathlib import Path

import cv2
import numpy as np

from viewsphere.acquisition.capture.board_views import take_board_views
from viewsphere.acquisition.rig import Rig
from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.calibrate import calibrate_intrinsics
from viewsphere.calibration.intrinsics.picker import Verdict, ViewPicker
from viewsphere.cli.console.bench import Activity
from viewsphere.cli.console.pictures import live_size
from viewsphere.cli.reports.intrinsics import write_intrinsics_report
from viewsphere.errors import InputError

_KEPT, _SEEN = (40, 220, 110), (255, 200, 0)


def images_folder(camera_file: Path) -> Path:
    return camera_file.with_name(f"{camera_file.stem}-images")


class WatchedPicker(ViewPicker):
    """Keeps the last frame for the page, and can be told that it has enough."""

    def __init__(self, board: Board, wanted: int) -> None:
        super().__init__(board, wanted)
        self.enough = threading.Event()
        self.last: tuple[Array, Verdict] | None = None
        self.frames = 0
        self.standing = self.coverage.tolist(), self.advice
        """Coverage and advice, which another thread must not compute while a view is being added."""

    @property
    def done(self) -> bool:
        return self.enough.is_set() or super().done

    def offer(self, image: Array) -> Verdict:
        verdict = super().offer(image)
        self.last, self.frames = (image, verdict), self.frames + 1
        if verdict.state == "kept":
            self.standing = self.coverage.tolist(), self.advice
        return verdict

    def picture(self) -> Array:
        """The last frame with its corners, and those of all the views kept."""
        if self.last is None:
            raise InputError("The camera has given no picture yet.")
        image, verdict = self.last
        picture = live_size(image).copy()
        now = np.zeros((0, 2)) if verdict.corners is None else verdict.corners
        for corners, colour, radius in ((self.observed.reshape(-1, 2), _KEPT, 1), (now, _SEEN, 3)):
            for point in corners[np.isfinite(corners[:, 0])] * picture.shape[1] / image.shape[1]:
                cv2.circle(picture, point.round().astype(int).tolist(), radius, colour, -1, cv2.LINE_AA)
        return picture


class BoardRun(Activity):
    title = "Lens calibration"

    def __init__(self, rig: Rig, sensor: str, picker: WatchedPicker, out: Path) -> None:
        super().__init__(rig)
        self.sensor, self.picker, self.out = sensor, picker, out
        self.fitting = self.written = False

    def stop(self) -> None:
        super().stop()
        self.picker.enough.set()

    def run(self) -> None:
        try:
            images = take_board_views(self.rig, self.sensor, self.picker, images_folder(self.out))
        except InputError:
            if not self.stopping.is_set():
                raise
        if not self.stopping.is_set():
            self.fitting = True
            result = calibrate_intrinsics(images, self.picker.board)
            write_intrinsics_report(self.out.with_suffix(".html"), result, self.out.name)
            result.write(self.out)
            self.written = True
