// A pane that draws posed meshes through a camera, and turns the pointer into clicks, drags and zooms.

import { h, note } from "../dom.js";
import { project, rotate, unproject } from "./poses.js";
import { Renderer } from "./renderer.js";

const CLICK_PIXELS = 4;
const AXES = [
  ["x", "#f87171", [1, 0, 0]],
  ["y", "#4ade80", [0, 1, 0]],
  ["z", "#60a5fa", [0, 0, 1]],
];

/** Subclasses give `camera` ({K, T}, in CSS pixels, or null), `pan`, `zoom`, and may paint behind and above. */
export class Pane {
  items = [];
  scene = null;
  showsAxes = true;
  /** Each {points, label}, in the world: one point with its label, or a line through several. */
  #marks = [];
  /** Gets the click as {camera, pixel, item, point}. */
  onclick = () => {};
  /** Gets the press likewise, and may claim the drag by returning {move(pixel), end(), cancel()}. */
  ongrab = () => null;
  #frame = null;

  constructor(label, solid, signal) {
    [this.back, this.drawn, this.front] = [h("canvas"), h("canvas"), h("canvas")];
    this.element = h(
      ".pane",
      {
        role: "img",
        "aria-label": label,
        onpointerdown: (event) => this.#press(event),
        oncontextmenu: (event) => event.preventDefault(),
      },
      this.back,
      this.drawn,
      this.front,
    );
    this.element.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        this.zoom(
          Math.exp(-Math.max(-150, Math.min(event.deltaY * (event.deltaMode ? 30 : 1), 150)) / 400),
          this.#pixel(event),
        );
        this.redraw();
      },
      { passive: false },
    );
    try {
      this.renderer = new Renderer(this.drawn, solid, () => this.redraw());
    } catch (error) {
      this.element.append(h(".over", null, note("fault", error.message))); // pictures can still be looked at
    }
    const watcher = new ResizeObserver(() => this.redraw());
    watcher.observe(this.element);
    signal.addEventListener("abort", () => {
      watcher.disconnect();
      this.renderer?.close();
    });
  }

  get size() {
    return [this.element.clientWidth, this.element.clientHeight];
  }

  /** Redraws only for a change: without a graphics card, the fused scene takes a while. */
  show(items, scene = null) {
    const same = (item, i) => ["mesh", "T", "colour", "selected"].every((key) => item[key] === this.items[i][key]);
    if (scene === this.scene && items.length === this.items.length && items.every(same)) return;
    Object.assign(this, { items, scene });
    this.redraw();
  }

  mark(marks) {
    if (JSON.stringify(marks) === JSON.stringify(this.#marks)) return;
    this.#marks = marks;
    this.redraw();
  }

  /** Resolves once the pane is drawn. */
  redraw() {
    return (this.#frame ??= new Promise(requestAnimationFrame).then(() => {
      this.#frame = null;
      const camera = this.camera,
        [width, height] = this.size.map((side) => Math.round(side * devicePixelRatio));
      if (!width || !height) return;
      for (const canvas of [this.back, this.drawn, this.front]) {
        if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      }
      this.drawn.hidden = !camera;
      this.paintBack(this.#cleared(this.back));
      const front = this.#cleared(this.front);
      if (!camera) return;
      const K = camera.K.map((row, i) => row.map((value) => (i < 2 ? value * devicePixelRatio : value)));
      this.renderer?.draw({ K, T: camera.T }, this.items, this.scene);
      if (this.showsAxes) this.#paintAxes(front, camera);
      for (const mark of this.#marks) this.#paintMark(front, camera, mark);
    }));
  }

  paintBack() {}

  #cleared(canvas) {
    const context = canvas.getContext("2d");
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, ...this.size);
    return context;
  }

  /** The world's axes, along which instances are nudged. */
  #paintAxes(context, camera) {
    const [x, y] = [44, this.size[1] - 44];
    context.fillStyle = "#10141bcc";
    context.beginPath();
    context.arc(x, y, 38, 0, 7);
    context.fill();
    Object.assign(context, { lineWidth: 2, font: "600 12px system-ui", textAlign: "center", textBaseline: "middle" });
    for (const [name, colour, axis] of AXES) {
      const [dx, dy] = rotate(camera.T, axis);
      context.strokeStyle = context.fillStyle = colour;
      context.stroke(new Path2D(`M${x} ${y}l${22 * dx} ${22 * dy}`));
      context.fillText(name, x + 30 * dx, y + 30 * dy);
    }
  }

  #paintMark(context, camera, { points, label }) {
    const pixels = points.map((point) => project(camera, point)).filter(([, , depth]) => depth > 0);
    if (!pixels.length) return;
    const [[x, y]] = pixels;
    const path = new Path2D(
      label ? `M${x - 8} ${y}h16M${x} ${y - 8}v16` : `M${pixels.map(([u, v]) => `${u} ${v}`).join("L")}`,
    );
    Object.assign(context, { font: "600 14px system-ui", textAlign: "left", textBaseline: "bottom" });
    for (const [lineWidth, strokeStyle] of [
      [4, "#10141b"],
      [1.5, "#ff5cf0"],
    ]) {
      Object.assign(context, { lineWidth, strokeStyle });
      context.stroke(path);
      if (label) context.strokeText(label, x + 6, y - 4);
    }
  }

  #pixel(event) {
    const box = this.element.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  #press(down) {
    const camera = this.camera,
      pixel = this.#pixel(down),
      pressed = new AbortController();
    if (!camera) return;
    const found = this.renderer?.pick(...pixel.map((value) => Math.floor(value * devicePixelRatio)));
    const hit = { camera, pixel, item: found?.item, point: found && unproject(camera, pixel, found.depth) };
    const drag = down.button === 0 ? this.ongrab(hit) : null;
    let last = null;
    const on = (type, listener) => addEventListener(type, listener, { signal: pressed.signal });
    const cancel = () => {
      pressed.abort();
      if (last) drag?.cancel();
    };
    this.element.setPointerCapture(down.pointerId);
    on("pointermove", (event) => {
      const now = this.#pixel(event),
        before = last ?? pixel;
      if (!last && Math.hypot(now[0] - pixel[0], now[1] - pixel[1]) < CLICK_PIXELS) return;
      last = now;
      if (drag) return drag.move(now);
      this.pan([now[0] - before[0], now[1] - before[1]], down.button !== 0 || event.shiftKey);
      this.redraw();
    });
    on("pointerup", () => {
      pressed.abort();
      if (last) drag?.end();
      else if (down.button === 0) this.onclick(hit);
    });
    on("pointercancel", cancel);
    on("keydown", (event) => event.key === "Escape" && cancel());
  }
}
