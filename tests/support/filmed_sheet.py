"""A printed sheet of markers as a hand-held camera films it, with a renderer of its own.

Each line of the picture is cast from the pose of its own moment, so a rolling shutter is exact.
"""

from functools import cache

import cv2
import numpy as np

from viewsphere import CameraModel
from viewsphere.acquisition.recording.rig_calibration import calibration_of
from viewsphere.acquisition.recording.undistortion import posed_views
from viewsphere.calibration.markers.families import marker_family
from viewsphere.calibration.markers.field import MarkerField, encode_field
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS
from viewsphere.geometry.transforms import fit_rigid, from_vector, invert, mean_shift, orbit, rigid, turn
from viewsphere.io.files import write_file
from viewsphere.io.images import write_image

PHONE = CameraModel(
    width=800, height=450, fx=690, fy=690, cx=405, cy=219, distortion=(0.12, -0.3, 6e-4, -4e-4, 0.15)
)
FAMILY, MARKER_MM, PITCH_MM = "DICT_6X6_250", 32, 42
_PER_MM, _HALF_MM = 2, 200


@cache
def sheet():
    """The outer ring of a grid."""
    columns, rows = 7, 5
    places = [
        (x, y) for y in range(rows) for x in range(columns) if x in (0, columns - 1) or y in (0, rows - 1)
    ]
    centres = (np.array(places) - ((columns - 1) / 2, (rows - 1) / 2)) * PITCH_MM
    T = np.array([rigid(translation=(x, y, 0)) for x, y in centres])
    return MarkerField(marker_family(FAMILY), np.arange(len(T)), np.full(len(T), float(MARKER_MM)), T)


@cache
def _print(field):
    """In linear light, with x to the right and y upwards. A pattern lies within the markers."""
    paper, width = np.full((2 * _HALF_MM * _PER_MM,) * 2, 0.7, np.float32), field.sizes[0]
    blotches = np.random.default_rng(0).uniform(0.1, 0.7, (18, 34)).astype(np.float32)
    paper[310:490, 230:570] = cv2.resize(blotches, (340, 180), interpolation=cv2.INTER_CUBIC).clip(0.02)
    for marker_id, (x, y) in zip(field.ids, field.T_world_marker[:, :2, 3], strict=True):
        left, top = (round((_HALF_MM + at - width / 2) * _PER_MM) for at in (x, -y))
        cells, side = np.where(field.family.cells(marker_id), 0.7, 0.04), round(width * _PER_MM)
        fine = np.kron(cells, np.ones((side, side)))
        paper[top : top + side, left : left + side] = cv2.resize(
            fine, (side, side), interpolation=cv2.INTER_AREA
        )
    return paper


@cache
def _rays(camera):
    """Four for each pixel."""
    return camera.rays((np.mgrid[: 2 * camera.height, : 2 * camera.width][::-1].transpose(1, 2, 0) - 0.5) / 2)


def picture(path, seconds, camera=PHONE, readout=0.0, by_columns=False, seed=0, field=None):
    """`path` gives T_camera_world at a time. The middle line is read at `seconds`."""
    rays = _rays(camera).swapaxes(0, 1) if by_columns else _rays(camera)
    knots, lines = np.linspace(-0.5, 0.5, 9), (np.arange(len(rays)) + 0.5) / len(rays) - 0.5
    known = np.array([invert(path(seconds + readout * knot)).ravel() for knot in knots])
    T = np.array([np.interp(lines, knots, entry) for entry in known.T]).T.reshape(-1, 4, 4)
    directions, centres = rays @ T[:, :3, :3].mT, T[:, None, :3, 3]
    hits = centres[..., :2] - directions[..., :2] * centres[..., 2:] / np.minimum(directions[..., 2:], -1e-3)
    hits = hits.swapaxes(0, 1) if by_columns else hits
    places = np.ascontiguousarray((hits * (1, -1) + _HALF_MM) * _PER_MM - 0.5, np.float32)
    light = cv2.remap(_print(field or sheet()), places, None, cv2.INTER_LINEAR, borderValue=0.3)
    light = cv2.resize(cv2.GaussianBlur(light, (0, 0), 1.2), camera.size, interpolation=cv2.INTER_AREA)
    grey = 255 * light ** (1 / 2.2) + np.random.default_rng(seed).normal(0, 2, light.shape)
    return cv2.cvtColor(grey.clip(0, 255).round().astype(np.uint8), cv2.COLOR_GRAY2RGB)


def depth_picture(T_camera_world, camera=PHONE):
    """In whole millimetres."""
    T = invert(T_camera_world)
    return np.rint(-T[2, 3] / (_rays(camera)[::2, ::2] @ T[2, :3])).clip(0, 5000).astype(np.uint16)


def walk(seed, shake_degrees=1.0, distance=430, elevations=(35, 70), roll=0):
    """Once round the sheet in 15 s, with a sway of the hand at 0.5 to 3 Hz."""
    random = np.random.default_rng(seed)
    hertz, phases = random.uniform(0.5, 3, (3, 6)), random.uniform(0, 2 * np.pi, (3, 6))
    reach = shake_degrees * np.repeat([np.radians(1), 4], 3) / hertz

    def path(seconds):
        elevation = np.mean(elevations) + np.ptp(elevations) / 2 * np.sin(0.9 * seconds)
        sway = (reach * np.sin(2 * np.pi * hertz * seconds + phases)).sum(0)
        return turn((0, 0, 1), roll) @ from_vector(sway) @ orbit(elevation, 24 * seconds, distance)

    return path


def film(folder, path, count=16, **options):
    """Writes `count` pictures of one round to folder/rgb, and the sheet's field. Returns the true poses."""
    moments = np.linspace(0, 15, count, endpoint=False)
    for number, seconds in enumerate(moments):
        write_image(folder / f"rgb/{number:03d}.png", picture(path, seconds, seed=number, **options))
    write_file(folder / "field.cfg", encode_field(sheet()))
    return [path(seconds) for seconds in moments]


def pose_errors(recording, truth):
    """Each posed view's error and error bar in millimetres, in the sheet's frame."""
    field = calibration_of(recording).field
    T_world_sheet = fit_rigid(sheet().corners[field.ids].reshape(-1, 3), field.corners.reshape(-1, 3))
    return np.transpose(
        [
            (
                mean_shift(view.T_camera_world @ T_world_sheet, truth[view.number], REFERENCE_POINTS),
                view.error_mm,
            )
            for view in posed_views(recording)["camera"]
        ]
    )
