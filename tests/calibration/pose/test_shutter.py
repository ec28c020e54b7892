"""A rolling shutter is found and undone where the views show one, and nowhere else."""

import numpy as np
import pytest

from tests.calibration.scenes import gap
from tests.manual import blocks
from tests.support.filmed_sheet import FAMILY, MARKER_MM, PHONE, film, picture, pose_errors, walk
from tests.support.handheld import median_gap
from tests.support.stream_files import write_video
from viewsphere import open_dataset
from viewsphere.acquisition import build_dataset, import_folder, posed_views
from viewsphere.acquisition.recording.rig_calibration import calibration_of
from viewsphere.calibration import detect_markers, read_field
from viewsphere.calibration.survey import survey
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply

UPRIGHT = PHONE.model_copy(update={"width": 450, "height": 800, "cx": 221.0, "cy": 404.0})
SLOW = pytest.mark.slow


@pytest.fixture
def with_and_without(tmp_path, monkeypatch):
    """Imports twice. The second recording is calibrated as if no shutter had shown."""

    def both(source, **options):
        first, second = (
            import_folder(source, tmp_path / n, kind="scene", number=1, **options).recording for n in "ab"
        )
        with monkeypatch.context() as patch:
            patch.setattr(survey, "rolling_sensors", lambda bundle: [])
            patch.setattr(survey, "check_fixed", lambda *_: None)  # the skew can leave its lens too uncertain
            calibration_of(second)
        return first, second

    return both


@pytest.mark.parametrize(
    ("seed", "camera", "lines", "given"),
    [
        (11, PHONE, "rows", ("camera", "field")),
        pytest.param(12, UPRIGHT, "columns", (), marks=SLOW),
        pytest.param(13, PHONE, "columns", ("camera",), marks=SLOW),
    ],
)
def test_poses_are_three_times_nearer_and_agree_with_the_images(
    with_and_without, tmp_path, seed, camera, lines, given
):
    source = tmp_path / "film"
    truth = film(
        source, walk(seed, distance=480), 10, camera=camera, readout=0.03, by_columns=lines == "columns"
    )
    (source / "camera.json").write_text(camera.model_dump_json(exclude={"lens"}))
    files = {"camera": source / "camera.json", "field": source / "field.cfg"}
    ours, still = with_and_without(
        source, family=FAMILY, marker_size=MARKER_MM, **{key: files[key] for key in given}
    )
    (errors, bars), calibration = pose_errors(ours, truth), calibration_of(ours)
    assert calibration.sensors["camera"].shutter.lines == lines and len(errors) == 10
    assert errors.mean() < pose_errors(still, truth)[0].mean() / 3 and (errors < bars).mean() >= 0.8
    build_dataset([ours], tmp_path / "dataset")
    view, field = list(open_dataset(tmp_path / "dataset").views())[3], calibration.field
    expected = project_pinhole(view.K, apply(view.T_camera_world, field.corners))
    gaps = [
        expected[field.index_of[marker.id]] - marker.corners for marker in detect_markers(view.rgb(), FAMILY)
    ]
    assert len(gaps) > 10 and np.abs(gaps).max() < 0.25


@SLOW
def test_a_real_hand_held_sensors_depth_images_agree_better(with_and_without, shared):
    source = shared / "data/desk"
    recordings = with_and_without(
        source, camera=source / "camera.json", family="DICT_APRILTAG_36h11", marker_size=95.5
    )
    ours, still = (
        median_gap([(view.K, view.T_camera_world, view.depth()) for view in posed_views(each)["camera"][::2]])
        for each in recordings
    )
    assert ours < 0.75 * still


@SLOW
def test_the_quick_starts_sheet_and_phone(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printing, *rest = (line.split()[1:] for line in "".join(blocks("quick-start.md", "console")).splitlines())
    cli(*printing)
    path, field = walk(14, distance=480), read_field("sheet.cfg")
    write_video("phone.mp4", [picture(path, seconds, readout=0.03, field=field) for seconds in range(15)])
    for arguments in rest:
        outcome = cli(*arguments)
    views = list(open_dataset("phone-dataset").views())
    assert "rolling shutter" in outcome.err and len(views) == 15
    assert max(gap(view.T_camera_world, path(view.number)) for view in views) < 5
