// Placing an instance by pointing: at the part in two views, at pairs of points, or at the spot where it lies.

import { button, counted, h, note, segments } from "../dom.js";
import { SELECTED } from "../viewer/layers.js";
import { IDENTITY, enclosing, invert, onLevel, origin, project, unproject } from "../viewer/poses.js";

const METHODS = [
  ["views", "Two views", { title: "Click the part in two views, and it is searched for there" }],
  ["pairs", "Pairs", { title: "Click the same points on the model and in the images" }],
  ["spot", "By hand", { title: "Put it where you click, and drag it into place yourself" }],
];
const LEAST_PAIRS = 4;
/** Wide enough for a sure crossing, and narrow enough to know the part again. */
const SECOND_VIEW_DEGREES = 60;
const RAY_POINTS = 40;

const eye = (view) => origin(invert(view.T));
const degreesBetween = (a, b) =>
  (Math.acos(
    Math.min(
      a.T[2].slice(0, 3).reduce((sum, value, i) => sum + value * b.T[2][i], 0),
      1,
    ),
  ) *
    180) /
  Math.PI;

export class Placing {
  method = "views";
  /** Each {view, pixel}, with the pixel in the image. In pairs, the nth shows the nth of `points`. */
  clicks = [];
  points = [];
  problem = null;
  busy = false;

  /** `instance` is the one that gets the pose. Without it, one is added. */
  constructor(review, obj_id, mesh, instance) {
    Object.assign(this, { review, obj_id, instance, seen: review.edits.seeing(...(instance ? [instance] : [])) });
    this.model = { mesh, T: IDENTITY, colour: SELECTED, showsOwnColours: true };
  }

  get hint() {
    const { method, clicks, points, obj_id } = this;
    if (this.busy) return `Placing object ${obj_id}…`;
    if (method === "spot") return `Click where object ${obj_id} lies.`;
    if (method === "views")
      return clicks.length ? "Now click it in another view, on the line." : `Click the middle of object ${obj_id}.`;
    if (points.length > clicks.length) return `Click point ${points.length} in the image.`;
    return clicks.length > points.length
      ? `Click point ${clicks.length} on the model.`
      : "Click a corner of the model.";
  }

  /** What the 3D pane shows in place of the scene, if anything. */
  get solo() {
    return this.method === "pairs" ? this.model : null;
  }

  get modelMarks() {
    return this.points.map((point, index) => ({ points: [point], label: index + 1 }));
  }

  /** The clicks in this view, and the ray of the first of two views. */
  marksIn(view) {
    return this.clicks.flatMap((click, index) => {
      const at = (depth) => unproject(click.view, click.pixel, depth),
        reach = Math.hypot(...eye(click.view));
      if (click.view.sensor === view.sensor && click.view.number === view.number)
        return { points: [at(reach)], label: index + 1 };
      const ray = Array.from({ length: RAY_POINTS }, (_, step) => at((3 * reach * (step + 1)) / RAY_POINTS));
      return this.method === "views" ? { points: ray } : [];
    });
  }

  /** A click in the 3D pane. */
  clickInSpace(hit) {
    if (this.method === "spot") return this.#putDown(hit);
    if (this.method !== "pairs" || !hit.point || this.busy) return;
    this.#change({ points: [...this.points.slice(0, this.clicks.length), hit.point] });
  }

  clickInImage(hit, view) {
    if (this.method === "spot") return this.#putDown(hit);
    const click = { view, pixel: project(view, unproject(hit.camera, hit.pixel, 1000)).slice(0, 2) };
    if (this.busy || click.pixel.some((value, i) => value < -0.5 || value > view.size[i] - 0.5)) return;
    if (this.method === "pairs") return this.#change({ clicks: [...this.clicks.slice(0, this.points.length), click] });
    const [first] = this.clicks;
    if (first && degreesBetween(first.view, view) > 1) {
      this.#change({ clicks: [first, click] });
      return this.finish();
    }
    this.#change({ clicks: [click] });
    const { stepper } = this.review,
      misfit = (other) => Math.abs(degreesBetween(view, other) - SECOND_VIEW_DEGREES);
    return stepper.go(stepper.views.indexOf(stepper.views.reduce((a, b) => (misfit(b) < misfit(a) ? b : a))));
  }

  get #pairCount() {
    return Math.min(this.points.length, this.clicks.length);
  }

  finish() {
    const pairs = this.method === "pairs";
    if (this.busy || (pairs ? this.#pairCount < LEAST_PAIRS : this.clicks.length < 2)) return;
    const clicks = this.clicks
      .slice(0, pairs ? this.#pairCount : 2)
      .map(({ view, pixel }) => [view.number, ...pixel, view.sensor]);
    return this.#store("place", {
      clicks,
      points: pairs ? this.points.slice(0, clicks.length) : null,
      instance: this.instance?.id,
    });
  }

  takeBack() {
    const count = Math.max(this.points.length, this.clicks.length, 1) - 1;
    this.#change({ points: this.points.slice(0, count), clicks: this.clicks.slice(0, count) });
  }

  panel() {
    const pairs = this.method === "pairs";
    const methods = METHODS.filter(([method]) => method !== "spot" || !this.instance?.T);
    const choice = segments("How to place it", methods, this.method, (method) => this.#choose(method));
    choice.classList.add("wide");
    return [
      h(".heading", null, h("h3", null, `Place object ${this.obj_id}`), pairs && counted(this.#pairCount, "pair")),
      choice,
      pairs &&
        h("p.quiet", null, `${LEAST_PAIRS} pairs or more, far apart. Taking some from a second view makes it surer.`),
      this.problem && note("fault", this.problem),
      h(
        ".row.even",
        null,
        button("Cancel", () => this.review.stopPlacing()),
        pairs && button("Take back", () => this.takeBack(), { title: "The last pair (Ctrl+Z)" }),
        pairs &&
          button("Place", () => this.finish(), {
            kind: "primary",
            disabled: this.busy || this.#pairCount < LEAST_PAIRS,
          }),
      ),
    ];
  }

  #choose(method) {
    this.#change({ method, clicks: [], points: [] });
    if (this.solo) this.review.space.frame(enclosing([this.solo]));
    else this.review.frameSpace();
  }

  #change(changes) {
    Object.assign(this, { problem: null }, changes);
    this.review.set({});
  }

  #putDown({ point, camera, pixel }) {
    const at = point ?? onLevel(camera, pixel, 0);
    return at && !this.busy && this.#store("add", { at, flipped: this.review.flipped });
  }

  async #store(name, values) {
    const { review } = this;
    this.#change({ busy: true });
    try {
      const placed = await review.edits.ask(name, { obj_id: this.obj_id, ...values }, this.seen);
      if (review.placing === this) review.stopPlacing();
      await review.select(placed);
    } catch (error) {
      if (review.placing !== this) throw error;
      // The page now shows the instance as it is, so a further try is decided on that.
      this.seen = review.edits.seeing(...review.listed.filter(({ id }) => id === this.instance?.id));
      this.#change({ busy: false, problem: error.message });
    }
  }
}
