"""Hand-held recordings: a rolling shutter with and without its model, and real poses as a trajectory."""

import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from benchmarks.timing import Row
from tests.support.filmed_sheet import FAMILY, MARKER_MM, PHONE, film, pose_errors, walk
from tests.support.real_scenes import DATA
from tests.support.trajectory_files import linemod_by_trajectory
from viewsphere.acquisition import import_folder
from viewsphere.calibration.survey import survey


def run(large):
    for seed in range(31, 37 if large else 33):
        with tempfile.TemporaryDirectory() as scratch:
            yield from rolling_shutter(Path(scratch), seed)
    if DATA.is_dir():
        tally = Counter()
        for number in (1, 2, 3):
            with tempfile.TemporaryDirectory() as scratch:
                tally += linemod_by_trajectory(number, Path(scratch))
        remark = f"{tally['right']} of {tally['of']} right, {tally['wrong']} wrong"
        yield Row("LINEMOD's pictures with a trajectory", remark=remark)


def rolling_shutter(folder, seed):
    truth = film(folder, walk(seed), 24, readout=0.03)
    (folder / "camera.json").write_text(PHONE.model_dump_json(exclude={"lens"}))

    def errors(name, camera):
        options = {"camera": camera, "family": FAMILY, "marker_size": MARKER_MM}
        return pose_errors(
            import_folder(folder, folder / name, kind="scene", number=1, **options).recording, truth
        )

    for lens, camera in (("given", folder / "camera.json"), ("unknown", None)):
        ours, bars = errors(f"{lens}-1", camera)
        with patch.object(survey, "rolling_sensors", return_value=[]):
            without = errors(f"{lens}-2", camera)[0].mean()
        remark = (
            f"error {ours.mean():.2f} mm against {without:.2f}; {(ours < bars).mean():.0%} within the bar"
        )
        yield Row(f"30 ms readout, walk {seed}, lens {lens}, {len(ours)} views", remark=remark)
