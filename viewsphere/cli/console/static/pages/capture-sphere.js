// The view sphere from above, one cell a view: a disc for each half, with the highest ring in the middle.

import { fill, h, svg } from "../dom.js";

const INNER = 22,
  OUTER = 96,
  GAP = 7; // the gap at the top, in degrees, holds the rings' labels
const SNAPSHOTS_PER_RING = 24;

function cell(inner, outer, from, to) {
  const at = (radius, degrees) =>
    [Math.sin, (a) => -Math.cos(a)].map((f) => (radius * f((degrees * Math.PI) / 180)).toFixed(2));
  const large = Number(to - from > 180);
  return `M${at(outer, from)}A${outer} ${outer} 0 ${large} 1 ${at(outer, to)}L${at(inner, to)}A${inner} ${inner} 0 ${large} 0 ${at(inner, from)}Z`;
}

function snapshotRings(count) {
  return Array.from({ length: Math.ceil(count / SNAPSHOTS_PER_RING) }, (_, index) => ({
    flipped: false,
    views: Math.min(SNAPSHOTS_PER_RING, count - index * SNAPSHOTS_PER_RING),
  }));
}

export class Sphere {
  element = h(".sphere");
  #cells = [];
  #shape = null;

  constructor({ onpoint, onchoose }) {
    const viewAt = (event) => this.#cells.indexOf(event.target);
    this.element.addEventListener("pointerover", (event) => onpoint(viewAt(event) < 0 ? null : viewAt(event)));
    this.element.addEventListener("pointerleave", () => onpoint(null));
    this.element.addEventListener("click", (event) => viewAt(event) >= 0 && onchoose(viewAt(event)));
  }

  /** `grades` has a character a view: 0 to 9, or a dot. */
  show({ rings, grades }, retakes, latest, canRetake) {
    const shape = JSON.stringify([rings, grades.length]);
    if (shape !== this.#shape) this.#lay(rings.length ? rings : snapshotRings(grades.length));
    this.#shape = shape;
    this.#cells.forEach((path, view) => {
      const grade = grades[view];
      const quality = grade === "." ? "missing" : grade < "5" ? "good" : grade < "8" ? "fair" : "poor";
      const marks = [
        retakes.includes(view) ? "again" : quality,
        view === latest && "latest",
        canRetake(view) && "open",
      ];
      const state = marks.filter(Boolean).join(" ");
      if (path.getAttribute("class") !== state) path.setAttribute("class", state);
    });
  }

  #lay(rings) {
    let count = 0;
    const numbered = rings.map((ring) => ({ ...ring, first: (count += ring.views) - ring.views }));
    const halves = [false, true]
      .map((flipped) => numbered.filter((ring) => ring.flipped === flipped))
      .filter((half) => half.length);
    this.#cells = [];
    fill(
      this.element,
      halves.map((half) => {
        const width = (OUTER - INNER) / half.length;
        const drawn = half
          .toSorted((a, b) => b.elevation - a.elevation)
          .map((ring, index) => {
            const inner = INNER + index * width,
              gap = ring.elevation ? (GAP * 57.3) / (inner + width / 2) : 0,
              span = (360 - 2 * gap) / ring.views;
            const cells = Array.from(
              { length: ring.views },
              (_, step) =>
                (this.#cells[ring.first + step] = svg("path", {
                  d: cell(inner, inner + width, gap + step * span, gap + (step + 0.999) * span),
                  "data-view": ring.first + step,
                })),
            );
            return [cells, ring.elevation && svg("text", { y: -inner - width / 2 }, `${ring.elevation}°`)];
          });
        const name = halves.length > 1 || half[0].flipped ? (half[0].flipped ? "flipped" : "upright") : "";
        return svg(
          "svg",
          { viewBox: "-100 -100 200 200", role: "img", "aria-label": `View sphere ${name}` },
          drawn,
          svg("text", { class: "half" }, name),
        );
      }),
    );
  }
}
