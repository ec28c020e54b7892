// Poses as 4×4 arrays of rows, named as in Python: T_camera_world, T_world_model.

export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const plus = (a, b, factor = 1) => a.map((value, i) => value + factor * b[i]);
export const origin = (T) => [T[0][3], T[1][3], T[2][3]];
export const rotate = (T, v) => [dot(T[0], v), dot(T[1], v), dot(T[2], v)];
export const apply = (T, point) => plus(rotate(T, point), origin(T));
export const times = (A, B) => A.map((row) => B[0].map((_, j) => row.reduce((sum, a, k) => sum + a * B[k][j], 0)));

const rigid = (R, t) => [...R.map((row, i) => [...row, t[i]]), [0, 0, 0, 1]];
export const shifted = (t) =>
  rigid(
    [
      [1, 0, 0],
      [0, 1, 0],
      [0, 0, 1],
    ],
    t,
  );
export const IDENTITY = shifted([0, 0, 0]);
const RADIANS = Math.PI / 180;

export function invert(T) {
  const R = [0, 1, 2].map((j) => [T[0][j], T[1][j], T[2][j]]);
  return rigid(
    R,
    rotate(R, origin(T)).map((value) => -value),
  );
}

/** About a unit axis through a point. */
export function turned([x, y, z], degrees, through) {
  const c = Math.cos(degrees * RADIANS),
    s = Math.sin(degrees * RADIANS),
    k = 1 - c;
  const R = [
    [c + x * x * k, x * y * k - z * s, x * z * k + y * s],
    [y * x * k + z * s, c + y * y * k, y * z * k - x * s],
    [z * x * k - y * s, z * y * k + x * s, c + z * z * k],
  ];
  return rigid(R, plus(through, rotate(R, through), -1));
}

/** T_camera_world of an upright camera that looks at `target`. */
export function orbit(elevation, azimuth, distance, target) {
  const [up, round] = [elevation * RADIANS, azimuth * RADIANS];
  const back = [Math.cos(up) * Math.cos(round), Math.cos(up) * Math.sin(round), Math.sin(up)];
  const down = [Math.sin(up) * Math.cos(round), Math.sin(up) * Math.sin(round), -Math.cos(up)];
  const R = [[-Math.sin(round), Math.cos(round), 0], down, back.map((value) => -value)];
  return rigid(
    R,
    rotate(R, plus(target, back, distance)).map((value) => -value),
  );
}

/** The camera's elevation and azimuth. */
export function viewAngles(T_camera_world) {
  const [x, y, z] = origin(invert(T_camera_world));
  return [Math.atan2(z, Math.hypot(x, y)) / RADIANS, (Math.atan2(y, x) / RADIANS + 360) % 360];
}

/** A camera is {K, T}. Gives the pixel, and the depth. */
export function project({ K, T }, point) {
  const [u, v, z] = rotate(K, apply(T, point));
  return [u / z, v / z, z];
}

export function unproject({ K, T }, [u, v], depth) {
  const y = (v - K[1][2]) / K[1][1];
  return apply(invert(T), [((u - K[0][2] - K[0][1] * y) / K[0][0]) * depth, y * depth, depth]);
}

/** Where a pixel's ray meets the level plane at `height`; null if that is behind the camera or far off. */
export function onLevel(camera, pixel, height) {
  const eye = unproject(camera, pixel, 0),
    ray = plus(unproject(camera, pixel, 1), eye, -1);
  const depth = (height - eye[2]) / ray[2];
  return depth > 0 && depth < 5 * Math.hypot(...eye) ? plus(eye, ray, depth) : null;
}

/** A sphere round items that have a mesh and a pose; null for none. */
export function enclosing(items) {
  if (!items.length) return null;
  const balls = items.map(({ mesh, T }) => [apply(T, mesh.centre), mesh.radius]);
  const centre = [0, 1, 2].map(
    (i) => (Math.min(...balls.map(([c, r]) => c[i] - r)) + Math.max(...balls.map(([c, r]) => c[i] + r))) / 2,
  );
  return { centre, radius: Math.max(...balls.map(([c, r]) => Math.hypot(...plus(c, centre, -1)) + r)) };
}
