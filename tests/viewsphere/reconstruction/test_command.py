import numpy as np
import pytest

from tests.acquisition.ground_truth.rig import write_frames
from tests.manual import commands
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.world import Part
from viewsphere.io.mesh_files import read_mesh


def test_a_malformed_box_or_click_is_a_usage_error(cli, tmp_path):
    start = ("reconstruct", tmp_path / "recording", "-o", tmp_path / "model.ply")
    assert "--box" in cli(*start, "--box", "0,0,0,10,10", status=2).err
    assert "--click" in cli(*start, "--click", "0,nan,3", status=2).err
    assert "whole" in cli(*start, "--click", "0.5,2,3", status=2).err


@pytest.mark.slow
def test_the_manuals_box_takes_a_recorded_object_off_what_it_stands_on(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand, part = part_mesh(6), part_mesh(3)
    T_stand, T_part = resting(stand, 0, 0, 0), resting(part, 0, 0, 45)
    T_stand[2, 3] += 25 - np.ptp(stand.bounds[:, 2])
    T_part[2, 3] += 25
    options = write_frames(tmp_path / "frames", [Part(6, stand, T_stand), Part(3, part, T_part)])
    import_folder("frames", "object-5", kind="object", number=5, **options)
    cli(*commands("models.md", "object-5")[0])
    # The model is turned back from 45 degrees, to either axis.
    *sides, height = np.ptp(read_mesh("object-5.ply").bounds, axis=0)
    length, width, true_height = np.ptp(part.bounds, axis=0)
    assert sorted(sides) == pytest.approx([width, length], abs=2)
    assert height == pytest.approx(true_height, abs=1)
