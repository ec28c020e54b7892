// The bars round the review page's panes.

import { button, counted, fill, h, refill, segments } from "../dom.js";
import { layerButtons, layerLegend } from "../viewer/layers.js";
import { accept } from "./review-actions.js";
import { addDialog, buildDialog, findDialog, keysDialog } from "./review-dialogs.js";
import { tally, unsavedText } from "./review-edits.js";
import { instanceRows, tools } from "./review-panels.js";

export const LAYERS = ["colour", "depth", "difference"];

/** Whether the dataset that the recording was last built into has the edits. Nothing, while that is unknown. */
function builtBadge({ built: { copies, revision }, truth }) {
  if (!copies) return null;
  if (!copies.length) return h("span.badge", null, "Not built yet");
  const { dataset, is_current } = copies[0];
  if (!is_current) return h("span.badge.gap", { title: "Build it again" }, `Edits not in ${dataset} yet`);
  return revision === truth.revision && h("span.badge.ok", null, `Built into ${dataset}`);
}

export function drawControls(review) {
  const { parts, truth, sensor, selectedId, framing, placing } = review,
    layer = review.shownLayer;
  const open = review.listed.filter((instance) => instance.T && !instance.accepted && !instance.doubtful);
  const doubtful = review.listed.filter((instance) => instance.doubtful).length,
    isObject = review.recording.kind === "object";
  const reconstruct = () =>
    review.edits.ask("reconstruct").then(() => review.select(review.selectedId ?? review.listed[0]?.id, true));
  refill(parts.bar, [truth.revision, review.flipped], () => [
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
        once: true,
      }),
    h(".spacer", null, parts.saving, parts.built),
    button("Undo", () => review.edits.retrace("undo"), { disabled: !truth.undo, title: "Ctrl+Z" }),
    button("Redo", () => review.edits.retrace("redo"), { disabled: !truth.redo, title: "Ctrl+Shift+Z" }),
    button("Keys", keysDialog, { title: "?" }),
    button("Build dataset…", () => buildDialog(review), { kind: review.listed.length ? "primary" : "" }),
  ]);
  parts.saving.className = tally.lost && !tally.pending ? "badge fault" : "quiet";
  fill(
    parts.saving,
    tally.pending
      ? "Working…"
      : tally.lost
        ? unsavedText()
        : truth.undo || review.listed.length
          ? "All edits are saved"
          : "",
  );
  refill(parts.built, [review.built.copies, review.built.revision === truth.revision], () => builtBadge(review));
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
    button("Accept the rest", () => accept(review, open), {
      disabled: !open.length,
      title: "All that are not in doubt",
    }),
  ]);
  if (placing)
    refill(parts.tools, [placing.method, placing.hint, placing.clicks.length, placing.problem], () => placing.panel());
  else
    refill(
      parts.tools,
      [truth.revision, selectedId, review.dragMode, review.nudgeStep, review.worst, sensor.name],
      () => tools(review),
    );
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
  refill(parts.legend, [layer, placing?.hint], () => [
    placing && h(".legend.asking", null, placing.hint),
    layerLegend(layer),
  ]);
  review.page.root.classList.toggle("placing", Boolean(placing));
  review.page.root.classList.toggle("pairing", Boolean(placing?.solo));
}
