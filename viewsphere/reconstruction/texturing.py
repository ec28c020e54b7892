"""A texture for a reconstructed mesh, from the views that show each part of it most sharply.

Each view is rated at each vertex: by how many millimetres its blur covers there, and by whether the vertex is
in plain sight and has the colour that most views give it. A texel is the mean of the views with weights that
fall steeply with that rating. So one or two views decide its detail. Their light is first evened out to
that of the median view, so that shadows and exposure leave no seam where one view gives way to the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import project_pinhole, windowed
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.texture import Texture, sample_image
from viewsphere.geometry.transforms import apply, invert
from viewsphere.io.images import size_of, to_grey
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fused_meshes import smooth_normals
from viewsphere.reconstruction.fusion import pose_of, spread_views
from viewsphere.reconstruction.unwrapping import Unwrapping, unwrap
from viewsphere.reconstruction.windows import cropped, pixel_size

_MOST_VIEWS = 48
"""At most so many views are read, shared equally among the sensors."""
_MOST_TEXELS = 1_000_000
"""The surface gets at most so many texels, which bounds the time. The image has about twice as many."""
_TEXEL_PX = 0.75
"""A texel is this share of the finest sensor's pixel, so that resampling loses little."""
_MARGIN_DIAMETERS = 0.1
"""A view is read this far round the model. The outline helps to measure the blur of a plain object."""
_STEP_DIAMETERS = 0.03
"""A surface hides another if it is this much nearer to the camera."""
_DEPTH_ERROR_MM = 8.0
"""Measured depth must be this much nearer again, since a consumer sensor errs by as much at edges."""
_FEATHER_DIAMETERS = 0.03
"""A view fades out over this distance from an outline, where an error of shape would paint the background."""
_REBLUR_PX, _EDGE_QUANTILE = 1.5, 0.99
"""Blur is measured by how much a Gaussian of this width weakens the gradient at this quantile."""
_BLUR_RANGE_PX = 0.5, 10.0
"""No image is sharper than its pixels allow, and one without edges counts as very blurred."""
_STEEPNESS = 12
"""A view's weight is its rating to this power, so one that is a tenth worse counts for under a third."""
_LEAST_WEIGHT = 0.03
"""A view whose weight is below this share of the best one's is left out."""
_OUTLIER_RATIO = 1.6
"""Shading changes a colour by less than this factor. A highlight, a hand or the background does by more."""
_LIGHT_CELL_DIAMETERS, _LIGHT_NEIGHBOURS = 0.04, 8
"""A view's light is averaged over cells of this size, and interpolated from this many of them."""
_FILL_VERTICES, _FILL_NEIGHBOURS = 1000, 40
"""What no view shows gets the mean colour of its nearest neighbours in a sample of the seen vertices."""
_DARK_LEVEL = 20.0
"""These grey levels are added before colours are divided, so that noise in black is no difference."""


@dataclass(frozen=True, eq=False)
class _Photograph:
    """A view's image of the model, and what it shows of each vertex."""

    rgb: Array
    depth: Array
    """The model's rendered depth, or 0 where it is hidden or at an outline."""
    K: Array
    T_camera_model: Array
    ratings: Array
    """The reciprocal of the blur at each vertex in millimetres, or 0 where it is not seen."""
    colours: Array


def textured(mesh: Mesh, views: Sequence[PosedView]) -> Mesh:
    """Gives a dense mesh a texture. Its vertices, its faces and any vertex colours stay as they are.

    Args:
        mesh: The mesh in millimetres, with triangles that are small against its details.
        views: Views whose `T_camera_world` is from the mesh's frame, from any sensors and of both halves of
            a flipped object. Depth is optional, and tells what else stands in front of the mesh.

    Returns:
        The mesh with its texture, or unchanged if no view shows it. A part that no view shows gets the mean
            colour of its surroundings.
    """
    if not (chosen := _chosen_views(mesh, views)):
        return mesh
    finest = np.quantile([pixel_size(view, mesh.bounds.mean(0)) for view in chosen], 0.1)
    texel_mm = max(_TEXEL_PX * float(finest), float(np.sqrt(mesh.face_areas.sum() / _MOST_TEXELS)))
    normals = smooth_normals(mesh)
    photographs = list(
        parallel_map(lambda view: _photograph(mesh, normals, view, texel_mm), chosen, "Texturing")
    )
    weights, offsets = _weights_and_offsets(photographs)
    if not weights.any():
        return mesh
    layout = unwrap(mesh, normals, texel_mm)
    gains = _gains(mesh, normals, photographs, offsets)
    texels = _blended(mesh, layout, photographs, weights, gains)
    return replace(mesh, texture=Texture(texels[layout.nearest], layout.uv))


def _chosen_views(mesh: Mesh, views: Sequence[PosedView]) -> list[PosedView]:
    """Returns views from all round for each sensor, cropped to the model."""
    surroundings = mesh.bounds + _MARGIN_DIAMETERS * mesh.diameter * np.array([[-1], [1]])
    by_sensor: dict[str, list[PosedView]] = {}
    for view in views:
        if view.T_camera_world is not None and (crop := cropped(view, surroundings)):
            by_sensor.setdefault(view.sensor, []).append(crop)
    return [view for own in by_sensor.values() for view in spread_views(own, _MOST_VIEWS // len(by_sensor))]


def _photograph(mesh: Mesh, normals: Array, view: PosedView, texel_mm: float) -> _Photograph:
    T, mm_per_px = pose_of(view), pixel_size(view, mesh.bounds.mean(0))
    scale = min(1.0, mm_per_px / texel_mm)
    rgb = cv2.resize(view.rgb(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    K, size, step = windowed(view.K, 0, 0, scale), size_of(rgb), _STEP_DIAMETERS * mesh.diameter
    depth = render([(mesh, T)], K, size).depth
    is_clear = (depth > 0) & (cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 3))) < step)
    if view.depth:
        measured = cv2.resize(view.depth(), size, interpolation=cv2.INTER_NEAREST_EXACT)
        is_clear &= (measured == 0) | (measured > depth - step - _DEPTH_ERROR_MM)
    is_clear[[0, -1]] = is_clear[:, [0, -1]] = False
    inside_mm = cv2.distanceTransform(is_clear.view(np.uint8), cv2.DIST_L2, 3) * mm_per_px / scale
    in_camera = apply(T, mesh.vertices)
    pixels = project_pinhole(K, in_camera)
    is_seen = np.abs(sample_image(depth, pixels) - in_camera[:, 2]) < step
    fade = np.minimum(sample_image(inside_mm, pixels) / (_FEATHER_DIAMETERS * mesh.diameter), 1)
    facing = np.einsum("nk,nk->n", normals, unit(invert(T)[:3, 3] - mesh.vertices)).clip(0)
    blur_mm = _blur_px(rgb) * np.maximum(in_camera[:, 2], 1) / K[0, 0]
    ratings = (is_seen * np.sqrt(fade) * facing / blur_mm).astype(np.float32)
    return _Photograph(rgb, depth * is_clear, K, T, ratings, sample_image(rgb, pixels))


def _blur_px(rgb: Array) -> float:
    """Estimates the width of an image's edges in its most blurred direction, as a standard deviation.

    An edge's peak gradient is inversely proportional to its width b. A further blur s therefore divides it by
    √(b² + s²) / b, whatever its contrast (Zhuo and Sim 2011).
    """
    grey, ratios = to_grey(rgb).astype(np.float32), []
    pair = grey, cv2.GaussianBlur(grey, (0, 0), _REBLUR_PX)
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        changes = (np.abs(image - np.roll(image, (down, right), (0, 1)))[1:, 1:-1] for image in pair)
        sharp, soft = (np.quantile(change, _EDGE_QUANTILE) for change in changes)
        ratios.append(sharp / max(soft, 1e-3))
    return float(np.clip(_REBLUR_PX / np.sqrt(max(min(ratios) ** 2 - 1, 1e-6)), *_BLUR_RANGE_PX))


def _weights_and_offsets(photographs: Sequence[_Photograph]) -> tuple[Array, Array]:
    """Returns each view's weight at each vertex, and the logarithm of its RGB over the median view's."""
    ratings = np.array([each.ratings for each in photographs])
    levels = np.log(np.array([each.colours for each in photographs]) + np.float32(_DARK_LEVEL))
    order = levels.sum(2).argsort(0)
    totals = np.take_along_axis(ratings, order, 0).cumsum(0)
    vertices = np.arange(ratings.shape[1])
    # This is the colour of the view of weighted median brightness.
    offsets = levels - levels[order[(totals >= totals[-1] / 2).argmax(0), vertices], vertices]
    exposures = np.array(
        [
            np.median(own[seen], 0) if seen.any() else np.zeros(3)
            for own, seen in zip(offsets, ratings > 0, strict=True)
        ],
        np.float32,
    )
    misfits = np.abs(offsets - exposures[:, None]).max(2) / np.float32(np.log(_OUTLIER_RATIO))
    ratings /= np.sqrt(1 + misfits**2)
    weights = (ratings / np.maximum(ratings.max(0), 1e-30)) ** _STEEPNESS
    return np.maximum(weights - _LEAST_WEIGHT, 0), offsets


def _gains(mesh: Mesh, normals: Array, photographs: Sequence[_Photograph], offsets: Array) -> Array:
    """Returns each view's RGB factors at each vertex. They undo its `offsets`, smoothed over the surface."""
    spacing = _LIGHT_CELL_DIAMETERS * mesh.diameter
    _, first, cell = np.unique(OrientedPoints(mesh.vertices, normals).cells(spacing), True, True)
    # Sides that face different ways have different light, so the normals count towards the distance.
    places = np.hstack([mesh.vertices / spacing, 2 * normals])
    distances, near = scipy.spatial.KDTree(places[first]).query(places, range(1, _LIGHT_NEIGHBOURS + 1))
    shares, near = np.exp(-(distances**2) / 2).astype(np.float32), near.clip(max=len(first) - 1)
    rows = np.arange(len(places)).repeat(_LIGHT_NEIGHBOURS)
    spread = scipy.sparse.csr_array((shares.ravel(), (rows, near.ravel())), (len(places), len(first)))
    gains = np.empty_like(offsets)
    for gain, own, photograph in zip(gains, offsets, photographs, strict=True):
        # What differs in hue is something in front of the surface, and not its light.
        trust = photograph.ratings * (np.ptp(own, axis=1) < np.log(_OUTLIER_RATIO))
        sums = spread @ np.column_stack([np.bincount(cell, trust * each) for each in (*own.T, 1)])
        gain[:] = np.exp(-sums[:, :3] / np.maximum(sums[:, 3:], 1e-12))
    return gains


def _blended(
    mesh: Mesh, layout: Unwrapping, photographs: Sequence[_Photograph], weights: Array, gains: Array
) -> Array:
    """Returns the uint8 RGB of each of the layout's points."""
    step = _STEP_DIAMETERS * mesh.diameter

    def contribution(index: int) -> tuple[Array, Array, Array]:
        photograph = photographs[index]
        texels = np.flatnonzero(weights[index][mesh.faces].any(1)[layout.faces])
        points = layout.points[texels]
        in_camera = apply(photograph.T_camera_model, points)
        pixels = project_pinhole(photograph.K, in_camera)
        is_seen = np.abs(sample_image(photograph.depth, pixels) - in_camera[:, 2]) < step
        at_vertices = np.column_stack([weights[index], gains[index]])
        shares, gain = np.hsplit(mesh.interpolate(at_vertices[mesh.faces], layout.faces[texels], points), [1])
        rgb = (sample_image(photograph.rgb, pixels) + _DARK_LEVEL) * gain - _DARK_LEVEL
        return texels, shares.clip(0) * is_seen[:, None], rgb

    sums, totals = np.zeros(layout.points.shape), np.zeros((len(layout.points), 1))
    for texels, shares, rgb in parallel_map(contribution, range(len(photographs))):
        sums[texels] += shares * rgb
        totals[texels] += shares
    unseen = np.flatnonzero(totals == 0)
    sums[unseen], totals[unseen] = (
        _fill(mesh, photographs, weights, layout.faces[unseen], layout.points[unseen]),
        1,
    )
    return np.rint(sums / totals).clip(0, 255).astype(np.uint8)


def _fill(
    mesh: Mesh, photographs: Sequence[_Photograph], weights: Array, faces: Array, points: Array
) -> Array:
    """Returns colours for points that no view shows. They are smooth, so that they suggest no print."""
    seen = np.flatnonzero(weights.any(0))
    seen = np.random.default_rng(0).choice(seen, _FILL_VERTICES)
    known = np.array([each.colours[seen] for each in photographs])[
        weights[:, seen].argmax(0), np.arange(len(seen))
    ]
    colours, needed = np.zeros(mesh.vertices.shape), np.unique(mesh.faces[faces])
    nearest = scipy.spatial.KDTree(mesh.vertices[seen]).query(mesh.vertices[needed], _FILL_NEIGHBOURS)[1]
    colours[needed] = known[nearest].mean(1)
    return mesh.interpolate(colours[mesh.faces], faces, points)
