"""The peer for poses: OpenCV's ArUco detector with sub-pixel corners, then RANSAC PnP."""

import cv2
import numpy as np

from viewsphere.geometry.transforms import from_vector


class StockAruco:
    def __init__(self, family, ids):
        """The dictionary holds only `ids`, which is the fastest and safest way to use ArUco on a field."""
        self.ids = np.asarray(ids)
        codes = [cv2.aruco.Dictionary.getByteListFromBits(family.codes[i].astype(np.uint8)) for i in self.ids]
        dictionary = cv2.aruco.Dictionary(np.vstack(codes), family.codes.shape[1], 2)
        parameters = cv2.aruco.DetectorParameters()
        parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
        self.detector = cv2.aruco.ArucoDetector(dictionary, parameters)

    def detect(self, grey):
        """Corners by id."""
        corners, found, _ = self.detector.detectMarkers(grey)
        ids = [] if found is None else self.ids[found.ravel()].tolist()
        return {i: quad.reshape(4, 2).astype(float) for i, quad in zip(ids, corners, strict=True)}


def stock_pose(corners, field, camera, ransac=True):
    if len(corners) < 2:
        return None
    points = field.corners[[field.index_of[i] for i in corners]].reshape(-1, 3)
    pixels, lens = np.vstack(list(corners.values())), (camera.K, np.array(camera.distortion))
    if ransac:
        solved, turn, shift, inliers = cv2.solvePnPRansac(points, pixels, *lens, flags=cv2.SOLVEPNP_SQPNP)
    else:
        solved, turn, shift = cv2.solvePnP(points, pixels, *lens, flags=cv2.SOLVEPNP_SQPNP)
        inliers = np.arange(len(points))
    if not solved:
        return None
    inliers = inliers.ravel()
    return from_vector(np.append(*cv2.solvePnPRefineLM(points[inliers], pixels[inliers], *lens, turn, shift)))
