// A lens from live views of a board; the field and the depth from a recording.

import { Offline, address, get, poll, post } from "../api.js";
import {
  button,
  counted,
  emptyState,
  field,
  fill,
  h,
  input,
  note,
  numberInput,
  refill,
  segments,
  select,
  setChoices,
} from "../dom.js";
import { chooser, lacks, liveImage, noRig, reportFrame, rigChooser } from "../widgets.js";

const VERDICTS = {
  "no board": ["gap", "No board in view"],
  moving: ["gap", "Hold it still"],
  "seen before": ["gap", "Move or tilt it further"],
  kept: ["ok", "Kept. Now another place"],
};
const DICTIONARIES = ["DICT_4X4_1000", "DICT_5X5_1000", "DICT_6X6_1000", "DICT_7X7_1000", "DICT_APRILTAG_36H11"];

const STORED =
  "These figures are of a stored calibration, which fits this recording. They were measured when it was made, perhaps on another recording.";
const GROWING_MILLISECONDS = 60000;

const missingNote = ([sensor, views]) =>
  note(
    "fault",
    `${sensor}: the images of ${counted(views.length, "view")} are missing from the disk (${views.slice(0, 8).join(", ")}${views.length > 8 ? ", …" : ""}). Put them back, or capture them again.`,
  );

function lensForm(rig, onsensor) {
  const controls = {
    sensor: select([], { onchange: onsensor }),
    kind: select([["", "Checkerboard"], ...DICTIONARIES.map((name) => [name, `ChArUco, ${name}`])], {
      onchange: () => (markerField.hidden = !controls.kind.value),
    }),
    board: input("9x6"),
    square: numberInput(25),
    marker: numberInput("", { placeholder: "0.7 squares" }),
    views: numberInput(20, { min: 4, step: 1 }),
    out: input(""),
  };
  const markerField = field("Marker, mm", controls.marker);
  markerField.hidden = true;
  const element = h(
    "fieldset.stack",
    { disabled: true }, // until the server has named the cameras and their files
    field("Camera", controls.sensor),
    field("Board", controls.kind),
    h(".row.even", null, field("Inner corners", controls.board), field("Square, mm", controls.square)),
    markerField,
    field("Views, at least", controls.views),
    field("Camera file to write", controls.out),
  );
  const values = () => ({
    rig,
    sensor: controls.sensor.value,
    board: controls.board.value,
    square: controls.square.valueAsNumber,
    charuco: controls.kind.value,
    marker: controls.kind.value ? controls.marker.valueAsNumber : null,
    views: controls.views.valueAsNumber,
    out: controls.out.value,
  });
  return { element, controls, values };
}

function outcome(rig, run) {
  if (run?.error) return note("fault", run.error);
  if (!run?.report) return null;
  const use = () => post("calibration/use", { rig, sensor: run.sensor, file: run.out });
  return [
    note("ok", `Wrote ${run.out}. `, run.in_use ? "The rig uses it." : "The rig does not use it yet."),
    !run.in_use && button("Use it in the rig", use, { kind: "primary", title: `Names it in ${rig}`, once: true }),
  ];
}

async function lens(page, side, stage) {
  if (lacks(page, "rigs")) return fill(stage, noRig(page));
  const [rig, rigList] = rigChooser(page),
    [actions, advice, coverage, verdict] = [h(".stack"), h(".stack"), h(".coverage"), h(".verdict")];
  let sensors = [],
    seen;
  const chosen = () => sensors.find((sensor) => sensor.name === form.controls.sensor.value);
  const form = lensForm(rig, () => (form.controls.out.value = chosen().out));
  const image = liveImage("The board as the camera sees it");
  const watching = h(".watching", null, h(".fitted", null, image.element, coverage), verdict);
  image.element.addEventListener("load", ({ target }) =>
    target.parentElement.style.setProperty("--aspect", target.naturalWidth / target.naturalHeight),
  );
  side.append(h(".card.stack", null, rigList, form.element, actions), advice);

  poll(page.signal, 150, async () => {
    const run = await get("calibration/state", { rig }),
      running = Boolean(run?.running);
    if (!running || !sensors.length) sensors = await get("calibration/sensors", { rig });
    const state = JSON.stringify([run?.id, running, sensors.map(({ name, out }) => [name, out])]);
    if (seen !== state) {
      setChoices(
        form.controls.sensor,
        sensors.map((sensor) => sensor.name),
        run?.sensor,
      );
      form.controls.out.value = running ? run.out : chosen().out;
      seen = state;
    }
    form.element.disabled = running;
    const own = run?.sensor === chosen().name ? run : null,
      report = own?.report ?? chosen().report;
    refill(actions, [running, run?.fitting, run?.kept >= 4], () =>
      running
        ? h(
            ".row.even",
            null,
            button("Cancel", () => post("calibration/cancel"), { disabled: run.fitting, once: true }),
            button("Finish now", () => post("calibration/finish"), {
              kind: "primary",
              disabled: run.fitting || run.kept < 4,
            }),
          )
        : button("Start", () => post("calibration/start", form.values()), { kind: "primary", once: true }),
    );
    refill(advice, [running, own?.kept, own?.error, own?.report, own?.in_use], () =>
      running
        ? [
            h(
              ".card.stack",
              null,
              h(
                "h3",
                null,
                run.kept < run.wanted ? `${run.kept} of ${run.wanted} views` : `${run.kept} views; more would help`,
              ),
              h("progress", { value: run.kept, max: run.wanted }),
              run.advice.map((line) => h("p", null, line)),
            ),
          ]
        : outcome(rig, own),
    );
    refill(stage, [running, run?.fitting, report, chosen()], () => {
      if (running) return run.fitting ? emptyState("Fitting the lens…") : watching;
      return report
        ? reportFrame(report, "Lens report")
        : emptyState(
            `Calibrate the lens of ${chosen().name}`,
            h(
              "p",
              null,
              "Press Start, then hold the board still before the camera in one place after another. A view is kept whenever the board is still and adds something new.",
            ),
            h(
              "p.quiet",
              null,
              chosen().camera ? `It now uses ${chosen().camera}, which is kept.` : "It has no camera file yet.",
              " ",
              h("code", null, "viewsphere field"),
              " makes a board to print.",
            ),
          );
    });
    if (!running) return 400;
    if (run.frames) image.show(address("calibration/picture", { at: `${run.id}-${run.frames}` }));
    refill(coverage, run.coverage, () => run.coverage.flat().map((corners) => h(corners ? "i" : "i.wanted")));
    const [kind, text] = VERDICTS[run.verdict] ?? ["gap", "Opening the camera…"];
    refill(verdict, text, () => [
      h(`span.badge.${kind}`, null, text),
      h("span", null, "Red parts of the image have seen no corner yet."),
    ]);
  });
}

async function survey(page, side, stage) {
  if (lacks(page, "recordings")) {
    return fill(
      stage,
      emptyState(
        "There is no recording yet",
        h("p", null, "The field and the depth are calibrated from any ordinary capture."),
        h("a", { href: "#capture" }, "Go to Capture"),
      ),
    );
  }
  const [path, list] = chooser(page, "path", "Recording", "recordings");
  side.append(
    h(
      ".card.stack",
      null,
      list,
      h(
        "p.quiet",
        null,
        "The markers as surveyed against the drawing, and each sensor's depth against the markers. This is the calibration that the recording is built with.",
      ),
    ),
  );
  const notes = side.appendChild(h(".stack"));
  let known = null;
  poll(page.signal, 2000, async () => {
    const stamp = await get("calibration/stamp", { path });
    if (stamp === known) return;
    fill(notes);
    fill(stage, emptyState("Calibrating…"));
    try {
      const { report, is_stored, missing } = await post("calibration/survey", { path });
      fill(stage, reportFrame(report, "Rig report"));
      fill(notes, is_stored && note("gap", STORED), Object.entries(missing).map(missingNote));
    } catch (error) {
      if (error instanceof Offline) throw error;
      fill(stage, emptyState("This recording gives no calibration", note("fault", error.message)));
    }
    known = stamp;
    // A recording that is still growing is not calibrated again at every view.
    if (stamp !== (await get("calibration/stamp", { path }))) return GROWING_MILLISECONDS;
  });
}

export function calibration(page) {
  const part = page.place.part ?? (page.lab.rigs.length ? "lens" : "survey");
  const choice = segments(
    "What to calibrate",
    [
      ["lens", "Lens"],
      ["survey", "Field and depth"],
    ],
    part,
    (part) => page.reopen({ part }),
  );
  choice.classList.add("wide");
  const [side, stage] = [h("aside", null, choice), h(".card.stage")];
  fill(page.root, side, stage);
  return (part === "lens" ? lens : survey)(page, side, stage);
}
