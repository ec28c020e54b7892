"""Browsing datasets, the real T-LESS among them."""

import json
import re
import shutil

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.viewsphere.cli.console.users import button, get, press, showing
from viewsphere.cli.console.server import Server
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.images import write_image
from viewsphere.io.mesh_files import write_ply

MARKUP = "<img src=x onerror=alert(1)> & 'é' #?"


def bop_dataset(root):
    """Two images of a 20 mm square at 100 mm, which the depth puts 5 mm farther away."""
    scene = root / "test" / "000003"
    write_ply(
        root / "models" / "obj_000001.ply",
        Mesh([[-10, -10, 0], [10, -10, 0], [10, 10, 0], [-10, 10, 0]], [[0, 1, 2], [0, 2, 3]]),
    )
    for number in (4, 9):
        write_image(scene / "rgb" / f"{number:06d}.png", np.full((48, 64, 3), 120, np.uint8))
        write_image(scene / "depth" / f"{number:06d}.png", np.full((48, 64), 105, np.uint16))
    camera = {"cam_K": [100, 0, 32, 0, 100, 24, 0, 0, 1], "depth_scale": 1}
    truth = [{"obj_id": 1, "cam_R_m2c": [1, 0, 0, 0, 1, 0, 0, 0, 1], "cam_t_m2c": [0, 0, 100]}]
    for name, entry in (("scene_camera.json", camera), ("scene_gt.json", truth)):
        (scene / name).write_text(json.dumps({"4": entry, "9": entry}))
    return scene


def test_the_layers_show_what_the_files_hold(tmp_path):
    scene = bop_dataset(tmp_path)
    with Server(tmp_path) as server:

        def layer(name, view):
            answer = get(server, "browse/picture", path=".", name="test/000003", view=view, layer=name)
            return cv2.imdecode(np.frombuffer(answer.body, np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)

        assert get(server, "browse/agreement", path=".", name="test/000003", view=4).json == {"0": 5}
        red, green, blue = layer("difference", 4)[24, 32]
        assert red > green + 60 and red > blue + 60
        assert (layer("masks", 4)[..., 1] > 110).sum() == pytest.approx(21 * 21, rel=0.1)
        stored = np.zeros((48, 64), np.uint8)
        stored[:10] = 255
        write_image(scene / "mask_visib" / "000009_000000.png", stored)
        assert (layer("masks", 9)[..., 1] > 110).sum() == pytest.approx(640, rel=0.1)


@pytest.mark.slow
def test_real_tless_is_browsed_and_left_as_it_was(console, shared):
    root = shared / "data" / "tless"
    files = sorted(root.rglob("*"))
    page = console(root)
    showing(page, "test_primesense/20 13 colour")
    rows = page.locator("table.instances tr")
    expect(rows.nth(1)).to_have_text(
        re.compile(r"\d+ mm[0-4]\.\d mm")
    )  # the distance, and how far depth is off
    for layer in ("Masks", "Depth", "Difference"):
        press(page, layer)
        showing(page, f"test_primesense/20 13 {layer.lower()}")
    rows.nth(1).click()
    expect(page.locator("table.matrix td")).to_have_count(12)

    page.get_by_label("Sequence").select_option("train_primesense/02")
    showing(page, "train_primesense/02 0 colour")
    expect(button(page, "Depth")).to_be_disabled()
    page.keyboard.press("ArrowRight")
    showing(page, "train_primesense/02 400 colour")
    page.get_by_label("Sequence").select_option("test_kinect/01")
    expect(page.get_by_text("the colour image is missing for views 0-")).to_be_visible()
    expect(page.locator("#error")).to_be_hidden()
    assert sorted(root.rglob("*")) == files


@pytest.mark.slow
def test_names_stay_text_and_a_broken_image_is_named(console, tmp_path):
    scene = bop_dataset(tmp_path / MARKUP / MARKUP)
    shutil.copytree(scene.parent, scene.parent.with_name(f"val_{MARKUP}"))
    (scene / "rgb" / "000009.png").write_bytes(b"not a picture")
    page = console(tmp_path / MARKUP)
    showing(page, "test/000003 4 colour")
    expect(page.locator("#folder")).to_have_text(MARKUP)
    expect(page.get_by_label("Sequence")).to_contain_text(f"val_{MARKUP}/000003")
    expect(page.locator("#error")).to_be_hidden()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("alert")).to_contain_text(f"{MARKUP}/test/000003/rgb/000009.png: not an image")
    expect(page.locator("[data-shown]")).to_have_count(0)
    assert page.locator("img[src=x]").count() == 0
    page.keyboard.press("ArrowRight")
    showing(page, "test/000003 4 colour")
    expect(page.locator("#error")).to_be_hidden()


@pytest.mark.slow
def test_another_sensor_shows_the_same_view_and_a_table_is_followed(console, tmp_path):
    scene = bop_dataset(tmp_path)
    other = shutil.copytree(scene.parent, tmp_path / "test_kinect") / scene.name
    page = console(tmp_path, "#browse?sequence=test/000003&view=9")
    page.get_by_label("Sequence").select_option("test_kinect/000003")
    showing(page, "test_kinect/000003 9 colour")
    table = other / "scene_gt.json"
    table.write_text(table.read_text().replace("100]", "250]"))
    expect(page.locator("table.instances")).to_contain_text("250 mm")
    showing(page, "test_kinect/000003 9 colour")
