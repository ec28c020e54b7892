"""OpenCV's point-pair matcher with its ICP, used as well as we know how."""

import cv2
import numpy as np

from viewsphere.geometry.surface import outer_surface
from viewsphere.geometry.transforms import is_rotation
from viewsphere.registration.search.explanation import Found
from viewsphere.registration.search.reduced_view import ReducedView


def _rows(cloud):
    return np.hstack([cloud.points, cloud.normals]).astype(np.float32)


class OpenCvLocalizer:
    """It gets our normals, our removal of the table, and models without their inner surfaces.

    Both clouds are thinned to `spacing` diameters beforehand, which is far quicker than OpenCV's own
    sampling. Its votes favour planes, so its 200 best poses are ranked by fit before its ICP.
    """

    def __init__(self, meshes, spacing=0.1):
        self.meshes, self.spacing, self.surfaces, self.detectors = meshes, spacing, {}, {}
        for obj_id, mesh in meshes.items():
            self.surfaces[obj_id] = surface = outer_surface(mesh)
            self.detectors[obj_id] = cv2.ppf_match_3d_PPF3DDetector(0.05, 0.05)
            self.detectors[obj_id].trainModel(_rows(surface.thinned(spacing * mesh.diameter)))

    def find(self, rgb, depth, K, counts):
        diameters = [self.meshes[obj_id].diameter for obj_id in counts]
        frame = ReducedView.of(rgb, depth, K, min(diameters))
        scene = frame.cloud(~frame.background(max(diameters))[0])
        return [found for obj_id, count in counts.items() for found in self._find(obj_id, count, scene)]

    def _find(self, obj_id, count, scene):
        surface, diameter = self.surfaces[obj_id], self.meshes[obj_id].diameter

        def facing(T, points):
            moved = surface[:points].transformed(T)
            return moved[(moved.points * moved.normals).sum(1) < 0]

        def fit(T):
            gaps = scene.tree.query(facing(T, 200).points, distance_upper_bound=0.05 * diameter)[0]
            return np.isfinite(gaps).sum() / max(len(gaps), 1)

        voted = self.detectors[obj_id].match(_rows(scene.thinned(self.spacing * diameter)), 0.2, 0.01)
        apart = []
        for T in sorted((np.array(pose.pose) for pose in voted[:200]), key=fit, reverse=True):
            if all(np.linalg.norm(T[:3, 3] - other[:3, 3]) > 0.4 * diameter for other in apart):
                apart.append(T)
        for T in apart[:count]:
            near = scene[np.linalg.norm(scene.points - T[:3, 3], axis=1) < 0.7 * diameter]
            if len(near) > 100:
                icp = cv2.ppf_match_3d_ICP(100, 0.005, 2.5, 4)
                step = icp.registerModelToScene(_rows(facing(T, 2000)), _rows(near))[2]
                T = max([step @ T, T], key=fit) if is_rotation(step[:3, :3]) else T
            yield Found(obj_id, T, fit(T))
