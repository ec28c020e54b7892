// What dragging an instance does to its pose.

import { onLevel, origin, plus, project, shifted, times, turned } from "./poses.js";

const DEGREES_PER_PIXEL = 0.5;

export const DRAG_MODES = [
  ["slide", "Slide", { title: "Parallel to the table (1)" }],
  ["lift", "Lift", { title: "Up and down (2)" }],
  ["turn", "Turn", { title: "About the vertical (3)" }],
  ["tumble", "Tumble", { title: "Like a trackball (4)" }],
];

/** The new T_world_model, after a drag from the press `hit` to `pixel`; null where the pointer has no meaning. */
export function dragged(mode, T, { camera, pixel: start, point }, pixel) {
  const [dx, dy] = plus(pixel, start, -1),
    [right, down] = camera.T,
    centre = origin(T);
  if (mode === "turn") return times(turned([0, 0, 1], dx * DEGREES_PER_PIXEL, centre), T);
  if (mode === "tumble") {
    return times(
      turned(right, dy * DEGREES_PER_PIXEL, centre),
      times(turned(down, -dx * DEGREES_PER_PIXEL, centre), T),
    );
  }
  if (mode === "lift") {
    const millimetres = project(camera, point)[2] / camera.K[1][1] / Math.max(Math.abs(down[2]), 0.5);
    return times(shifted([0, 0, -dy * millimetres]), T);
  }
  const reached = onLevel(camera, pixel, point[2]);
  return reached && times(shifted(plus(reached, point, -1)), T);
}
