"""The `webcam` rig from `init` to an annotated dataset, with a simulated colour camera in the webcam's
place."""

import re

import pytest
import yaml

from tests.acquisition.capture import labs
from viewsphere import open_dataset
from viewsphere.acquisition.capture import capture
from viewsphere.acquisition.plan import Plan
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.io.mesh_files import write_ply


@pytest.mark.slow
def test_a_webcam_and_a_hand_turned_table_give_an_annotated_dataset(tmp_path, cli):
    cli("init", tmp_path / "ready", "--rig", "webcam")
    ready = yaml.safe_load((tmp_path / "ready/rig.yaml").read_text())
    scene = {"scenes": {1: [1, 2, 3]}}
    rig = labs.small_rig(tmp_path / "lab", ["canon"], table=ready["table"], checks=ready["checks"], lab=scene)
    lab = rig.context().simulation

    def turn(request):
        lab.update(slip=lab.state().slip + float(re.search(r"by (.*)°", request.message)[1]))

    capture(rig, Plan.for_scene(1, [65, 35], 45), tmp_path / "rec", operator=turn)
    for obj_id in (1, 2, 3):
        write_ply(tmp_path / f"models/obj_{obj_id:02d}.ply", part_mesh(obj_id))
    cli("annotate", tmp_path / "rec", "--models", tmp_path / "models", "--objects", "1,2,3")
    cli("build", tmp_path / "rec", "-o", tmp_path / "set", "--format", "bop")
    cli("check", tmp_path / "set")
    views = list(open_dataset(tmp_path / "set").views())
    assert len(views) == 16 and all([each.obj_id for each in view.instances] == [1, 2, 3] for view in views)
