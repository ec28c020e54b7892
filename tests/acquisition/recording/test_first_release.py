"""A recording and a calibration as version 1 stored them. The sample is never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from viewsphere import InputError
from viewsphere.acquisition import Recording, posed_views
from viewsphere.acquisition.recording.rig_calibration import calibration_of
from viewsphere.calibration import RigCalibration

SAMPLE = Path(__file__).parents[2] / "samples" / "recording-1"


def test_it_opens_whole_and_its_calibration_still_fits(tmp_path):
    recording = Recording.open(shutil.copytree(SAMPLE, tmp_path / "rec"))
    stored = RigCalibration.read(SAMPLE / "prior-calibration.json")
    assert (recording.manifest.kind, recording.manifest.number, len(recording.field())) == ("scene", 3, 4)
    assert stored.sensors["camera"].depth.correction.slope == pytest.approx(1.0241, abs=1e-4)
    used, written = calibration_of(recording), json.loads((SAMPLE / "prior-calibration.json").read_text())
    assert used.model_dump(exclude={"scale"}) == stored.model_dump(exclude={"scale"})
    assert used.field_cfg == written["field_cfg"] and used.marker_draws == written["marker_draws"]
    assert used.scale.stated_marker_mm == pytest.approx(32, abs=0.01)
    views = posed_views(recording)["camera"]
    rendered_at = [
        [162.64, 0, 260],
        [-28.24, 138.71, 249.91],
        [-152.83, -45.57, 311.91],
        [55.63, -147.63, 419.56],
    ]
    assert np.allclose([view.T_camera_world[:3, 3] for view in views], rendered_at, atol=0.5)
    assert views[0].depth()[60, 80] == pytest.approx(260, abs=1)


@pytest.mark.parametrize("name", ["recording.json", "prior-calibration.json"])
def test_a_later_version_is_refused_by_name(tmp_path, name):
    folder = shutil.copytree(SAMPLE, tmp_path / "rec")
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | {"format_version": 9}))
    with pytest.raises(InputError, match=f"{name}.*(newer|later)"):
        calibration_of(Recording.open(folder))
