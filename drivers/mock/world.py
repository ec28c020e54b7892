"""The simulated world, and its exact appearance through a lens, before any sensor spoils it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.drivers.mock.optics import AMBIENT, LAMP, camera_rays, field_of_view, pinhole_over
from viewsphere.drivers.mock.stage import CLOTH, FieldFaults, SimulatedStage, marker_table
from viewsphere.geometry.camera import CameraModel, windowed
from viewsphere.geometry.mesh import Mesh, join
from viewsphere.geometry.render import Rendering, render, surface_points
from viewsphere.geometry.transforms import apply
from viewsphere.jit import kernel

DISTRACTOR = 0
"""The `obj_id` of a part that has no model."""
_DISPLAY_GAMMA = 2.2
Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Part:
    """A mesh that stands in the world, at a pose in millimetres."""

    obj_id: int
    mesh: Mesh
    T_world_model: Array
    colour: tuple[int, int, int] = (205, 203, 195)
    """Used where the mesh has no colours of its own."""

    @property
    def face_albedos(self) -> Array:
        colours = self.mesh.colours
        shown = np.array([self.colour]) if colours is None else colours[self.mesh.faces].mean(1)
        return np.broadcast_to((shown / 255) ** _DISPLAY_GAMMA, self.mesh.faces.shape)


@dataclass(frozen=True, eq=False)
class World:
    """A stage and the parts on it, in the table's own frame.

    To turn the table, move the camera. Cameras stay above the plate.
    """

    stage: SimulatedStage
    parts: Sequence[Part] = ()

    @property
    def field(self) -> MarkerField | None:
        """The markers as they truly lie."""
        return self.stage.field

    @cached_property
    def _parts_mesh(self) -> Mesh:
        return join([part.mesh.transformed(part.T_world_model) for part in self.parts])

    @cached_property
    def _face_normals(self) -> Array:
        """The normals of the parts' faces, and then of the stage's, in the world."""
        turned = [part.mesh.face_normals @ part.T_world_model[:3, :3].T for part in self.parts]
        return np.vstack([*turned, self.stage.solid.face_normals]).astype(np.float32)

    @cached_property
    def _face_albedos(self) -> Array:
        return np.vstack([part.face_albedos for part in self.parts]).astype(np.float32, order="C")

    @cached_property
    def _solid(self) -> Mesh:
        return join([self._parts_mesh, self.stage.solid]) if self.parts else self.stage.solid

    @cached_property
    def _box_corners(self) -> Array:
        return np.vstack([apply(p.T_world_model, list(product(*p.mesh.bounds.T))) for p in self.parts])

    def depth(self, camera: CameraModel, T_camera_world: Array) -> Array:
        """float32 z in millimetres along each pixel's own ray, 0 where nothing is."""
        rays = camera_rays(camera)
        K, size = pinhole_over(rays, camera)
        drawn = render([(self._solid, T_camera_world)], K, size)
        rotation = np.ascontiguousarray(T_camera_world[:3, :3])
        return _depth_along(rays, K, drawn.depth, drawn.face, self._face_normals, rotation)

    def labels(self, camera: CameraModel, T_camera_world: Array) -> Array:
        """uint16: 1 + the place in `parts` of the part that each pixel shows, 0 for none."""
        rays = camera_rays(camera)
        K, size = pinhole_over(rays, camera)
        drawn = render([(part.mesh, T_camera_world @ part.T_world_model) for part in self.parts], K, size)
        return cv2.remap((drawn.instance + 1).astype(np.uint16), _places(rays, K), None, cv2.INTER_NEAREST)

    def light(self, camera: CameraModel, T_camera_world: Array) -> tuple[Array, Window, Array]:
        """Linear light: the grey stage, a window round the parts, and the RGB that they add inside it."""
        grey = self.stage.prints.draw(camera, T_camera_world, CLOTH * (1 + AMBIENT) / 2)
        window = self._parts_window(camera, T_camera_world) if self.parts else np.s_[0:0, 0:0]
        if not grey[window].size:
            return grey, np.s_[0:0, 0:0], np.zeros((0, 0, 3), np.float32)
        rays = camera_rays(camera)[window]
        K, (width, height) = pinhole_over(rays, camera)
        samples = 1 if camera.fx > 2500 else 2 if camera.fx > 500 else 3
        fine_K, fine_size = windowed(K, 0, 0, samples), (width * samples, height * samples)
        drawn = render([(self._parts_mesh, T_camera_world)], fine_K, fine_size)
        lamp = LAMP @ T_camera_world[:3, :3]
        albedos = self._albedos(drawn, fine_K, T_camera_world)
        rgba = _shade(drawn.face, samples, self._face_normals, albedos, lamp)
        rgba = cv2.remap(rgba, _places(rays, K), None, cv2.INTER_LINEAR)
        hidden = cv2.cvtColor(rgba[..., 3] * grey[window], cv2.COLOR_GRAY2RGB)
        return grey, window, cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB) - hidden

    def _albedos(self, drawn: Rendering, K: Array, T_camera_world: Array) -> Array:
        """The albedo at each pixel that shows a part, row by row. A texture varies it within a face."""
        shown, first = drawn.face >= 0, 0
        albedos = self._face_albedos.take(drawn.face[shown], axis=0)
        for part in self.parts:
            last = first + len(part.mesh.faces)
            if part.mesh.texture and (own := (drawn.face >= first) & (drawn.face < last)).any():
                points = surface_points(drawn, own, K, T_camera_world @ part.T_world_model)
                rgb = part.mesh.colours_at(drawn.face[own] - first, points, drawn.depth[own].mean() / K[0, 0])
                albedos[own[shown]] = (rgb / 255) ** _DISPLAY_GAMMA
            first = last
        return albedos

    def _parts_window(self, camera: CameraModel, T_camera_world: Array) -> Window:
        corners = apply(T_camera_world, self._box_corners)
        if (np.hypot(corners[:, 0], corners[:, 1]) >= corners[:, 2] * field_of_view(camera)).any():
            return np.s_[0 : camera.height, 0 : camera.width]
        pixels = camera.project(corners)
        margin = 8 + 0.03 * np.ptp(pixels, axis=0).max()  # room for blur, and for edges that the lens bends
        ends = np.clip([pixels.min(0) - margin, pixels.max(0) + margin], 0, camera.size).astype(int)
        (left, top), (right, bottom) = ends.tolist()
        return np.s_[top:bottom, left:right]


def turntable_world(
    parts: Sequence[Part] = (),
    table: TableShape | None = None,
    field: MarkerField | None = None,
    faults: FieldFaults | None = None,
) -> World:
    """`field` is the drawing, by default the one designed for the table; `World.field` is the truth."""
    table = table or TableShape()
    return World(marker_table(table, field or design_field(table), faults), tuple(parts))


def _places(rays: Array, K: Array) -> Array:
    return cv2.patchNaNs(cv2.transform(rays, K[:2]), -9)


@kernel
def _depth_along(rays: Array, K: Array, drawn: Array, faces: Array, normals: Array, R: Array) -> Array:
    """Follows the triangle's plane from the nearest pinhole pixel to the ray, so slopes stay exact."""
    depth = np.zeros(rays.shape[:2], np.float32)
    fx, fy, cx, cy = K[0, 0], K[1, 1], K[0, 2], K[1, 2]
    last, nx, ny, nz = -1, 0.0, 0.0, 0.0
    for row in range(rays.shape[0]):
        for column in range(rays.shape[1]):
            x, y = rays[row, column, 0], rays[row, column, 1]
            u, v = x * fx + cx, y * fy + cy
            if not (0 <= u < drawn.shape[1] - 1 and 0 <= v < drawn.shape[0] - 1):
                continue
            i, j = int(v + 0.5), int(u + 0.5)
            if faces[i, j] < 0:
                continue
            if faces[i, j] != last:
                last = faces[i, j]
                a, b, c = normals[last, 0], normals[last, 1], normals[last, 2]
                nx = R[0, 0] * a + R[0, 1] * b + R[0, 2] * c
                ny = R[1, 0] * a + R[1, 1] * b + R[1, 2] * c
                nz = R[2, 0] * a + R[2, 1] * b + R[2, 2] * c
            change = (nx * fy * (j - u) + ny * fx * (i - v)) / (nx * x + ny * y + nz) / (fx * fy)
            # A triangle seen edge-on ends long before its plane meets the ray.
            depth[row, column] = drawn[i, j] * (1 + change if abs(change) * fx < 6 else 1.0)
    return depth


@kernel
def _shade(faces: Array, samples: int, normals: Array, albedos: Array, lamp: Array) -> Array:
    """RGB and coverage, averaged over `samples` × `samples` of the rendered faces."""
    rgba = np.zeros((faces.shape[0] // samples, faces.shape[1] // samples, 4), np.float32)
    share, shown = 1 / samples**2, 0
    for row in range(faces.shape[0]):
        for column in range(faces.shape[1]):
            face = faces[row, column]
            if face >= 0:
                towards = normals[face, 0] * lamp[0] + normals[face, 1] * lamp[1] + normals[face, 2] * lamp[2]
                light = share * (AMBIENT + (1 - AMBIENT) * max(towards, 0.0))
                i, j = row // samples, column // samples
                for channel in range(3):
                    rgba[i, j, channel] += light * albedos[shown, channel]
                rgba[i, j, 3] += share
                shown += 1
    return rgba
