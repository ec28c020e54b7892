"""A first lens and first poses, for anything from a telephoto to a fisheye."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.adjustment import BoardFit, BoardShape, adjust
from viewsphere.calibration.intrinsics.lenses import FISHEYE_START, Lens
from viewsphere.geometry.mesh import unit

_FOCAL_LENGTHS = np.geomspace(0.15, 6, 15)
"""The focal lengths that are tried, in image diagonals."""
_VIEWS_FOR_SEARCH = 10
_PINHOLE, _EQUIDISTANT = (0.325, 0.2), (0.0, 0.0)
"""k1 and k2 of the fisheye model; the first follows a pinhole to about 45° off the axis."""
_CLEARLY_BETTER = 0.9
"""A view takes its second pose if that leaves under this share of its error."""


def poses_from_rays(rays: Array, points: Array) -> Array:
    """T_camera_board of each view, from the homography that the direct linear transform gives.

    `rays` are (views, corners, 3) directions, NaN for none, towards the `points` of a flat board.
    """
    centre, scale = points.mean(0), points.std(0).max()
    board = np.column_stack([(points - centre)[:, :2] / scale, np.ones(len(points))])
    rays = unit(np.nan_to_num(rays))
    # The homography H that makes each H @ point most nearly parallel to its ray.
    across = np.eye(3) * (rays**2).sum(2)[..., None, None] - rays[..., None] * rays[..., None, :]
    outer = (board[:, :, None] * board[:, None]).reshape(-1, 9)
    gram = (across.reshape(len(rays), -1, 9).transpose(0, 2, 1) @ outer).reshape(-1, 3, 3, 3, 3)
    H = np.linalg.eigh(gram.transpose(0, 1, 3, 2, 4).reshape(-1, 9, 9))[1][..., 0].reshape(-1, 3, 3)
    H *= np.sign(np.einsum("vij,nj,vni->v", H, board, rays, optimize=True))[:, None, None]
    u, lengths, vt = np.linalg.svd(H[..., :2], full_matrices=False)
    T = np.tile(np.eye(4), (len(rays), 1, 1))
    T[:, :3, :2] = u @ vt
    T[:, :3, 2] = np.cross(T[:, :3, 0], T[:, :3, 1])
    T[:, :3, 3] = (
        H[..., 2] * scale / np.maximum(lengths.mean(1, keepdims=True), 1e-12) - T[:, :3, :3] @ centre
    )
    return T


def posed(observed: Array, lens: Lens, shape: BoardShape) -> BoardFit:
    """Closed-form poses of the drawn board under a given lens."""
    seen = np.isfinite(observed[..., :1])
    rays = lens.camera.rays(np.where(seen, observed, lens.parameters[2:4]))
    reached = np.abs(lens.camera.project(rays) - observed).max(2, keepdims=True) < 1
    poses = poses_from_rays(np.where(reached, rays, np.nan), shape.drawn)
    return BoardFit(observed, lens, poses, shape, np.zeros(shape.modes.shape[2]))


def _trial(observed: Array, size: tuple[int, int], flat: BoardShape, focal: float, pinhole: bool) -> BoardFit:
    """A fit in closed form, for an undistorted pinhole or an equidistant fisheye of this focal length."""
    centre = (np.array(size) - 1) / 2
    offsets = (observed - centre) / focal
    radii = np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-12
    depths = 1 + 0 * radii if pinhole else radii / np.tan(np.minimum(radii, 3))
    poses = poses_from_rays(np.concatenate([offsets, depths], axis=2), flat.drawn)
    lens = Lens(
        FISHEYE_START, size, np.array([focal, focal, *centre, *(_PINHOLE if pinhole else _EQUIDISTANT)])
    )
    return BoardFit(observed, lens, poses, flat, np.zeros(0))


def first_fit(observed: Array, size: tuple[int, int], flat: BoardShape) -> BoardFit:
    """Searches the focal length, then fits the fisheye model, which can also follow an ordinary lens."""
    sample = observed[:: -(-len(observed) // _VIEWS_FOR_SEARCH)]
    starts = [(focal, pinhole) for focal in _FOCAL_LENGTHS * np.hypot(*size) for pinhole in (False, True)]
    best = min(starts, key=lambda start: np.log(_trial(sample, size, flat, *start).view_rms + 1e-3).mean())
    fit = adjust(_trial(observed, size, flat, *best)).fit
    # A pose that began on the wrong side of its two-fold ambiguity gets a second start.
    again = adjust(posed(observed, fit.lens, flat), 4, poses_only=True).fit
    better = again.view_rms < _CLEARLY_BETTER * fit.view_rms
    if not better.any():
        return fit
    poses = np.where(better[:, None, None], again.T_camera_board, fit.T_camera_board)
    return adjust(BoardFit(observed, fit.lens, poses, flat, fit.coefficients)).fit
