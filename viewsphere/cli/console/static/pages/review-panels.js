// The review page's list of instances, and the tools for the selected one.

import { button, fixed, h, note, rgb, segments } from "../dom.js";
import { DRAG_MODES } from "../viewer/dragging.js";
import { origin } from "../viewer/poses.js";
import { accept, acceptSelected, editSelected, nudge } from "./review-actions.js";

const WORST_VIEWS = 6;
const STEPS = [0.1, 1, 10, 90];
const NUDGE_KEYS = [
  ["A", "D"],
  ["S", "W"],
  ["Q", "E"],
];

function badge(instance) {
  if (!instance.T) return ["fault", "missing"];
  if (instance.accepted) return ["ok", "accepted"];
  if (!instance.counts) return ["fault", "left out"];
  return instance.doubtful ? ["gap", "in doubt"] : ["plain", instance.source];
}

export function instanceRows(review) {
  return review.listed.map((instance) => {
    const [kind, text] = badge(instance);
    const half = review.halves.length > 1 ? (instance.flipped ? "flipped" : "upright") : `#${instance.id}`;
    return h(
      "li",
      {
        role: "option",
        "aria-selected": String(instance === review.selected),
        "data-instance": instance.id,
        onclick: () => review.select(instance.id),
        ondblclick: () => review.setFraming("instance"),
      },
      h("i.swatch", { style: { background: rgb(review.colour(instance)) } }),
      h("span.name", null, `Object ${instance.obj_id} `, h("span.quiet", null, half)),
      h(`span.badge.${kind}`, null, text),
    );
  });
}

function evidence(instance) {
  const parts = [
    instance.error_mm != null && `± ${fixed(instance.error_mm, 2)} mm`,
    instance.depth_residual_mm != null && `depth ${fixed(instance.depth_residual_mm, 2)} mm`,
    instance.contour_residual_px != null && `contours ${fixed(instance.contour_residual_px, 2)} px`,
    instance.seen_fraction != null && `${fixed(100 * instance.seen_fraction, 0)}% seen`,
  ];
  return parts.filter(Boolean).join(" · ") || "Not fitted. Snap fits it to the depth and the contours.";
}

function nudgeRow(review, turning) {
  return h(
    ".nudges",
    null,
    h("span.quiet", null, turning ? "Turn" : "Move"),
    [..."xyz"].map((name, axis) =>
      h(
        ".segments",
        null,
        [-1, 1].map((way, side) =>
          button(`${way < 0 ? "−" : "+"}${name}`, () => nudge(review, axis, way, turning), {
            "aria-label": `${turning ? "Turn" : "Move"} ${way < 0 ? "minus" : "plus"} ${name}`,
            class: name,
            title: `${turning ? "Shift+" : ""}${NUDGE_KEYS[axis][side]}`,
          }),
        ),
      ),
    ),
  );
}

function worstViews({ worst, selected, sensor, stepper }) {
  if (worst?.revision !== selected.revision || worst.sensor !== sensor.name) return null;
  if (!worst.views.length) return note("gap", `No view of ${sensor.name} shows enough of it.`);
  const line = ({ view, off_mm }) =>
    button(`${view}: ${off_mm === null ? "not seen" : fixed(off_mm, 2, " mm")}`, () => stepper.goToNumber(view), {
      title: `How far off view ${view} alone shows it`,
    });
  return h(".worst", { role: "group", "aria-label": "Worst views" }, worst.views.slice(0, WORST_VIEWS).map(line));
}

export function tools(review) {
  const instance = review.selected;
  if (!instance)
    return h(
      "p.quiet",
      null,
      review.listed.length ? "Click an instance, in the list or in a picture." : "There are no instances yet.",
    );
  const act = (name, more) => () => editSelected(review, name, more);
  const heading = h(
    ".heading",
    null,
    h("h3", null, `Object ${instance.obj_id}`),
    instance.T &&
      h(
        "span.quiet",
        { "aria-label": "Position", title: "x, y, z in millimetres" },
        `${origin(instance.T)
          .map((value) => fixed(value, 1))
          .join(", ")} mm`,
      ),
  );
  const remove = button("Remove", act("remove"), { title: "Delete" });
  const flags =
    instance.doubtful && instance.flags.map((flag) => note("gap", `${flag[0].toUpperCase()}${flag.slice(1)}.`));
  const place = (kind) =>
    button(instance.T ? "Place again" : "Place by clicking", () => review.startPlacing(instance.obj_id, instance), {
      kind,
      title: "In two views, or by pairs of points (P)",
    });
  if (!instance.T) return [heading, flags, h(".row.even", null, remove, place("primary"))];
  return [
    heading,
    h("p.quiet", null, evidence(instance)),
    flags,
    !instance.counts && note("fault", "It stays out of the dataset until you move or accept it."),
    instance.displacements.map(({ first, last, T }) =>
      note("gap", `In views ${first} to ${last} it ${T ? "stands elsewhere" : "is left out"}.`),
    ),
    instance.flipped && h("p.quiet", null, "Correcting this pose corrects the flip."),
    h(
      ".nudges",
      null,
      h("span.quiet", null, "Drag"),
      segments("Dragging", DRAG_MODES, review.dragMode, (dragMode) => review.set({ dragMode })),
    ),
    nudgeRow(review, false),
    nudgeRow(review, true),
    h(
      ".nudges",
      null,
      h("span.quiet", { title: "Millimetres or degrees" }, "Step"),
      segments(
        "Step",
        STEPS.map((step) => [step, String(step), { title: `${step} mm or ${step}°` }]),
        review.nudgeStep,
        (nudgeStep) => review.set({ nudgeStep }),
      ),
    ),
    h(
      ".row.even",
      null,
      button("Snap", act("snap"), { title: "Fit to the depth and the contours (F)" }),
      button("Look-alike", act("step", { way: 1 }), { title: "The next pose in which it looks much the same (N)" }),
      remove,
      instance.accepted
        ? button("Release", () => accept(review, [instance], false), {
            title: "Hands it back to the search",
          })
        : button("Accept", () => acceptSelected(review), {
            kind: "primary",
            title: "Accept, and go to the next (Enter)",
          }),
    ),
    h(
      ".row.even",
      null,
      place(""),
      button("Worst views", () => review.findWorstViews(), { title: "Where it fits worst (V)", once: true }),
    ),
    worstViews(review),
  ];
}

export function editKeys(review) {
  const keys = {
    ArrowUp: () => review.selectNext(-1),
    ArrowDown: () => review.selectNext(1),
    f: () => editSelected(review, "snap"),
    n: () => editSelected(review, "step", { way: 1 }),
    "Shift+n": () => editSelected(review, "step", { way: -1 }),
    Enter: () => (review.placing ? review.placing.finish() : acceptSelected(review)),
    Delete: () => editSelected(review, "remove"),
    "Ctrl+z": () => (review.placing ? review.placing.takeBack() : review.edits.retrace("undo")),
    "Ctrl+Shift+z": () => review.edits.retrace("redo"),
    "Ctrl+y": () => review.edits.retrace("redo"),
    p: () => review.selected && review.startPlacing(review.selected.obj_id, review.selected),
    v: () => review.findWorstViews(),
    z: () => review.setFraming(review.framing === "instance" ? "scene" : "instance"),
    Escape: () => review.stopPlacing(),
  };
  NUDGE_KEYS.forEach((pair, axis) =>
    pair.forEach((key, side) => {
      keys[key.toLowerCase()] = (event) => nudge(review, axis, 2 * side - 1, false, event.repeat);
      keys[`Shift+${key.toLowerCase()}`] = (event) => nudge(review, axis, 2 * side - 1, true, event.repeat);
    }),
  );
  DRAG_MODES.forEach(([dragMode], index) => (keys[index + 1] = () => review.set({ dragMode })));
  return keys;
}
