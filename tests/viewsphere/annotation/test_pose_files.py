import json

import numpy as np
import pytest

from viewsphere.annotation.pose_files import read_poses
from viewsphere.errors import InputError

ROWS = [[0, -1, 0, 10], [1, 0, 0, 20], [0, 0, 1, 30.5], [0, 0, 0, 1]]
R, T = "[0, -1, 0, 1, 0, 0, 0, 0, 1]", "[10, 20, 3.05e1]"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.yml", f"- {{obj_id: 2, T_world_model: {ROWS}}}"),
        ("p.yml", f"\ufeffformat_version: 1\r\nobjects:\r\n- obj_id: 02\r\n  R: {R}\r\n  t: {T}\r\n"),
        ("p.yaml", f"{{obj_id: 2, pose: {ROWS[:3]}}}"),
        ("p.JSON", json.dumps({"views": [], "objects": [{"obj_id": 2, "model_to_world": sum(ROWS, [])}]})),  # noqa: RUF017
    ],
)
def test_every_spelling_gives_the_same_pose(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (pose,) = read_poses(tmp_path / name)
    assert (pose.obj_id, pose.flipped) == (2, False) and np.allclose(pose.T_world_cad, ROWS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a list of poses"),
        (f"- {{obj_id: 2, pose: {np.transpose(ROWS).tolist()}}}", "row by row"),
        (f"- {{obj_id: 2, R: [1, 0, 0, 0, 1, 0, 0, 0, -1], t: {T}}}", "mirrors"),
        (f"- {{obj_id: 2, R: {R}, t: [1, 2]}}", "three"),
        (f"- {{obj_id: 2, R: {R}, t: [1, 2, .nan]}}", "finite"),
        (f"- {{obj_id: 2, cam_R_m2c: {R}, cam_t_m2c: {T}}}", "world frame"),
        (f"- {{obj_id: 2, R: {R}, t: {T}, fliped: true}}", "unknown key"),
        (f"format_version: 2\nobjects: [{{obj_id: 2, pose: {ROWS}}}]", "newer"),
    ],
)
def test_a_wrong_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "p.yml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_poses(tmp_path / "p.yml")
