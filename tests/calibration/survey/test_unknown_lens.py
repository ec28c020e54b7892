"""Importing and building with no camera file and no family."""

import shutil

import numpy as np
import pytest

from tests.support.filmed_sheet import FAMILY, MARKER_MM, PHONE, film, pose_errors, walk
from viewsphere import FitError
from viewsphere.acquisition import Recording, import_folder
from viewsphere.acquisition.recording.rig_calibration import calibration_of
from viewsphere.io.images import write_image


def imported(folder, **options):
    options = {"family": FAMILY, "marker_size": MARKER_MM} | options
    return import_folder(folder, folder / "rec", kind="object", number=1, **options).recording


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filmed")
    return folder, film(folder, walk(1), count=8)


@pytest.mark.parametrize("drawn", [False, True])
def test_the_markers_give_the_lens_and_the_bars_cover_its_errors(filmed, tmp_path, drawn):
    folder = shutil.copytree(filmed[0], tmp_path / "film")
    recording = imported(folder, field=folder / "field.cfg" if drawn else None)
    errors, bars = pose_errors(recording, filmed[1])
    assert np.abs(calibration_of(recording).sensors["camera"].camera.K - PHONE.K).max() < 1
    assert len(errors) == 8 and (errors < bars).all() and bars.max() < 2
    assert calibration_of(recording).sensors["camera"].shutter is None


def test_a_flipped_half_shares_the_unknown_lens(filmed, tmp_path):
    folder = shutil.copytree(filmed[0], tmp_path / "film")
    imported(folder)
    assert len(imported(folder, flipped=True).views()) == 16


@pytest.mark.slow
def test_a_fisheye_is_known_for_one(tmp_path):
    lens = PHONE.model_copy(
        update={"fx": 360, "fy": 360, "lens": "fisheye", "distortion": (0.03, -0.01, 0, 0)}
    )
    truth = film(tmp_path, walk(5, distance=210), count=12, camera=lens)
    errors, bars = pose_errors(recording := imported(tmp_path), truth)
    assert calibration_of(recording).sensors["camera"].camera.lens == "fisheye"
    assert errors.max() < 0.2 and (errors < bars).all()


@pytest.mark.parametrize(
    ("path", "count", "cause"),
    [(walk(4, 0.1, elevations=(89.5, 90)), 6, "uncertain by"), (walk(1), 3, "3 of them show two markers")],
)
def test_views_that_cannot_fix_the_lens_are_refused(tmp_path, path, count, cause):
    film(tmp_path, path, count)
    with pytest.raises(FitError, match=f"cannot fix it.*{cause}"):
        calibration_of(imported(tmp_path))


@pytest.mark.slow
def test_the_family_is_found_although_most_frames_show_no_markers(filmed, tmp_path):
    for number in range(11):
        write_image(tmp_path / f"rgb/{number:03d}.png", np.full((450, 800, 3), 90 + number, np.uint8))
    blank = import_folder(tmp_path, tmp_path / "blank", kind="scene", number=1)
    assert blank.views == 11 and "No markers were seen" in blank.notices[-1]
    shutil.copy(filmed[0] / "rgb/000.png", tmp_path / "rgb/011.png")
    assert imported(tmp_path, family=None).manifest.family == "DICT_6X6_1000"


@pytest.mark.slow
def test_a_real_phone_needs_only_the_markers_size(cli, shared, tmp_path):
    camera = tmp_path / "camera.json"
    camera.write_text('{"fx": 1110, "fy": 1110, "cx": 639.5, "cy": 359.5}')
    source = ("import", shared / "data/phone_box", "--marker-size", 35, "--scene", 1)
    cli(*source, "-o", tmp_path / "rec")
    cli(*source, "--camera", camera, "--family", FAMILY, "-o", tmp_path / "given")
    assert (
        cli("build", tmp_path / "rec", "-o", tmp_path / "dataset", "--json").json["sequences"][0]["views"]
        == 40
    )
    found, given = (
        calibration_of(Recording.open(tmp_path / name)).sensors["camera"] for name in ("rec", "given")
    )
    assert found.residual_px < 1.01 * given.residual_px and 1090 < found.camera.fx < 1135
