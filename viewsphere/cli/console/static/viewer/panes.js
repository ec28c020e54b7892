// The two kinds of pane: outlines over a picture, and the scene in 3D. A focus is a sphere {centre, radius}.

import { Pane } from "./pane.js";
import { orbit, plus, project } from "./poses.js";

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

export class ImagePane extends Pane {
  /** {K, T, size, picture} */
  view = null;
  #focus = null;
  #zoom = 1;
  #offset = [0, 0];

  constructor(signal) {
    super("Image with outlines", false, signal);
  }

  /** Keeps the focus in the middle from view to view; without one, the whole image. */
  frame(focus) {
    [this.#focus, this.#zoom, this.#offset] = [focus, 1, [0, 0]];
    this.redraw();
  }

  /** `name` tells which view it is. Null, so that the last picture does not pass for one that failed to load. */
  async showView(view, name) {
    this.view = view;
    await this.redraw();
    if (view) this.element.dataset.shown = name;
    else delete this.element.dataset.shown;
  }

  /** Holding the space bar shows the bare image. */
  peekKeys(signal) {
    const restore = () => (this.drawn.style.opacity = 1);
    addEventListener("keyup", (event) => event.key === " " && restore(), { signal });
    addEventListener("blur", restore, { signal });
    return { " ": () => (this.drawn.style.opacity = 0) };
  }

  /** The image's scale, and where its top left corner lies. */
  get #placing() {
    const { K, size } = this.view,
      pane = this.size,
      whole = Math.min(pane[0] / size[0], pane[1] / size[1]);
    const [u, v, depth] = this.#focus ? project(this.view, this.#focus.centre) : [];
    const close = depth > 0 && (Math.min(...pane) * depth) / (2.1 * this.#focus.radius * K[0][0]);
    const middle = close > whole ? [u, v] : size.map((side) => side / 2);
    const scale = Math.max(close, whole) * this.#zoom;
    return [scale, ...middle.map((value, i) => pane[i] / 2 + this.#offset[i] - scale * value)];
  }

  get camera() {
    if (!this.view) return null;
    const [scale, left, top] = this.#placing,
      [[fx, skew, cx], [, fy, cy]] = this.view.K;
    // An image's pixel centres lie at integers, a canvas's at halves.
    const K = [
      [scale * fx, scale * skew, left + scale * (cx + 0.5)],
      [0, scale * fy, top + scale * (cy + 0.5)],
      [0, 0, 1],
    ];
    return { K, T: this.view.T };
  }

  paintBack(context) {
    if (!this.view) return;
    const [scale, left, top] = this.#placing;
    Object.assign(context, { imageSmoothingEnabled: scale < 8, imageSmoothingQuality: scale < 0.5 ? "medium" : "low" });
    context.drawImage(this.view.picture, left, top, ...this.view.size.map((side) => side * scale));
  }

  pan(by) {
    this.#offset = plus(this.#offset, by);
  }

  zoom(factor, pixel) {
    const gain = clamp(this.#zoom * factor, 0.2, 60) / this.#zoom,
      from = plus(pixel, this.size, -0.5);
    this.#zoom *= gain;
    this.#offset = plus(from, plus(this.#offset, from, -1), gain);
  }
}

const FOCAL = 2.2; // in the pane's shorter side

export class ScenePane extends Pane {
  #target = [0, 0, 0];
  #distance = 900;
  #angles = [40, 270];

  constructor(signal) {
    super("Scene in 3D", true, signal);
  }

  frame(focus, angles = this.#angles) {
    [this.#target, this.#angles] = [focus?.centre ?? [0, 0, 0], angles];
    this.#distance = 2.1 * FOCAL * (focus?.radius ?? 200);
    this.redraw();
  }

  get camera() {
    const [width, height] = this.size,
      focal = FOCAL * Math.min(width, height);
    const K = [
      [focal, 0, width / 2],
      [0, focal, height / 2],
      [0, 0, 1],
    ];
    return { K, T: orbit(...this.#angles, this.#distance, this.#target) };
  }

  pan([dx, dy], sideways) {
    const { K, T } = this.camera,
      millimetres = -this.#distance / K[0][0];
    if (sideways) this.#target = plus(plus(this.#target, T[0], dx * millimetres), T[1], dy * millimetres);
    else this.#angles = [clamp(this.#angles[0] + 0.4 * dy, -89, 89), this.#angles[1] - 0.4 * dx];
  }

  zoom(factor) {
    this.#distance = clamp(this.#distance / factor, 40, 20000);
  }
}
