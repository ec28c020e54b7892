"""The faults of real sensors beside the simulator's: `python -m tests.drivers.mock.real_faults`.

LINEMOD's scenes are simulated with the same models, poses and cameras, and both are measured alike.
LINEMOD was recorded by S. Hinterstoisser et al. (Kinect, f 572, 47 views). Its object poses here are
model-labelled, and each is shifted onto the depth before edges are measured. T-LESS is scene 20/13 (Carmine,
f 1075). Ranges are over the three scenes, and SD is the standard deviation.

                                                      LINEMOD          KINECT_V1        T-LESS
    Swelling past the outline, mean                   0.1-0.4 px       0.6-0.7 px       1.8 px
    Its standard deviation                            2.0-2.3 px       1.9-2.0 px       3.0 px
    Missing depth across an outline                   0.1-0.4 px       0.3-0.6 px       0.03 px
    Smoothing, SD                                     1.5-2 px         2 px             3 px
    Share that depth shows of gaps up to 4 px wide    0.20-0.34        0.14-0.22
    The same, 5-8 px                                  0.28-0.42        0.43-0.46
    The same, 13-16 px                                0.71-0.89        0.66-0.76
    Share that depth shows of parts 5-8 px wide       0.68-0.94        0.85-0.87
    Noise on a plane, scaled to 1 m                   2.2-3.8 mm       2.4-2.7 mm       1.6 mm
    Its correlation length                            4.3-6.1 px       4.6 px           6.2 px
    Warp of a plane 380 mm wide                       1.3-1.6 mm       1.2-1.3 mm       1.2 mm
    Rise of the ground away from the camera           1.0-1.3°         0.7-1.2°         -0.65°
    From view to view: the ground's height, SD        1.0-1.4 mm       1.6-2.1 mm
    The ground's tilt, SD per axis                    0.3-0.9°         0.4-1.1°
    The objects' place, SD per axis                   0.7-2.4 mm       1.2-2.7 mm
    Exposure, SD                                      0.11-0.34 stops  0.16-0.19 stops

Two other hand-held recordings are noisier. A flat board in `desk` has 4.1 mm at 1 m, correlated over 9 px.
The bed sheet in `aruco_rgbd` has 6.8 mm over 11 px, wrinkles included, and departs from a plane by 4.3 mm.

Three values of `KINECT_V1` are less certain than the others:

- `swelling_px` is the angle measured in T-LESS, which has CAD models. LINEMOD's scans show less swelling.
- `thin_px` is set equal to `gap_px`, because the models have almost no parts under 5 px wide.
- `depth_jitter_mm` cannot be separated from the error of the camera pose. Together they are 1.0 to 1.4 mm.
"""

import json

import cv2
import numpy as np
import yaml
from scipy import ndimage

from tests.conftest import SHARED
from tests.drivers.mock import fault_measures as measures
from tests.drivers.mock.fault_measures import DepthShot
from viewsphere.drivers.mock.posed import HAND_HELD_ERROR_DEGREES, HAND_HELD_ERROR_MM, posed_scene
from viewsphere.drivers.mock.room import cluttered_room
from viewsphere.drivers.mock.sensors import KINECT_V1
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.camera import back_project
from viewsphere.geometry.organised import estimate_normals
from viewsphere.geometry.planes import dominant_plane
from viewsphere.geometry.transforms import invert, rigid
from viewsphere.io.mesh_files import read_mesh

BOARD_HALF_MM = 190


def read_depth(file):
    return cv2.imread(str(file), cv2.IMREAD_UNCHANGED).astype(np.float32)


def read_shot(camera, labels, models, rgb, depth):
    return DepthShot(
        np.reshape(camera["cam_K"], (3, 3)),
        rigid(camera["cam_R_w2c"], camera["cam_t_w2c"]),
        cv2.imread(str(rgb), cv2.IMREAD_COLOR_RGB),
        read_depth(depth) * camera["depth_scale"],
        [(models[one["obj_id"]], rigid(one["cam_R_m2c"], one["cam_t_m2c"])) for one in labels],
    )


def linemod(data, number, every=1):
    folder = data / f"linemod/test/{number:06d}"
    cameras, labels = (json.loads((folder / f"scene_{name}.json").read_text()) for name in ("camera", "gt"))
    models = {int(file.stem[4:]): read_mesh(file) for file in (data / "linemod/models").glob("*.ply")}
    return [
        read_shot(cameras[k], labels[k], models, folder / f"rgb/{k:0>6}.jpg", folder / f"depth/{k:0>6}.png")
        for k in list(cameras)[::every]
    ]


def tless(data):
    folder = data / "tless/test_primesense/20"
    camera, labels = (yaml.safe_load((folder / f"{name}.yml").read_text())[13] for name in ("info", "gt"))
    models = {int(file.stem[4:]): read_mesh(file) for file in (data / "tless/models_cad").glob("*.ply")}
    return [read_shot(camera, labels, models, folder / "rgb/0013.png", folder / "depth/0013.png")]


def simulated(shots, seed=0):
    """The same objects from the same places, as KINECT_V1 sees them."""
    parts = [Part(1, mesh, invert(shots[0].T_camera_world) @ T) for mesh, T in shots[0].placed]
    scene = posed_scene(
        cluttered_room(parts, seed=seed),
        [shot.T_camera_world for shot in shots],
        KINECT_V1,
        pose_error_mm=HAND_HELD_ERROR_MM,
        pose_error_degrees=HAND_HELD_ERROR_DEGREES,
        seed=seed,
    )
    return [DepthShot.of(view, parts) for view in scene.views]


def noise_figures(depths, flats):
    distance, noise, length, warp = np.transpose(list(map(measures.plane_noise, depths, flats)))
    return {
        "noise at 1 m, mm": np.median(noise / (distance / 1000) ** 2),
        "correlation length, px": np.median(length),
        "warp, mm": np.median(warp),
    }


def edge_figures(aligned):
    return dict(zip(("swelling, px", "raggedness, px", "holes, px"), measures.edges(aligned), strict=True))


def figures(shots):
    aligned = [measures.aligned(shot) for shot in shots]
    flats = [shot.bare_ground(BOARD_HALF_MM) for shot in shots]
    ground = np.array(list(map(measures.ground_error, shots, flats)))
    return {
        **edge_figures(aligned),
        "smoothing, px": measures.smoothing(aligned),
        f"thin parts shown, by width {measures.WIDTHS_PX}": measures.narrow_places(aligned)[0],
        f"gaps shown, by width {measures.WIDTHS_PX}": measures.narrow_places(aligned, gaps=True)[0],
        **noise_figures([shot.depth for shot in shots], flats),
        "ground's height and tilts, mean": ground.mean(0),
        "ground's height and tilts, deviation": ground.std(0),
        "objects' shift, deviation per axis, mm": np.std(list(map(measures.pose_correction, shots)), 0),
        "exposure, deviation in stops": measures.exposure_stops(shots, BOARD_HALF_MM).std(),
    }


def plane_figures(folder, focal, window):
    """For a recording without poses, from the dominant plane in a window of every fourth frame."""
    K = np.array([[focal, 0, 320], [0, focal, 240], [0, 0, 1]])
    depths, flats = [read_depth(file) for file in sorted((folder / "depth").iterdir())[::4]], []
    for depth in depths:
        points, wanted = back_project(K, depth), np.zeros(depth.shape, bool)
        wanted[window] = depth[window] > 0
        plane, _ = dominant_plane(points[wanted], estimate_normals(points, wanted, 4)[wanted], 15)
        flats.append(ndimage.minimum_filter(wanted & (np.abs(points @ plane[:3] + plane[3]) < 15), 9))
    return noise_figures(depths, flats)


def show(title, found):
    print(title, *(f"  {name}: {np.round(np.float64(value), 2)}" for name, value in found.items()), sep="\n")


if __name__ == "__main__":
    data = SHARED / "data"
    for number in (1, 2, 3):
        show(f"LINEMOD {number}", figures(shots := linemod(data, number)))
        show(f"LINEMOD {number}, simulated", figures(simulated(shots, number)))
    show("T-LESS 20/13", figures(tless(data)))
    show("desk: the board of tags", plane_figures(data / "desk", 607, np.s_[40:250, 150:350]))
    show("aruco_rgbd: the bed sheet", plane_figures(data / "aruco_rgbd", 614, np.s_[140:460, 100:540]))
