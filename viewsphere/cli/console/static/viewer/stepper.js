// Moving through a sequence's views: buttons, a slider, a number, keys, and a map of the cameras.

import { button, fill, h, input, numberInput } from "../dom.js";

const MAP = 150,
  RIM = 68,
  RADIANS = Math.PI / 180;

/** From above: the zenith in the middle, the horizon on the rim. Views from below lie in a map of their own. */
function spot([elevation, azimuth]) {
  const reach = (RIM * (90 - Math.abs(elevation))) / 90;
  return [MAP / 2 + reach * Math.cos(azimuth * RADIANS), MAP / 2 - reach * Math.sin(azimuth * RADIANS)];
}

const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

export class Stepper {
  /** Each {number, angles}; `angles` is [elevation, azimuth] or null. */
  views = [];
  index = 0;
  #direction = 1;

  constructor(onchange) {
    this.onchange = onchange;
    this.slider = input(0, { type: "range", "aria-label": "Image", oninput: () => this.go(Number(this.slider.value)) });
    this.number = numberInput(0, {
      "aria-label": "Image number",
      onchange: () => {
        this.goToNumber(Number(this.number.value));
        this.number.blur();
      },
    });
    this.total = h("span.quiet");
    this.element = h(
      ".stepper",
      { inert: true },
      button("‹", () => this.step(-1), { "aria-label": "Previous image", title: "Previous image (←)" }),
      this.slider,
      button("›", () => this.step(1), { "aria-label": "Next image", title: "Next image (→)" }),
      this.number,
      this.total,
    );
    const point = (event) => event.buttons === 1 && this.#goNearest(this.#onMap, [event.offsetX, event.offsetY]);
    this.map = h("canvas.map", {
      onpointerdown: point,
      onpointermove: point,
      title: "The cameras from above. Click one to see its image.",
    });
    this.keys = {
      ArrowLeft: () => this.step(-1),
      ArrowRight: () => this.step(1),
      "Shift+ArrowLeft": () => this.step(-10),
      "Shift+ArrowRight": () => this.step(10),
      PageUp: () => this.#climb(1),
      PageDown: () => this.#climb(-1),
    };
  }

  get view() {
    return this.views[this.index];
  }

  /** The views likely to be asked for next. */
  get neighbours() {
    return [1, 2, -1]
      .map((by) => this.views.at((this.index + by * this.#direction) % this.views.length))
      .filter(Boolean);
  }

  setViews(views, number) {
    this.views = views;
    this.element.inert = !views.length;
    this.slider.max = views.length - 1;
    fill(this.total, `${views.length} in all`);
    return this.goToNumber(number);
  }

  goToNumber(number) {
    const gaps = this.views.map((view) => Math.abs(view.number - (number || 0)));
    return this.go(Math.max(gaps.indexOf(gaps.reduce((a, b) => Math.min(a, b), Infinity)), 0));
  }

  step(by) {
    this.#direction = Math.sign(by);
    const count = this.views.length;
    return count && this.go((((this.index + by) % count) + count) % count);
  }

  go(index) {
    this.slider.value = this.index = index;
    this.number.value = this.view?.number ?? "";
    this.#paintMap();
    return this.onchange();
  }

  get #onMap() {
    const below = this.view?.angles?.[0] < 0;
    return this.views.filter((view) => view.angles && view.angles[0] < 0 === below);
  }

  #goNearest(views, to) {
    const gap = (view) => apart(spot(view.angles), to);
    if (views.length) this.go(this.views.indexOf(views.reduce((a, b) => (gap(b) < gap(a) ? b : a))));
  }

  /** To the next ring up or down. */
  #climb(way) {
    const angles = this.view?.angles;
    if (angles)
      this.#goNearest(
        this.views.filter((view) => way * (view.angles?.[0] - angles[0]) > 3),
        spot(angles),
      );
  }

  #paintMap() {
    this.map.hidden = !this.view?.angles || this.views.length < 2;
    if (this.map.hidden) return;
    this.map.width = this.map.height = MAP * devicePixelRatio;
    const context = this.map.getContext("2d"),
      views = this.#onMap;
    const disc = (centres, radius, colour) => {
      context.fillStyle = colour;
      context.beginPath();
      for (const [x, y] of centres) context.roundRect(x - radius, y - radius, 2 * radius, 2 * radius, radius);
      context.fill();
    };
    context.scale(devicePixelRatio, devicePixelRatio);
    disc([[MAP / 2, MAP / 2]], RIM + 4, "#eef1f5");
    disc(
      views.map((view) => spot(view.angles)),
      views.length > 100 ? 1.1 : 2.5,
      "#8793a5",
    );
    disc([spot(this.view.angles)], 4.5, "#2f6fed");
  }
}
