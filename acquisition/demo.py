"""The whole job on the simulated rig, by the same steps as on a real one."""

from pathlib import Path

from viewsphere.acquisition.capture import capture
from viewsphere.acquisition.capture.board_views import take_board_views
from viewsphere.acquisition.export.build import BuiltRecording, build_dataset
from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.rig_calibration import calibrate_rig
from viewsphere.acquisition.rehearsal import rehearsing
from viewsphere.acquisition.rig import Rig, init_rig, load_rig
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.picker import ViewPicker
from viewsphere.errors import InputError
from viewsphere.io.files import staged_folder, write_file
from viewsphere.progress import track

_BOARD, _BOARD_VIEWS = Board(columns=9, rows=6, square=25), 8
_PLANS = {
    "scene-1": (Plan.for_scene(1, (65, 35), 60), (1, 2, 3)),
    "object-1": (Plan.for_object(1, (45, -45), 90), (1,)),
}
_MARK = ".demo"


def run_demo(out: Path | str, scale: float = 1.0) -> list[BuiltRecording]:
    """Calibrates, captures, annotates and builds a small dataset on the simulated rig.

    Run again on the same folder, it goes on where it stopped.

    Args:
        out: A new or empty folder. It gets `lab/`, `recordings/` and `dataset/`.
        scale: The simulated sensors' resolution as a share of the full one, from 0.1 to 2.

    Returns:
        What was built from each recording.

    Raises:
        InputError: If `out` holds anything but an earlier demo, or the scale is out of range.
    """
    out = Path(out)
    if out.exists() and not (out / _MARK).exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists. Choose a new folder, or remove this one.")
    write_file(out / _MARK, "")
    with rehearsing():
        if not (out / "lab").exists():
            with staged_folder(out / "lab") as lab:
                _calibrate_lenses(init_rig(lab, "simulated", scale).in_threads())
        rig = load_rig(out / "lab").in_threads()
        recordings = [capture(rig, plan, out / "recordings" / name) for name, (plan, _) in _PLANS.items()]
        calibrate_rig(recordings)
        for recording, (_, objects) in zip(recordings, _PLANS.values(), strict=True):
            annotate_recording(recording, rig.folder / "models", objects)
    return build_dataset(recordings, out / "dataset")


def _calibrate_lenses(rig: Rig) -> None:
    """Replaces the camera files that come with the simulated rig, which hold its true lenses."""
    for name in track(list(rig.config.sensors), "Calibrating lenses"):
        picker = ViewPicker(_BOARD, _BOARD_VIEWS)
        take_board_views(rig, name, picker, rig.folder / "boards" / name)
        camera_file = rig.file(rig.config.sensors[name].camera or f"{name}.yaml")
        camera_file.unlink(missing_ok=True)
        picker.calibrate().write(camera_file)
