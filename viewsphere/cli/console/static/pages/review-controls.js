// The bars round the review page's panes.

import { button, counted, h, refill, segments } from "../dom.js";
import { layerButtons, layerLegend } from "../viewer/layers.js";
import { addDialog, buildDialog, findDialog, keysDialog } from "./review-dialogs.js";
import { instanceRows, tools } from "./review-panels.js";

export const LAYERS = ["colour", "depth", "difference"];

export function drawControls(review) {
  const { parts, truth, sensor, selectedId, framing } = review,
    layer = review.shownLayer;
  const open = review.listed
    .filter((instance) => instance.T && !instance.accepted && !instance.doubtful)
    .map((instance) => instance.id);
  const doubtful = review.listed.filter((instance) => instance.doubtful).length,
    isObject = review.recording.kind === "object";
  const reconstruct = () =>
    review.edit("reconstruct").then(() => review.select(review.selectedId ?? review.listed[0]?.id, true));
  refill(parts.bar, [truth.revision, review.pending > 0, review.flipped], () => [
    review.halves.length > 1 &&
      segments(
        "Half",
        [
          [false, "Upright"],
          [true, "Flipped"],
        ],
        review.flipped,
        (half) => {
          const own = review.listed.find((instance) => instance.flipped === half);
          return own ? review.select(own.id) : review.showHalf(half);
        },
      ),
    button("Find objects…", () => findDialog(review), { kind: review.listed.length ? "" : "primary" }),
    isObject &&
      button("Reconstruct", reconstruct, {
        title: "Fuses both halves into a model. Do it again after correcting the flip.",
      }),
    h(
      "span.quiet.spacer",
      { "aria-label": "Saving" },
      review.pending ? "Working…" : review.listed.length ? "All edits are saved" : "",
    ),
    button("Undo", () => review.edit("undo"), { disabled: !truth.can_undo, title: "Ctrl+Z" }),
    button("Keys", keysDialog, { title: "?" }),
    button("Build dataset…", () => buildDialog(review), { kind: review.listed.length ? "primary" : "" }),
  ]);
  refill(parts.count, [review.listed.length, doubtful], () => [
    h("h3", null, counted(review.listed.length, "instance")),
    doubtful > 0 && h("span.badge.gap", null, `${doubtful} in doubt`),
  ]);
  refill(parts.list, [truth.revision, selectedId], () =>
    review.listed.length
      ? instanceRows(review)
      : h("p.quiet", null, "“Find objects” places the CAD models in the scene."),
  );
  refill(parts.listTools, open, () => [
    button("Add…", () => addDialog(review)),
    button("Accept the rest", () => review.edit("accept", { instances: open }), {
      disabled: !open.length,
      title: "All that are not in doubt",
    }),
  ]);
  refill(parts.tools, [truth.revision, selectedId, review.dragMode, review.nudgeStep], () => tools(review));
  refill(parts.imageBar, [sensor.name, layer, framing], () => [
    segments(
      "Sensor",
      review.recording.sensors.map((each) => [each, each.name]),
      sensor,
      (each) => review.showSensor(each),
    ),
    layerButtons(LAYERS, layer, sensor.has_depth, (chosen) => review.showLayer(chosen)),
    segments(
      "Framing",
      [
        ["whole", "All", { title: "The whole image" }],
        ["scene", "Parts"],
        ["instance", "Selected", { title: "Z" }],
      ],
      framing,
      (chosen) => review.setFraming(chosen),
    ),
  ]);
  refill(parts.legend, [layer, review.placing?.hint], () => [
    review.placing && h(".legend.asking", null, `${review.placing.hint} Esc cancels.`),
    layerLegend(layer),
  ]);
  refill(parts.spaceBar, [review.shows, review.lone], () => [
    segments(
      "In 3D",
      [
        ["both", "Both"],
        ["scene", "Scene"],
        ["models", "Models"],
      ],
      review.shows,
      (shows) => review.set({ shows }),
    ),
    button("Selected only", () => review.set({ lone: !review.lone }), {
      "aria-pressed": String(review.lone),
      title: "Hides the other instances, here and in the image",
    }),
  ]);
  review.page.root.classList.toggle("placing", Boolean(review.placing));
}
