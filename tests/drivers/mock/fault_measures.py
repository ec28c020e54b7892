"""Measures of a depth sensor's faults, for real and simulated views alike. They use no simulator code."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from viewsphere.geometry.camera import back_project, project_pinhole, windowed
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply, from_vector, invert

STEP_MM = 25
"""A larger step in depth is an occluding edge, well clear of the noise."""
BAND_PX = 7
BLURS_PX = (0.01, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6)
WIDTHS_PX = (4, 8, 12, 16)


class DepthShot(NamedTuple):
    K: np.ndarray
    T_camera_world: np.ndarray
    rgb: np.ndarray
    depth: np.ndarray
    placed: list
    """(mesh, T_camera_model) of the known objects, which stand on z = 0."""

    @classmethod
    def of(cls, view, parts):
        """Of a simulated view. The parts lie where its stated camera pose puts them, as real labels do."""
        placed = [(part.mesh, view.T_camera_world @ part.T_world_model) for part in parts]
        return cls(view.K, view.T_camera_world, view.rgb(), view.depth(), placed)

    def drawn(self):
        return render(self.placed, self.K, self.depth.shape[::-1])

    def ground(self):
        """The depth of z = 0."""
        T = invert(self.T_camera_world)
        return -T[2, 3] / (back_project(self.K, np.ones_like(self.depth)) @ T[2, :3])

    def bare_ground(self, half_mm):
        """Mask of what shows z = 0 within a square round the origin, well away from all that stands on it."""
        x, y, z = np.moveaxis(apply(invert(self.T_camera_world), back_project(self.K, self.depth)), -1, 0)
        flat = (self.depth > 0) & (np.abs(z) < 15) & (np.abs(x) < half_mm) & (np.abs(y) < half_mm)
        return ndimage.minimum_filter(flat, 2 * BAND_PX + 1)


def pose_correction(shot):
    """The shift, in the camera's frame, that lays the models on the depth, by point-to-plane steps."""
    shift, points = np.zeros(3), back_project(shot.K, shot.depth)
    for _ in range(6):
        drawn = moved(shot, shift).drawn()
        inner = ndimage.minimum_filter(drawn.depth > 0, 5) & (np.abs(drawn.depth - shot.depth) < STEP_MM)
        normals = np.zeros((inner.sum(), 3))
        for index, (mesh, T) in enumerate(shot.placed):
            own = drawn.instance[inner] == index
            normals[own] = mesh.face_normals[drawn.face[inner][own]] @ T[:3, :3].T
        gaps = (normals * points[inner]).sum(1) * (1 - drawn.depth[inner] / shot.depth[inner])
        weights = 1 / np.hypot(gaps, 2)
        shift += np.linalg.solve((normals.T * weights) @ normals + np.eye(3), normals.T @ (weights * gaps))
    return shift


def moved(shot, shift):
    return shot._replace(placed=[(mesh, from_vector([0, 0, 0, *shift]) @ T) for mesh, T in shot.placed])


def aligned(shot):
    """With each object shifted onto the depth, so that an error of its pose is not taken for the sensor's."""
    placed = []
    for one in shot.placed:
        left, top = np.maximum(project_pinhole(shot.K, one[1][:3, 3]).astype(int) - 90, 0)
        window = shot.depth[top : top + 180, left : left + 180]
        alone = shot._replace(K=windowed(shot.K, left, top), depth=window, placed=[one])
        placed += moved(alone, pose_correction(alone)).placed if window.size else [one]
    return shot._replace(placed=placed)


def edges(shots):
    """Across occluding outlines, in pixels: the swelling's mean and deviation, and the width of holes.

    Each outline pixel is followed along its normal. The edge lies where depth stops being the object's.
    """
    along, found = np.arange(-BAND_PX, BAND_PX + 0.1, 0.25), []
    for shot in shots:
        true = shot.drawn().depth
        inside = true > 0
        rim = np.argwhere(inside & ~ndimage.binary_erosion(inside)).T
        inward = [ndimage.gaussian_filter(inside * 1.0, 2, order)[tuple(rim)] for order in ((1, 0), (0, 1))]
        places = rim[..., None] - (inward / (np.hypot(*inward) + 1e-9))[..., None] * along
        model, measured = (ndimage.map_coordinates(image, places, order=0) for image in (true, shot.depth))
        near, far = true[tuple(rim)], measured[:, -1]
        clean = (model[:, along < 0] > 0).all(1) & (model[:, along > 1] == 0).all(1)
        clean &= (far > near + STEP_MM) & (np.abs(measured[:, 0] - model[:, 0]) < STEP_MM)
        shown = (measured > 0) & (measured < np.minimum((near + far) / 2, near + 2 * STEP_MM)[:, None])
        found += [np.array([shown.sum(1) - (model > 0).sum(1), (measured == 0).sum(1)])[:, clean] / 4]
    swelling, holes = np.hstack(found)
    return swelling.mean(), swelling.std(), holes.mean()


def smoothing(shots):
    """The Gaussian, in pixels, that makes the models' depth most like the measured, away from edges."""
    misfits = np.zeros(len(BLURS_PX))
    for shot in shots:
        drawn = shot.drawn().depth
        true = np.where(drawn > 0, drawn, shot.ground()).astype(np.float32)
        steps = cv2.morphologyEx(true, cv2.MORPH_GRADIENT, np.ones((2, 2))) > STEP_MM / 2
        clear = (drawn > 0) & ~ndimage.maximum_filter(steps, 13) & (np.abs(shot.depth - true) < STEP_MM)
        for k, blur in enumerate(BLURS_PX if clear.any() else ()):
            gaps = (shot.depth - cv2.GaussianBlur(true, None, blur))[clear]
            misfits[k] += np.abs(gaps - np.median(gaps)).sum()
    return BLURS_PX[misfits.argmin()]


def narrow_places(shots, gaps=False):
    """Of thin parts, or of gaps, up to each of WIDTHS_PX wide: the share that depth shows, and the pixels."""
    shown, total = np.zeros((2, len(WIDTHS_PX)))
    for shot in shots:
        true, ground = shot.drawn().depth, shot.ground()
        near = true[tuple(ndimage.distance_transform_edt(true == 0, None, False, True))]
        right = (shot.depth > 0) & ((shot.depth > (near + ground) / 2) == gaps)
        left = region = (true > 0) != gaps
        for k, width in enumerate(WIDTHS_PX):
            disc = np.hypot(*np.mgrid[: width + 1, : width + 1] - width / 2) <= width / 2 + 0.5
            wider = cv2.morphologyEx(region.astype(np.uint8), cv2.MORPH_OPEN, disc.astype(np.uint8)) > 0
            narrow, left = left & ~ndimage.maximum_filter(wider, 3) & (ground - near > STEP_MM), left & wider
            shown[k] += right[narrow].sum()
            total[k] += narrow.sum()
    return shown / np.maximum(total, 1), total


def plane_noise(depth, flat):
    """Of a flat stretch: its distance, the noise's size and 1/e correlation length, and the warp's size.

    The warp is what a Gaussian of 15 pixels keeps of the depth's departure from a plane. Noise is the rest.
    """
    rows, columns = np.nonzero(flat)
    terms, z = np.column_stack([rows, columns, np.ones(len(rows))]), depth[flat]
    off, weight = np.zeros(depth.shape, np.float32), flat.astype(np.float32)
    off[flat] = z - 1 / (terms @ np.linalg.lstsq(terms, 1 / z)[0])
    warp = cv2.GaussianBlur(off, None, 15) / (cv2.GaussianBlur(weight, None, 15) + 1e-6)
    noise = (off - warp) * weight

    def covariance(lag):
        pairs = (np.s_[lag:], np.s_[: -lag or None]), (np.s_[:, lag:], np.s_[:, : -lag or None])
        return np.mean([(noise[a] * noise[b]).sum() / (weight[a] * weight[b]).sum() for a, b in pairs])

    correlations = np.minimum.accumulate([covariance(lag) for lag in range(20)]) / covariance(0)
    length = np.interp(-1 / np.e, -correlations, range(20))
    return np.median(z), noise[flat].std(), length, warp[flat].std()


def ground_error(shot, flat):
    """The measured ground's height at the origin, and its rise in degrees away and to the right."""
    points = apply(invert(shot.T_camera_world), back_project(shot.K, shot.depth)[flat])
    *slopes, height = np.linalg.lstsq(np.column_stack([points[:, :2], np.ones(len(points))]), points[:, 2])[0]
    right = shot.T_camera_world[0, :2] / np.linalg.norm(shot.T_camera_world[0, :2])
    return height, *np.degrees(np.array([[-right[1], right[0]], right]) @ slopes)


def exposure_stops(shots, half_mm):
    """How much brighter than average each view shows the same spots of the ground."""
    spots = np.mgrid[-half_mm:half_mm:8, -half_mm:half_mm:8, 0:1].reshape(3, -1).T
    stops = []
    for shot in shots:
        places = project_pinhole(shot.K, apply(shot.T_camera_world, spots)).T[::-1]
        grey = ndimage.map_coordinates(cv2.blur(shot.rgb, (5, 5)).mean(2), places, order=0)
        usable = ndimage.map_coordinates(shot.bare_ground(half_mm), places, order=0)
        stops.append(np.where(usable & (grey > 15) & (grey < 245), 2.2 * np.log2(grey + 1e-6), np.nan))
    stops = np.array(stops)[:, np.isfinite(stops).sum(0) > len(shots) / 2]
    return np.nanmedian(stops - np.nanmean(stops, 0), 1)
