"""From pictures to a dataset in the browser alone: importing, placing by clicks, and building."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.acquisition.ground_truth.rig import SCENE, write_frames
from tests.support.stream_files import write_video
from tests.viewsphere.cli.console.users import edit, on_screen, post, press, saved, showing
from viewsphere import open_dataset
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, invert, mean_shift, orbit, rigid
from viewsphere.io.images import read_rgb
from viewsphere.io.mesh_files import write_ply

pytestmark = pytest.mark.slow


def fill_in(page, **labels):
    for label, text in labels.items():
        page.get_by_label(label.replace("_", " "), exact=True).fill(text)


def model_camera(page, mesh):
    """The view of the 3D pane while it shows one model, as a view of that size."""
    box = page.get_by_label("Scene in 3D").bounding_box()
    size = np.array([box["width"], box["height"]])
    focal, (cx, cy) = 2.2 * size.min(), size / 2 - 0.5
    distance = 2.1 * 2.2 * np.linalg.norm(np.ptp(mesh.bounds, axis=0)) / 2
    return {"K": [[focal, 0, cx], [0, focal, cy], [0, 0, 1]], "size": size, "T": orbit(40, 0, distance)}


def test_pictures_without_depth_are_imported_and_their_parts_placed_by_clicks(console, tmp_path):
    parts = SCENE[:2]
    write_frames(tmp_path / "walk", parts, depth=False)
    for part in parts:
        write_ply(tmp_path / "cad" / f"obj_{part.obj_id:02d}.ply", part.mesh)
    page = console(tmp_path)
    expect(page.get_by_label("Source", exact=True)).to_have_value("walk")
    fill_in(page, Camera_file="walk/lens.json", Field_file="walk/field.cfg")
    press(page, "Import")
    expect(page.locator(".note.fault")).to_contain_text(re.compile("^walk/lens.json"))
    fill_in(page, Camera_file="walk/camera.json")
    press(page, "Import", "Review")
    views = post(console.server, "review/open", path="scene-1").json["sensors"][0]["views"]
    editor, number = Editor(tmp_path / "scene-1"), page.get_by_label("Image number")

    def error_mm(instance):
        part = parts[instance - 1]
        return editor.model(part.obj_id).apart(editor.placement(instance).pose, part.T_world_model)

    showing(page, "camera 0 colour")
    press(page, "Add…", "Place by clicking")
    expect(page.get_by_text("Click the middle of object 1")).to_be_visible()
    page.mouse.click(*on_screen(page, views[0], parts[0].T_world_model[:3, 3]))
    expect(number).not_to_have_value("0")
    showing(page, f"camera {number.input_value()} colour")
    page.mouse.click(*on_screen(page, views[int(number.input_value())], parts[0].T_world_model[:3, 3]))
    expect(page.get_by_role("heading", name="Object 1", exact=True)).to_be_visible()
    assert error_mm(1) < 0.5

    press(page, "Add…")
    fill_in(page, Object="2")
    press(page, "Place by clicking", "Pairs")
    mesh, T = parts[1].mesh, parts[1].T_world_model
    upwards = mesh.vertices[mesh.faces].mean(1)[(mesh.face_normals[:, 2] > 0.9) & (mesh.face_areas > 20)]
    for index, towards in enumerate([(1, 1, 3), (1, -1, 3), (-1, 1, 0), (1, 0, -1), (-1, -1, 3)]):
        point = upwards[np.argmax(upwards @ towards)]
        fill_in(page, Image_number=str(index % 2))
        number.press("Enter")
        showing(page, f"camera {index % 2} colour")
        page.mouse.click(*on_screen(page, model_camera(page, mesh), point, "Scene in 3D"))
        page.mouse.click(*on_screen(page, views[index % 2], apply(T, point)))
    press(page, "Place")
    expect(page.get_by_role("heading", name="Object 2", exact=True)).to_be_visible()
    assert error_mm(2) < 0.5

    press(page, "Worst views")
    worst = page.get_by_label("Worst views").get_by_role("button").first
    expect(worst).to_have_text(re.compile(r"\d: 0\.\d\d mm"))
    showing(page, f"camera {worst.inner_text()[0]} colour")


def test_a_video_is_imported_and_a_broken_one_is_named(console, tmp_path):
    write_frames(tmp_path / "frames", SCENE[:1], depth=False)
    pictures = [read_rgb(file) for file in sorted(tmp_path.glob("frames/rgb/*"))]
    video = write_video(tmp_path / "phone.mp4", pictures)
    (tmp_path / "cut.mp4").write_bytes(video.read_bytes()[:200])
    page = console(tmp_path, "#import")
    expect(page.locator('#sources option[value="phone.mp4"]')).to_be_attached()
    fill_in(page, Source="cut.mp4", Camera_file="frames/camera.json", Field_file="frames/field.cfg")
    press(page, "Import")
    expect(page.locator(".note.fault")).to_contain_text(re.compile("^cut.mp4"))
    assert not (tmp_path / "scene-1").exists()
    fill_in(page, Source="phone.mp4")
    press(page, "Import")
    expect(page.get_by_text(f"scene-1 has {len(pictures)} views")).to_be_visible()
    press(page, "Review")
    showing(page, "camera 0 colour")


def test_a_real_linemod_scene_is_imported_with_its_trajectory_reviewed_and_built(console, shared, tmp_path):
    shutil.copytree(shared / "data/linemod", tmp_path / "linemod", copy_function=shutil.copyfile)
    sequence = open_dataset(tmp_path / "linemod").select(number=3)[0]
    views = list(sequence)
    np.savetxt(tmp_path / "poses.txt", np.vstack([invert(view.T_camera_world) for view in views]))
    (fx, _, cx), (_, fy, cy), _ = views[0].K
    (tmp_path / "camera.json").write_text(
        CameraModel(fx=fx, fy=fy, cx=cx, cy=cy, width=640, height=480).model_dump_json(exclude_defaults=True)
    )
    page = console(tmp_path, "#browse?sequence=test/000003")
    showing(page, f"test/000003 {views[0].number} colour")

    page.get_by_role("link", name="Import").click()
    fill_in(page, Source="linemod/test/000003", Camera_file="camera.json", Trajectory="poses.txt")
    page.get_by_text("How the trajectory is written").click()
    page.get_by_label("Trajectory unit").select_option("mm")
    press(page, "Import", "Review", "Find objects…")
    page.get_by_label("Objects on the table").fill("6")
    press(page, "Find")
    expect(page.get_by_role("heading", name="Object 6")).to_be_visible()
    showing(page, "upright")
    saved(page)
    edit(page, "Accept")
    press(page, "Build dataset…")
    page.get_by_label("Format").select_option("bop")
    page.get_by_label("Split").select_option("val")
    press(page, "Build", "Browse it")
    showing(page, "val_camera/000001 0 colour")

    built, cat = open_dataset(tmp_path / "dataset"), open_dataset(tmp_path / "linemod").model(6)
    (found,) = built.sequences[0][0].instances
    labelled = next(instance for instance in views[0].instances if instance.obj_id == 6)
    centred = rigid(None, -cat.bounds.mean(0))
    assert mean_shift(found.T_camera_model @ centred, labelled.T_camera_model, cat.vertices) < 12
