"""Camera poses in each form that `import --trajectory` reads, from T_camera_world in millimetres."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

from tests.support import real_scenes
from viewsphere import CameraModel, open_dataset
from viewsphere.acquisition import annotate_recording, build_dataset, import_folder
from viewsphere.geometry.transforms import invert, turn
from viewsphere.io.files import write_file

ELSEWHERE = turn((1, 2, 0.3), 130, (900, -400, 50))
"""Into a world that is neither level nor near the scene."""


def in_units(poses, millimetres):
    scaled = np.array(poses, float)
    scaled[:, :3, 3] /= millimetres
    return scaled


def text(rows):
    return "".join(" ".join(f"{value:.9f}" for value in row) + "\n" for row in rows)


def tum(poses, stamps=None, unit=1000):
    stamps = range(len(poses)) if stamps is None else stamps
    T = invert(in_units(poses, unit))
    rows = np.column_stack([stamps, T[:, :3, 3], Rotation.from_matrix(T[:, :3, :3]).as_quat()])
    return "# timestamp tx ty tz qx qy qz qw\n" + text(rows)


def nerf(poses, names, camera, unit):
    """Blender's camera looks along -z, with y up."""
    T = invert(in_units(poses, unit)) * (1, -1, -1, 1)
    lens = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx + 0.5, "cy": camera.cy + 0.5}
    lens |= dict(zip(("k1", "k2", "p1", "p2", "k3"), camera.distortion, strict=False))
    frames = [
        {"file_path": f"./images/{n}", "transform_matrix": m.tolist()} for n, m in zip(names, T, strict=True)
    ]
    return json.dumps(lens | {"w": camera.width, "h": camera.height, "frames": frames[::-1]}, indent=1)


def write_colmap(folder, poses, names, camera, unit, binary=True):
    """By COLMAP's own library."""
    import pycolmap

    model, numbers = pycolmap.Reconstruction(), [camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5]
    size, coefficients = {"width": camera.width, "height": camera.height}, list(camera.packed[4:12])
    lens = pycolmap.Camera(camera_id=1, model="FULL_OPENCV", params=numbers + coefficients, **size)
    model.add_camera_with_trivial_rig(lens)
    for index, (name, T) in enumerate(zip(names, in_units(poses, unit), strict=True)):
        points = np.full((index % 3 * 2, 2), 10.5)
        image = pycolmap.Image(name=name, keypoints=points, camera_id=1, image_id=len(names) - index)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(T[:3]))
    write_file(folder / "project.ini", "")
    (model.write_binary if binary else model.write_text)(folder)


def linemod_by_trajectory(number, scratch):
    """Imports, annotates and builds a real scene, and gives the tally of the dataset's poses.

    Scene 1 comes as TUM lines. Scenes 2 and 3 come as a COLMAP model and as `transforms.json`, with no scale
    and in a world that is not level.
    """
    scene, source = real_scenes.linemod(number), real_scenes.DATA / f"linemod/test/{number:06d}"
    poses, first = np.array([view.T_camera_world for view in scene.views]), scene.views[0]
    camera, names = CameraModel.from_matrix(first.K, first.size), [f"{v.number:06d}.jpg" for v in scene.views]
    given, stated = scratch / ("poses.txt", "colmap", "transforms.json")[number - 1], None
    if number == 1:
        write_file(given, tum(poses))
        stated = source / "scene_camera.json"
    elif number == 2:
        write_colmap(given, poses @ invert(poses[0]), names, camera, 317)
    else:
        write_file(given, nerf(poses @ ELSEWHERE, names, camera, 77))
    import_folder(source, scratch / "rec", kind="scene", number=number, camera=stated, trajectory=given)
    annotate_recording(scratch / "rec", real_scenes.DATA / "linemod/models", scene.listed)
    build_dataset([scratch / "rec"], scratch / "dataset")
    built = next(iter(open_dataset(scratch / "dataset").views()))
    return scene.tally((each.obj_id, invert(poses[0]) @ each.T_camera_model) for each in built.instances)
