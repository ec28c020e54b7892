"""Takes calibration images live from one of a rig's cameras."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from viewsphere.acquisition.capture.camera_process import CameraProcess
from viewsphere.acquisition.capture.operators import operator_in
from viewsphere.acquisition.rig import Rig
from viewsphere.calibration.intrinsics.picker import Verdict, ViewPicker
from viewsphere.errors import InputError
from viewsphere.io.files import list_files, write_file
from viewsphere.io.images import IMAGE_SUFFIXES, write_image

PATIENCE_SECONDS = 90.0


def _sensor_name(rig: Rig, sensor: str | None) -> str:
    names = list(rig.config.sensors)
    if sensor is None and len(names) == 1:
        return names[0]
    if sensor is None or sensor not in names:
        raise InputError(f"{rig.path}: name one of its sensors with --sensor: {', '.join(names)}.")
    return sensor


def take_board_views(
    rig: Rig,
    sensor: str | None,
    picker: ViewPicker,
    folder: Path,
    on_frame: Callable[[Verdict], None] | None = None,
    patience: float = PATIENCE_SECONDS,
) -> list[Path]:
    """Saves the frames that `picker` keeps into `folder`, and returns their files.

    It ends when the picker is done, or has kept none for `patience` seconds. `on_frame` hears what became of
    each frame. Raises `InputError` if the rig is in use, the folder holds images, or no frame was kept.
    """
    name, context = _sensor_name(rig, sensor), rig.context()
    if folder.exists() and list_files(folder, IMAGE_SUFFIXES):
        raise InputError(f"{folder} holds earlier images. Calibrate from that folder, or remove it first.")
    operator, clock = operator_in(context), context.clock
    files: list[Path] = []
    with ExitStack() as cleanup:
        cleanup.enter_context(rig.reserved())
        camera = cleanup.enter_context(closing(CameraProcess(rig, name, clock)))

        def call(method: str, *arguments: Any, **options: float) -> Any:
            camera.ask(method, *arguments, **options)
            return camera.answer()

        cleanup.callback(operator.hold_up, None, 0)
        camera.ask_to_open()
        camera.answer()
        last_kept, showing = clock.now(), 0
        while not picker.done and clock.now() - last_kept < patience:
            operator.hold_up(picker.board, showing)
            call("expose_after", clock.now(), patience=2 * rig.config.checks.timeout)
            frame = call("colour")
            verdict = picker.offer(frame.rgb)
            showing += verdict.state != "moving"
            if verdict.state == "kept":
                last_kept = clock.now()
                files.append(folder / f"{len(files):04d}.{'jpg' if frame.jpeg else 'png'}")
                if frame.jpeg:
                    write_file(files[-1], frame.jpeg)
                else:
                    write_image(files[-1], frame.rgb)
            if on_frame:
                on_frame(verdict)
    if not files:
        raise InputError(
            f"{name} saw no still board of {picker.board.description} in"
            f" {patience:g} s. Check --board, and hold the whole board still before the camera."
        )
    return files
