// The forms of the review page.

import { address, post } from "../api.js";
import { counted, dialog, field, fixed, h, input, note, numberInput, numbers, select } from "../dom.js";

const suggesting = (id, values, value) => [
  input(value ?? "", { list: id }),
  h(
    "datalist",
    { id },
    values.map((value) => h("option", { value })),
  ),
];
const modelsField = (lab, hint) => {
  const [control, list] = suggesting(
    "models",
    lab.models,
    lab.models.find((name) => name.endsWith("models")) ?? lab.models[0],
  );
  return [control, [field("Folder of CAD models", control, hint), list]];
};

export function findDialog(review) {
  const { lab } = review.page,
    { kind, number } = review.recording;
  const listed = review.truth.instances.map((instance) => instance.obj_id).toSorted((a, b) => a - b);
  const [models, modelsRow] = modelsField(lab, "Files named by object: obj_01.ply, obj_02.stl, obj_03.step");
  const objects = input(kind === "object" ? number : listed.join(", "), { placeholder: "1, 2, 2", autofocus: true });
  const poses = select([["", "None: search the scene"], ...lab.poses]);
  const unit = select([
    ["", "Millimetres"],
    ["cm", "Centimetres"],
    ["m", "Metres"],
    ["in", "Inches"],
  ]);
  dialog(
    "Find objects",
    [
      field("Objects on the table", objects, "One number for each instance."),
      modelsRow,
      h(".row.even", null, field("Unit of the models", unit), field("Known poses", poses)),
      h("p.quiet", null, "Instances that you have edited or accepted stay as they are."),
    ],
    {
      Find: async () => {
        const values = {
          models: models.value,
          objects: numbers(objects.value, "Objects"),
          poses: poses.value,
          unit: unit.value,
        };
        await review.edit("annotate", values);
        review.select(review.listed[0]?.id, true);
      },
    },
  );
}

export function addDialog(review) {
  const object = numberInput(review.selected?.obj_id ?? Object.keys(review.truth.models)[0] ?? 1, {
    min: 0,
    step: 1,
    required: true,
  });
  const [models, modelsRow] = modelsField(review.page.lab, "Only for an object that is new to this recording.");
  const add = (at) =>
    review.edit("add", { obj_id: object.valueAsNumber, models: models.value || null, flipped: review.flipped, at });
  dialog("Add an instance", [field("Object", object), modelsRow], {
    "Place by clicking": () => review.place(`Click where object ${object.value} lies.`, add),
    "Search for it": () => add(null),
  });
}

export function buildDialog(review) {
  const { lab } = review.page,
    doubtful = review.truth.instances.filter((instance) => instance.doubtful).length;
  const [out, list] = suggesting("datasets", lab.datasets, "dataset");
  const format = select([
      ["tless", "T-LESS"],
      ["bop", "BOP"],
    ]),
    replace = input(null, { type: "checkbox" });
  dialog(
    "Build dataset",
    [
      h(".row.even", null, field("Dataset, new or to extend", out), field("Format", format)),
      list,
      h("label.check", null, replace, "Replace a sequence of this number that was made from other images"),
      doubtful > 0 && note("gap", `${counted(doubtful, "instance")} still in doubt.`),
      !review.truth.instances.length &&
        note("gap", "There are no instances yet, so the dataset gets images and camera poses only."),
    ],
    {
      Build: async () => {
        await review.settled;
        showBuilt(
          await post("review/build", {
            path: review.path,
            out: out.value,
            format: format.value,
            replace: replace.checked,
          }),
        );
      },
    },
  );
}

function showBuilt({ dataset, sequences, notices }) {
  dialog(
    "The dataset is built",
    [
      sequences.map((row) =>
        h(
          "p",
          null,
          h("b", null, row.folder),
          `: ${counted(row.views, "view")}${row.gaps ? `, ${row.gaps} left out` : ""}; camera poses within ${fixed(row.worst_error_mm, 2)} mm.`,
        ),
      ),
      notices.slice(0, 5).map((notice) => note("gap", notice)),
      h(
        "a",
        { href: address("lab/report", { path: `${dataset}/report.html` }), target: "_blank" },
        notices.length > 5 ? `Open the report, with all ${notices.length} notices` : "Open the report",
      ),
    ],
    { "Browse it": () => (location.hash = `browse?${new URLSearchParams({ path: dataset })}`) },
  );
}

const KEYS = [
  ["← →", "Previous and next image; ten with Shift"],
  ["Page Up, Page Down", "A ring higher or lower"],
  ["↑ ↓", "Previous and next instance"],
  ["Space, held", "Hide the outlines"],
  ["Z", "Close in on the instance, or back out"],
  ["A D, S W, Q E", "Nudge along x, y, z; with Shift, turn about them"],
  ["1 2 3 4", "What dragging does"],
  ["F", "Snap to the depth and the contours"],
  ["N", "Next look-alike pose; with Shift, the one before"],
  ["Enter", "Accept, and go to the next instance"],
  ["Delete", "Remove"],
  ["Ctrl+Z", "Undo"],
  ["Drag", "The selected instance moves; anywhere else, the view does"],
  ["Wheel", "Zoom"],
];

export const keysDialog = () =>
  dialog(
    "Keys and mouse",
    h(
      "dl.facts",
      null,
      KEYS.map(([key, text]) => [h("dt", null, h("kbd", null, key)), h("dd", null, text)]),
    ),
  );
