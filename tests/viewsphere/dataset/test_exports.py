"""Each export, read as its consumer reads it, against the dataset that it was made from."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pycolmap
import pytest
import scipy
import trimesh
import yaml
from PIL import Image

from tests.manual import commands
from tests.viewsphere.dataset import boxes
from tests.viewsphere.dataset.test_pose_check import built_with_true_poses
from viewsphere import InputError, Mesh, SequenceId, convert_dataset, open_dataset, render
from viewsphere.dataset.formats.exports.polygons import outline_polygon
from viewsphere.geometry.camera import windowed

EXPORTS = ["foundationpose", "yolo", "colmap", "nerfstudio"]


def cropped(number):
    """As in T-LESS, each crop lies elsewhere. The list of instances also turns from view to view."""
    view, (left, top) = boxes.view(number), (3 * number, 10 - 2 * number)
    window, turn = np.s_[top : top + 110, left : left + 140], number % 3
    return replace(
        view,
        K=windowed(view.K, left, top),
        size=(140, 110),
        rgb=lambda: view.rgb()[window],
        depth=lambda: view.depth()[window],
        instances=view.instances[turn:] + view.instances[:turn],
    )


@pytest.fixture(
    scope="module", params=["boxes", *(pytest.param(n, marks=pytest.mark.slow) for n in ("exact", "linemod"))]
)
def source(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    if request.param == "boxes":
        boxes.write(root, views=[cropped(number) for number in range(6)])
        return open_dataset(root)
    data = request.getfixturevalue("shared") / "data"
    if request.param == "exact":
        return built_with_true_poses(data / "rendered/exact", root)[0]
    return open_dataset(data / "linemod")


def exported(source, out, format):
    """Each sequence, with the name that the export gives it."""
    assert convert_dataset(source.root, out, format).views == sum(map(len, source.sequences))
    return [(s, f"{s.folder.parent.name}_{s.id.number:06d}") for s in source.sequences]


def in_mm(T):
    return np.vstack([np.column_stack([T[:3, :3], 1000 * T[:3, 3]]), [0, 0, 0, 1]])


def assert_same_rays(image, K, view, original):
    """Wherever both images reach, they have the same value along the same ray."""
    shift = view.K[:2, 2] - K[:2, 2]
    assert np.allclose(K[:2, :2], view.K[:2, :2]) and np.allclose(shift, shift.round(), atol=1e-4)
    v, u = np.indices(image.shape[:2]) + shift.round().astype(int)[::-1, None, None]
    inside = (u >= 0) & (v >= 0) & (u < view.size[0]) & (v < view.size[1])
    assert inside.mean() > 0.7 and not image[~inside].any()
    assert np.abs(image[inside].astype(float) - original[v[inside], u[inside]]).max() <= 0.51


def assert_on_the_scene(points_mm, sequence):
    """Most points lie on what the depth of some view measured."""
    near = np.zeros(len(points_mm), bool)
    for view in sequence:
        x, y, z = view.K @ (view.T_camera_world[:3, :3] @ points_mm.T + view.T_camera_world[:3, 3:])
        u, v = np.clip(np.rint([x / z, y / z]).T, 0, np.subtract(view.size, 1)).astype(int).T
        near |= np.abs(view.depth()[v, u] - z) < 5
    assert len(points_mm) > 1000 and near.mean() > 0.7


def test_foundationpose_has_one_camera_and_one_instance_in_each_folder(source, tmp_path):
    for sequence, name in exported(source, tmp_path / "out", "foundationpose"):
        folders = sorted((tmp_path / "out" / name).iterdir())
        assert len(folders) == len(sequence[0].instances)
        for folder in folders:
            K, places = np.loadtxt(folder / "cam_K.txt"), []
            loaded = trimesh.load(folder / "mesh/textured_simple.obj")
            mesh = Mesh(1000 * loaded.vertices, loaded.faces)
            files = zip(
                sorted(folder.glob("rgb/*.png")), sorted(folder.glob("annotated_poses/*")), strict=True
            )
            for index, (colour, pose) in enumerate(files):
                view, T = sequence[int(colour.stem)], in_mm(np.loadtxt(pose))
                assert np.allclose(
                    np.loadtxt(folder / "cam_in_ob" / pose.name) @ np.loadtxt(pose), np.eye(4), atol=1e-5
                )
                places.append((np.linalg.inv(view.T_camera_world) @ T)[:3, 3])
                if index % 5:
                    continue
                mask, depth = (cv2.imread(str(colour).replace("rgb", k), -1) for k in ("masks", "depth"))
                [own] = [
                    i
                    for i, each in enumerate(view.instances)
                    if np.allclose(each.T_camera_model, T, atol=1e-3)
                ]
                assert mask.any() or index
                assert (render([(mesh, T)], K, mask.shape[::-1]).depth[mask > 0] == 0).sum() <= 2
                assert_same_rays(mask // 255, K, view, source.masks(sequence, view.number)[own])
                assert_same_rays(np.array(Image.open(colour)), K, view, view.rgb())
                assert_same_rays(depth, K, view, view.depth())
            assert len(places) > len(sequence) / 2 and np.ptp(places, axis=0).max() < 1


def test_yolo_polygons_fill_the_visible_masks(source, tmp_path):
    sequences, overlaps = exported(source, tmp_path / "out", "yolo"), []
    data = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert (
        list(data["names"]) == list(range(len(data["names"]))) and (tmp_path / "out" / data["val"]).is_dir()
    )
    for sequence, name in sequences:
        images = sorted((tmp_path / "out/images").glob(f"*/{name}_*"))
        assert len({image.parent for image in images}) == 1
        for view, image in zip(sequence, images, strict=True):
            assert image.read_bytes() == sequence.colour_files[view.number].read_bytes()
            labels = tmp_path / "out/labels" / image.parent.name / f"{image.stem}.txt"
            pairs = list(zip(view.instances, source.masks(sequence, view.number), strict=True))
            lines = [line.split() for line in labels.read_text().splitlines()]
            assert len(lines) >= sum(mask.sum() > 30 for _, mask in pairs)
            for label, *numbers in lines:
                polygon = (np.array(numbers, np.float32).reshape(-1, 2) * view.size).astype(np.int32)
                filled = cv2.fillPoly(np.zeros(view.size[::-1], np.uint8), [polygon], 1) > 0
                same = (m for each, m in pairs if f"obj_{each.obj_id:06d}" == data["names"][int(label)])
                overlaps.append(max((filled & mask).sum() / (filled | mask).sum() for mask in same))
    assert np.median(overlaps) > 0.995 and np.quantile(overlaps, 0.05) > 0.95


def test_pycolmap_opens_the_model_and_the_principal_point_is_central(source, tmp_path):
    for sequence, name in exported(source, tmp_path / "out", "colmap"):
        model = pycolmap.Reconstruction(tmp_path / "out" / name / "sparse/0")
        assert model.num_reg_images() == len(sequence)
        for image in model.images.values():
            view, camera = sequence[int(image.name[:6])], model.cameras[image.camera_id]
            assert np.allclose(in_mm(image.cam_from_world().matrix()), view.T_camera_world, atol=1e-3)
            K = camera.calibration_matrix()
            assert camera.model.name == "PINHOLE"
            assert np.abs(K[:2, 2] - np.array([camera.width, camera.height]) / 2).max() <= 0.2501
            pixels = np.array(Image.open(tmp_path / "out" / name / "images" / image.name))
            assert pixels.shape[:2] == (camera.height, camera.width)
            K[:2, 2] -= 0.5
            assert_same_rays(pixels[..., :3], K, view, view.rgb())
            placed = [(source.model(each.obj_id), each.T_camera_model) for each in view.instances]
            kept = render(placed, K, (camera.width, camera.height)).depth
            assert np.count_nonzero(kept) >= np.count_nonzero(render(placed, view.K, view.size).depth) - 2
        assert_on_the_scene(1000 * np.array([point.xyz for point in model.points3D.values()]), sequence)


def test_nerfstudio_rays_meet_the_same_points(source, tmp_path):
    for sequence, name in exported(source, tmp_path / "out", "nerfstudio"):
        folder = tmp_path / "out" / name
        meta = json.loads((folder / "transforms.json").read_text())
        for view, frame in list(zip(sequence, meta["frames"], strict=True))[::5]:
            assert (folder / frame["file_path"]).read_bytes() == sequence.colour_files[
                view.number
            ].read_bytes()
            depth = cv2.imread(str(folder / frame["depth_file_path"]), -1) / 1000
            v, u = np.nonzero(depth)
            rays = [
                (u + 0.5 - frame["cx"]) / frame["fl_x"],
                -(v + 0.5 - frame["cy"]) / frame["fl_y"],
                -1 + 0 * u,
            ]
            T = np.array(frame["transform_matrix"])
            world = 1000 * (T[:3, :3] @ (np.array(rays) * depth[v, u]) + T[:3, 3:])
            x, y, z = view.K @ (view.T_camera_world[:3, :3] @ world + view.T_camera_world[:3, 3:])
            assert np.allclose([x / z, y / z], [u, v], atol=0.01) and np.allclose(
                z, view.depth()[v, u], atol=0.51
            )
            mask = np.array(Image.open(folder / frame["mask_path"]))
            assert np.array_equal(mask > 0, source.masks(sequence, view.number).any(0))
        assert_on_the_scene(1000 * np.array(trimesh.load(folder / meta["ply_file_path"]).vertices), sequence)


def test_a_polygon_keeps_holes_islands_and_pieces():
    mask = np.zeros((60, 90), np.uint8)
    for radius, value in ((25, 1), (15, 0), (6, 1)):
        cv2.circle(mask, (28, 30), radius, value, -1)
    mask[10:50, 70:80] = mask[59, 60:90] = 1
    filled = cv2.fillPoly(np.zeros_like(mask), [outline_polygon(mask).astype(np.int32)], 1)
    assert filled[mask > 0].all() and (filled > mask).sum() < 10 + 17 + 10
    assert not scipy.ndimage.binary_erosion(filled > mask, np.ones((2, 2))).any()
    assert len(outline_polygon(mask[59:, 60:])) >= 3 and not len(outline_polygon(mask[59:, 88:]))


def test_yolo_holds_out_whole_scenes_with_all_their_sensors(tless, tmp_path):
    shutil.rmtree(tless / "train_primesense")
    for sensor in ("canon", "primesense"):
        shutil.copytree(tless / f"test_{sensor}/01", tless / f"test_{sensor}/02")
    done = convert_dataset(tless, tmp_path / "out", "yolo")
    scenes = {s: {p.stem[:-7] for p in (tmp_path / "out/images" / s).iterdir()} for s in ("train", "val")}
    assert scenes["train"] == {"test_canon_000001", "test_primesense_000001"}
    assert scenes["val"] == {"test_canon_000002", "test_primesense_000002"}
    assert any("scene 2 is held out" in notice for notice in done.notices)


def test_foundationpose_copies_what_needs_no_change_and_names_what_it_lacks(tless, tmp_path):
    (tless / "test_canon").rename(tless / "test_rgb")
    done = convert_dataset(tless, tmp_path / "out", "foundationpose")
    assert any("test_rgb/01 has no depth" in notice for notice in done.notices)
    assert len(list(tmp_path.glob("out/test_RGB_000001/obj_000001_0/rgb/*.png"))) == 2
    first, second = sorted(tmp_path.glob("out/test_primesense_000001/obj_000001_*/rgb/000003.png"))
    assert (
        first.samefile(second)
        and first.read_bytes() == (tless / "test_primesense/01/rgb/0003.png").read_bytes()
    )
    reference = tmp_path / "out/train_primesense_000001/obj_000001_0"
    assert all(
        (reference / name).exists() for name in ("K.txt", "mask/000001.png", "depth_enhanced/000001.png")
    )


def test_foundationpose_resamples_a_view_with_another_focal_length(tmp_path):
    K, view = boxes.K * [[1.05, 1, 1], [1, 1.05, 1], [1, 1, 1]], boxes.view(1)
    depth = np.nan_to_num(boxes.cast(boxes.HALVES[1], view.instances[0].T_camera_model, K), posinf=0)
    views = [boxes.view(0), replace(view, K=K, depth=lambda: depth)]
    boxes.write(tmp_path / "set", views=[replace(each, instances=each.instances[:1]) for each in views])
    convert_dataset(tmp_path / "set", tmp_path / "out", "foundationpose")
    [folder] = tmp_path.glob("out/*/*")
    mask = cv2.imread(str(folder / "masks/000001.png"), -1) > 0
    T, common = in_mm(np.loadtxt(folder / "annotated_poses/000001.txt")), np.loadtxt(folder / "cam_K.txt")
    true = np.isfinite(boxes.cast(boxes.HALVES[1], T, common, mask.shape[::-1]))
    assert (mask & true).sum() > 0.95 * (mask | true).sum()


def test_an_objects_halves_are_two_scenes_and_a_scene_without_depth_gets_its_models_points(tmp_path):
    views = [boxes.view(number, has_depth=False) for number in range(2)]
    halves = [replace(view, instances=view.instances[:1], flipped=view.number == 1) for view in views]
    boxes.write(tmp_path / "set", sequence=SequenceId("train", "webcam", 1), views=halves)
    convert_dataset(tmp_path / "set", tmp_path / "out", "colmap")
    points = np.loadtxt(tmp_path / "out/train_webcam_000001_flipped/sparse/0/points3D.txt")[:, 1:4]
    local = (1000 * points - boxes.PLACED[0][1][:3, 3]) @ boxes.PLACED[0][1][:3, :3]
    assert np.allclose((np.abs(local) / boxes.HALVES[1]).max(1), 1, atol=1e-3)


@pytest.mark.parametrize("format", EXPORTS)
def test_a_dataset_without_poses_is_refused_and_nothing_is_left(tmp_path, format):
    boxes.write(tmp_path / "set", views=[replace(boxes.view(0), T_camera_world=None, instances=())])
    with pytest.raises(InputError, match="this format needs"):
        convert_dataset(tmp_path / "set", tmp_path / "out", format)
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


def test_the_manuals_commands_export_every_sensor(cli, tless, monkeypatch):
    monkeypatch.chdir(tless.rename(tless.with_name("dataset")).parent)
    assert [arguments[-1] for arguments in commands("exports.md")] == EXPORTS
    for arguments in commands("exports.md"):
        assert "Wrote 10 views in 3 sequences" in cli(*arguments).out


@pytest.mark.parametrize(
    ("K", "cause"),
    [
        ([330, 0, 1e8, 0, 332, 60, 0, 0, 1], "past the limit"),
        ([330, 330, 79, 332, 332, 60, 0, 0, 1], "not a camera matrix"),
    ],
)
def test_an_absurd_camera_is_refused(bop, tmp_path, K, cause):
    table = bop / "test_canon/000001/scene_camera.json"
    cameras = json.loads(table.read_text())
    cameras["1"]["cam_K"] = K
    table.write_text(json.dumps(cameras))
    with pytest.raises(InputError, match=cause):
        convert_dataset(bop, tmp_path / "out", "colmap")
