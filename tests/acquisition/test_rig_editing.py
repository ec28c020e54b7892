"""Naming a camera file in a rig file, as people write them."""

import pytest

from viewsphere.acquisition.rig import load_rig
from viewsphere.acquisition.rig_editing import name_camera_file
from viewsphere.errors import InputError


def edited(folder, text, name="lenses/new.yaml"):
    (file := folder / "rig.yaml").write_bytes(text.encode())
    name_camera_file(load_rig(file), "a", folder / name)
    return file.read_bytes().decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "\n    driver: uvc  # é\n    camera: 'old.yaml'  # ours\n",
            "\n    driver: uvc  # é\n    camera: NEW  # ours\n",
        ),
        ("\r\n    driver: uvc\r\n", "\r\n    camera: NEW\r\n    driver: uvc\r\n"),
        ("\n    camera:\n    driver: uvc\n", "\n    camera: NEW\n    driver: uvc\n"),
        (" {driver: uvc}", " {camera: NEW, driver: uvc}"),
    ],
)
def test_only_the_one_setting_changes(tmp_path, before, after):
    top = "sensors:\r\n  a:" if "\r" in before else "# Ours\nsensors:\n  a:"
    assert edited(tmp_path, top + before) == top + after.replace("NEW", "lenses/new.yaml")


def test_an_odd_name_stays_text(tmp_path):
    edited(tmp_path, "sensors: {a: {driver: uvc}}", "lens: #2, é.yaml")
    assert load_rig(tmp_path).config.sensors["a"].camera == "lens: #2, é.yaml"


def test_settings_that_two_sensors_share_are_left_alone(tmp_path):
    text = "sensors: {a: &both {driver: uvc}, b: *both}"
    with pytest.raises(InputError, match=r"`camera: lenses/new\.yaml` yourself"):
        edited(tmp_path, text)
    assert (tmp_path / "rig.yaml").read_text() == text
