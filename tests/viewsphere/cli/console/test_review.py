"""Correcting poses with the mouse and the keys."""

import json
import re
import time

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.acquisition.capture.labs import small_rig
from tests.viewsphere.cli.console.users import edit, get, on_screen, post, press, saved, showing
from viewsphere.acquisition.capture import capture
from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.ground_truth.draft import revising
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.store import Recording
from viewsphere.cli.console.server import Server
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.texture import Texture
from viewsphere.geometry.transforms import angle_between
from viewsphere.io.mesh_files import write_ply


def drag(page, start, end, key=None):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    if key:
        page.keyboard.press(key)
    page.mouse.up()
    saved(page)


@pytest.mark.slow
def test_instances_are_picked_dragged_added_removed_and_accepted(console, annotated):
    file = annotated / "scene-1" / "annotations" / "annotations.json"
    stored = json.loads(file.read_text())
    stored["instances"][1]["flags"] = ["ambiguous: <b>object 9</b> fits here as well"]
    file.write_text(json.dumps(stored))
    page, editor = console(annotated, "#review"), Editor(annotated / "scene-1")
    rows = page.get_by_label("Instances").get_by_role("option")
    expect(rows).to_have_text(
        [re.compile("Object 2.*left out"), re.compile("Object 1"), re.compile("Object 3")]
    )
    expect(page.get_by_text("<b>object 9</b> fits here")).to_be_visible()
    showing(page, "upright")
    press(page, "All", "Models")
    page.keyboard.press("ArrowLeft")
    showing(page, "primesense 5 colour")
    view = post(console.server, "review/open", path="scene-1").json["sensors"][0]["views"][5]

    # The middle of the highest large face that looks up, which nothing hides from above.
    start, mesh = editor.placement(1).pose, editor.annotations.mesh(1).transformed(editor.placement(1).pose)
    centres = mesh.vertices[mesh.faces].mean(1)
    top = centres[np.argmax(centres[:, 2] * (mesh.face_normals[:, 2] > 0.9) * (mesh.face_areas > 50))]
    page.mouse.click(*on_screen(page, view, top))
    expect(page.get_by_role("heading", name="Object 1")).to_be_visible()
    far = top + np.array([25, -15, 0])
    drag(page, on_screen(page, view, top), on_screen(page, view, far), "Escape")
    assert editor.placement(1).source == "given"
    drag(page, on_screen(page, view, top), on_screen(page, view, far))
    assert editor.placement(1).pose[:3, 3] - start[:3, 3] == pytest.approx([25, -15, 0], abs=0.3)
    press(page, "Turn")
    x, y = on_screen(page, view, far)
    drag(page, (x, y), (x + 60, y))
    assert angle_between(editor.placement(1).pose, start) == pytest.approx(30, abs=0.1)
    edit(page, "Undo", "Undo")
    assert editor.placement(1).pose == pytest.approx(start)

    edit(page, "Remove")
    assert [placement.obj_id for placement in editor.annotations.placements] == [2, 3]
    press(page, "Add…")
    page.get_by_label("Object", exact=True).fill("77")
    press(page, "Search for it")
    expect(page.get_by_role("dialog")).to_contain_text("no model of object 77. Name its file obj_77.ply")
    page.get_by_label("Object", exact=True).fill("1")
    press(page, "Place by clicking")
    expect(page.get_by_role("dialog")).to_have_count(0)
    press(page, "By hand")
    page.mouse.click(*on_screen(page, view, (120, 30, 0)))
    expect(rows).to_have_count(3)
    assert editor.placement(1).pose[:2, 3] == pytest.approx([120, 30], abs=1)

    edit(page, "Accept the rest")
    assert [placement.accepted for placement in editor.annotations.placements] == [True, False, True]
    editor.accept([2])  # as a command in a terminal would
    expect(page.get_by_text("accepted", exact=True)).to_have_count(3)
    press(page, "Difference")
    showing(page, "primesense 5 difference")
    expect(page).to_have_url(re.compile("layer=difference"))
    page.reload()
    showing(page, "primesense 5 difference")
    editor.recording.log({"event": "notice", "message": "A capture has resumed."})
    expect(page.get_by_text("The recording has changed")).to_be_visible()
    press(page, "Open it again")
    showing(page, "primesense 5 difference")


@pytest.mark.slow
def test_the_flip_is_corrected_on_the_flipped_half(console, tmp_path):
    recording = capture(small_rig(tmp_path), Plan.for_object(3, [45, -45], 90), tmp_path / "object-3")
    before = annotate_recording(
        recording, tmp_path / "models", poses=tmp_path / "poses" / "object-3.yml"
    ).placements
    page = console(tmp_path, "#review")
    showing(page, "primesense 0 colour")
    press(page, "Flipped")
    showing(page, "primesense 4 colour")
    showing(page, "flipped")
    press(page, "90")
    edit(page, "Turn plus z")
    after = Editor(recording).annotations.placements
    turns = {new.flipped: angle_between(old.pose, new.pose) for old, new in zip(before, after, strict=True)}
    assert turns == pytest.approx({False: 0, True: 90}, abs=0.01)


@pytest.mark.slow
def test_outlines_lie_on_the_pixel_grid_of_the_image(console, tmp_path):
    """A square from pixel centre 2 to 5 of a 10×10 image, on 200 screen pixels, spans 50 to 110."""
    edges = console(tmp_path).evaluate(
        """async () => {
          const { ImagePane } = await import("/viewer/panes.js");
          const { IDENTITY: T } = await import("/viewer/poses.js");
          const pane = new ImagePane(new AbortController().signal);
          Object.assign(document.body.appendChild(pane.element).style, { width: "400px", height: "400px" });
          const vertices = new Float32Array([-2, -4, 100, 1, -4, 100, 1, -1, 100, -2, -1, 100]);
          const mesh = { vertices, faces: new Uint32Array([0, 1, 2, 0, 2, 3]), colours: [], corners: [] };
          const picture = await createImageBitmap(new ImageData(10, 10));
          pane.view = { K: [[100, 0, 4], [0, 100, 6], [0, 0, 1]], T, size: [10, 10], picture };
          pane.show([{ mesh, T, colour: [255, 0, 0] }]);
          await pane.redraw();
          const places = [49, 50, 109, 110];
          const depth = (x, y) => Math.round(pane.renderer.pick(x, y)?.depth ?? 0);
          return [places.map((x) => depth(x, 80)), places.map((y) => depth(80, y))];
        }"""
    )
    assert edges == [[0, 100, 100, 0]] * 2


@pytest.mark.slow
def test_look_alikes_are_stepped_through_and_back(annotated):
    start = Editor(annotated / "scene-1").placement(2).pose
    with Server(annotated / "scene-1") as server:
        assert get(server, "lab/contents").json["recordings"] == ["."]
        sender = {"path": ".", "author": "a page"}
        poses = [
            np.array(next(instance["T"] for instance in answer.json["instances"] if instance["id"] == 2))
            for answer in (post(server, "edit/step", by=sender, instance=2, way=way) for way in (1, -1))
        ]
    assert angle_between(start, poses[0]) > 45
    assert angle_between(start, poses[1]) < 3


@pytest.mark.slow
def test_a_texture_and_a_reconstruction_beside_cad_show_their_colours(console, annotated):
    recording, green = Recording.open(annotated / "scene-1"), (0, 255, 0)
    with revising(recording) as draft:
        mesh = draft.mesh(1)
        draft.use_reconstruction(1, Mesh(mesh.vertices, mesh.faces, np.tile(green, (len(mesh.vertices), 1))))
    # Only the lower half of the image is used, which is blue.
    image = np.repeat(np.repeat([[(255, 0, 0)], [(0, 0, 255)]], 8, 0), 16, 1)
    printed = Mesh(mesh.vertices, mesh.faces, texture=Texture(image, np.full((len(mesh.faces), 3, 2), 0.25)))
    page = console(annotated, "#review")
    showing(page, "upright")

    def expect_in_3d(channel):
        """Waits until a good part of the pane is purely of this colour."""
        deadline = time.monotonic() + 240
        while time.monotonic() < deadline:
            png = np.frombuffer(page.get_by_label("Scene in 3D").screenshot(), np.uint8)
            rgb = cv2.imdecode(png, cv2.IMREAD_COLOR_RGB)
            if np.mean((rgb[..., channel] > 100) & (np.delete(rgb, channel, 2).max(2) < 10)) > 0.005:
                return
        pytest.fail(f"The pane does not show channel {channel}")

    press(page, "Reconstruction")
    expect_in_3d(1)
    write_ply(annotated / "printed" / "obj_07.ply", printed)
    press(page, "Add…")
    page.get_by_label("Object", exact=True).fill("7")
    page.get_by_label("Folder of CAD models").fill("printed")
    press(page, "Place by clicking", "Pairs")
    expect_in_3d(2)
    page.reload()
    press(page, "Find objects…")
    expect(page.get_by_label("Folder of CAD models")).to_have_value("printed")
    page.get_by_label("Objects on the table").fill("1.5")
    press(page, "Find")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_have_text(
        "Objects: give a whole number, not “1.5”."
    )
