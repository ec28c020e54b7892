// The forms of the review page.

import { address, post } from "../api.js";
import {
  checkbox,
  counted,
  dialog,
  field,
  fixed,
  h,
  input,
  note,
  numberInput,
  select,
  suggesting,
  words,
} from "../dom.js";
import { memory } from "../widgets.js";

const UNITS = [
  ["", "Millimetres"],
  ["cm", "Centimetres"],
  ["m", "Metres"],
  ["in", "Inches"],
];

/** The folder of models and their unit, as they were last given. */
function modelFields(page, hint) {
  const [last, remember] = memory(page, "models"),
    { models, datasets } = page.lab;
  const own = models.filter((name) => !datasets.some((dataset) => name.startsWith(`${dataset}/`)));
  const likely = own.find((name) => name.endsWith("models")) ?? own[0] ?? models[0];
  const [folder, list] = suggesting("models", models, last.models ?? likely);
  const unit = select(UNITS, null, last.unit);
  const values = () => ({ models: folder.value, unit: unit.value });
  return {
    elements: [field("Folder of CAD models", folder, hint), list, field("Unit of the models", unit)],
    values,
    remember: () => remember(values()),
  };
}

export function findDialog(review) {
  const { kind, number } = review.recording;
  const listed = review.truth.instances.map((instance) => instance.obj_id).toSorted((a, b) => a - b);
  const models = modelFields(review.page, "Files named by object: obj_01.ply, obj_02.stl, obj_03.step");
  const objects = input(kind === "object" ? number : listed.join(", "), { placeholder: "1, 2, 2", autofocus: true });
  const poses = select([["", "None: search the scene"], ...review.page.lab.poses]);
  dialog(
    "Find objects",
    [
      field("Objects on the table", objects, "One number for each instance."),
      models.elements,
      field("Known poses", poses),
      h("p.quiet", null, "Instances that you have edited or accepted stay as they are."),
    ],
    {
      Find: async () => {
        await review.edits.ask("annotate", { ...models.values(), objects: words(objects.value), poses: poses.value });
        models.remember();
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
  const models = modelFields(review.page, "Only for an object that is new to this recording.");
  const loaded = async () => {
    if (!review.truth.models[object.valueAsNumber]) {
      await review.edits.ask("load", { object: object.valueAsNumber, ...models.values() });
      models.remember();
    }
    return object.valueAsNumber;
  };
  dialog("Add an instance", [field("Object", object), models.elements], {
    "Place by clicking": async () => review.startPlacing(await loaded()),
    "Search for it": async () =>
      review.select(await review.edits.ask("add", { obj_id: await loaded(), flipped: review.flipped })),
  });
}

export function undoDialog({ objects }, undo) {
  if (document.querySelector("dialog")) return;
  const what = objects.length ? ` It concerns object${objects.length > 1 ? "s" : ""} ${objects.join(", ")}.` : "";
  dialog(
    "Undo a change that was not made here?",
    h("p", null, `The last change was made in another tab, in a terminal, or before this page was loaded.${what}`),
    { "Undo it": undo },
  );
}

export function buildDialog(review) {
  const doubtful = review.truth.instances.filter((instance) => instance.doubtful).length;
  const [remembered, remember] = memory(review.page, "build");
  const last = { dataset: "dataset", ...remembered, ...review.built.copies?.[0] };
  const [out, list] = suggesting("datasets", review.page.lab.datasets, last.dataset);
  const format = select(
    [
      ["tless", "T-LESS"],
      ["bop", "BOP"],
    ],
    null,
    last.format,
  );
  const isScene = review.recording.kind === "scene";
  const split = select([["", "As before, or test"], "train", "val", "test"]);
  const [whole, replace] = [last.whole, false].map((checked) => input(null, { type: "checkbox", checked }));
  dialog(
    "Build dataset",
    [
      h(
        ".row.even",
        null,
        field("Dataset, new or to extend", out),
        field("Format", format),
        isScene && field("Split", split),
      ),
      list,
      checkbox(whole, "Whole images, in place of T-LESS's crop round the table's centre"),
      checkbox(replace, "Replace a sequence of this number that was made from other images"),
      doubtful > 0 && note("gap", `${counted(doubtful, "instance")} still in doubt.`),
      !review.truth.instances.length &&
        note("gap", "There are no instances yet, so the dataset gets images and camera poses only."),
    ],
    {
      Build: async () => {
        const chosen = { format: format.value, whole: whole.checked };
        await review.edits.inTurn(() => {});
        const built = await post("export/build", {
          path: review.path,
          out: out.value,
          split: split.value || null,
          replace: replace.checked,
          ...chosen,
        });
        remember({ dataset: built.dataset, ...chosen });
        if (!review.page.lab.datasets.includes(built.dataset)) review.page.lab.datasets.push(built.dataset);
        await review.readBuilt();
        showBuilt(built);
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
  ["P", "Place it afresh, by clicking"],
  ["V", "The views in which it fits worst"],
  ["Enter", "Accept, and go to the next instance"],
  ["Delete", "Remove"],
  ["Ctrl+Z", "Undo; with Shift, redo"],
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
