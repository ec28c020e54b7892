// Aiming the cameras, reading the elevation, turning the table, and the doctor's findings.

import { address, get, poll, post } from "../api.js";
import { button, counted, emptyState, field, fill, fixed, h, note, numberInput, refill } from "../dom.js";
import { confirmStep } from "../status.js";
import { lacks, liveImage, noRig, onKeys, rigChooser } from "../widgets.js";
import { reworded } from "../wording.js";

/** The sensors that see the field, the streaming ones first. */
const posed = (sensors) =>
  sensors.filter((sensor) => "elevation" in sensor.quality).toSorted((a, b) => a.still - b.still);

const ago = (seconds) => (seconds < 90 ? `${seconds} s ago` : `${Math.round(seconds / 60)} min ago`);

function elevationLines(sensors) {
  const [first] = sensors,
    each = ({ name, quality }) => `${name}\u00a0${fixed(quality.elevation, 1, "°")}`;
  return [
    h(".big", { "aria-label": "Elevation" }, fixed(first?.quality.elevation, 1, "°")),
    h("p.quiet", null, sensors.map(each).join(" · ") || "It shows once a camera sees the markers."),
    first?.age != null && note("gap", `As it was ${ago(first.age)}. Take a picture after tilting the jig.`),
  ];
}

export const qualityLine = (quality) =>
  [
    "markers" in quality && counted(quality.markers, "marker"),
    "residual_px" in quality && `residual ${fixed(quality.residual_px, 2)} px`,
    "blur_px" in quality && `blur ${fixed(quality.blur_px, 1)} px`,
  ]
    .filter(Boolean)
    .join(" · ");

function cameraCard(rig, name) {
  const [heading, status] = [h(".heading"), h(".status")];
  const layers = Object.fromEntries(["colour", "depth"].map((layer) => [layer, liveImage(`${name} ${layer}`)]));
  const onclick = () => element.classList.toggle("enlarged");
  const frames = Object.values(layers).map((image) =>
    h(".frame", { onclick, title: "Click to enlarge" }, image.element),
  );
  const element = h("article.card.camera", { "aria-label": name }, heading, h(".frames", null, frames), status);
  const update = (sensor, previewing) => {
    refill(heading, [sensor.model, sensor.still, previewing], () => [
      h("h3", null, name),
      h("span.quiet", null, sensor.model),
      sensor.still &&
        previewing &&
        button("Take picture", () => post("rig/photograph", { rig }), {
          title: "A still camera fires only when asked",
        }),
    ]);
    const waiting = sensor.stale ? "This picture is out of date." : "Waiting for a picture…";
    const line = qualityLine(sensor.quality) || (sensor.problems.length && sensor.time === null ? "" : waiting);
    element.classList.toggle("stale", sensor.stale);
    refill(status, [line, sensor.problems], () => [
      h("p", null, line),
      sensor.problems.map((problem) => note("fault", problem)),
    ]);
    frames[1].hidden = !sensor.has_depth;
    if (sensor.time === null) return;
    for (const layer of sensor.has_depth ? ["colour", "depth"] : ["colour"]) {
      layers[layer].show(
        address("rig/picture", { sensor: name, layer, at: `${performance.timeOrigin}-${sensor.time}` }),
      );
    }
  };
  return { element, update };
}

function tableControls(rig, table, elevation) {
  if (!table) return h("p.quiet", null, "The table can be moved while the live view is on.");
  if (!table.motor) {
    return table.problem
      ? note("fault", table.problem)
      : h("p.quiet", null, table.model ? "It is turned by hand." : "No table is open.");
  }
  const jog = (degrees) =>
    button(`${degrees > 0 ? "+" : "−"}${Math.abs(degrees)}°`, () => post("rig/jog", { rig, degrees }));
  return [
    table.problem && note("fault", table.problem),
    h(".segments.wide", { role: "group", "aria-label": "Jog" }, [-45, -5, -1, 1, 5, 45].map(jog)),
    h(
      ".row.even",
      null,
      table.can_spin && button("Spin", () => post("rig/spin", { rig })),
      button("Stop", () => post("rig/halt"), { kind: "danger", title: "Stop the table (Esc)" }),
    ),
    table.can_tilt &&
      h(
        ".row",
        null,
        field("Tilt the jig to, °", elevation),
        button("Tilt", () => post("rig/tilt", { rig, elevation: elevation.valueAsNumber })),
      ),
  ];
}

function findingList(findings, previewing) {
  const faults = findings.filter((finding) => finding.state === "fault").length;
  const rank = (finding) => ["fault", "gap", "ok"].indexOf(finding.state);
  return [
    note(
      faults ? "fault" : "ok",
      faults ? `${counted(faults, "fault")} to put right.` : `The rig ${previewing ? "is" : "was"} ready.`,
    ),
    h(
      "ul.findings",
      null,
      findings
        .toSorted((a, b) => rank(a) - rank(b))
        .map(({ state, subject, message }) =>
          h(
            "li",
            null,
            h(`span.badge.${state}`, null, state),
            h("span", null, h("b", null, subject), " ", reworded(message)),
          ),
        ),
    ),
  ];
}

/** What stands in for the cameras while this rig's are not open. */
function withoutCameras(rig, { activity, other_rig, released, fault, error }, watch) {
  if (fault) return emptyState(`${rig} cannot be used`, note("fault", fault), h("p", null, "Mend it, and it opens."));
  if (other_rig ? activity !== "Live view" : activity)
    return emptyState(`${activity}…`, other_rig && `With ${other_rig}`);
  if (!other_rig && !released && !error) return emptyState("Opening the cameras…");
  const why = other_rig ? `Another page has ${other_rig} open.` : "The rig is free for commands in a terminal.";
  return emptyState(
    "The live view is off",
    error ? note("fault", `The last try failed. ${error}`) : h("p", null, why),
    button("Start the live view", watch, { kind: "primary", once: true }),
  );
}

export function rig(page) {
  if (lacks(page, "rigs")) return fill(page.root, noRig(page));
  const [rig, rigList] = rigChooser(page),
    cards = new Map();
  const [cameras, jig, angle, table, switches, findings] = [
    h(".cameras"),
    h(),
    h("span.value"),
    h(".stack"),
    h(".row.even"),
    h(),
  ];
  const elevation = numberInput(45, { min: 1, max: 90 });
  const watch = () => post("rig/watch", { rig });
  const check = button("Check the rig", () => post("rig/doctor", { rig }), { kind: "primary", once: true });
  fill(
    page.root,
    cameras,
    h(
      "aside",
      null,
      rigList,
      h(".card", null, h("h3", null, "Elevation"), jig),
      h(".card", null, h(".heading", null, h("h3", null, "Table"), angle), table),
      h(".card.grows", null, h(".heading", null, h("h3", null, "Doctor"), check), findings),
      switches,
    ),
  );
  onKeys(page.signal, { Enter: confirmStep });
  const halt = () => post("rig/halt");
  page.signal.addEventListener("abort", halt);
  addEventListener("pagehide", halt, { signal: page.signal });

  let isNew = true;
  poll(page.signal, 100, async () => {
    if (document.hidden) return 500;
    const live = await get("rig/live", { rig }),
      { previewing, sensors } = live;
    // A page that has just been opened takes over from another rig, and tries again after a failure.
    const opens = !previewing && !live.fault && !live.released && (isNew || !(live.activity || live.error));
    if (opens && !page.signal.aborted) await post("rig/watch", { rig, unasked: true });
    isNew = false;
    const { activity, other_rig, released, fault, error } = live;
    refill(
      cameras,
      sensors.length ? sensors.map(({ name }) => name) : [[activity, other_rig, released, fault, error]],
      () => {
        cards.clear();
        for (const { name } of sensors) cards.set(name, cameraCard(rig, name));
        return cards.size ? [...cards.values()].map((card) => card.element) : withoutCameras(rig, live, watch);
      },
    );
    for (const sensor of sensors) cards.get(sensor.name).update(sensor, previewing);
    fill(jig, elevationLines(posed(sensors)));
    fill(angle, live.table?.motor && fixed(live.table.angle, 1, "°"));
    refill(table, { ...live.table, angle: 0, moving: false }, () => tableControls(rig, live.table, elevation));
    refill(findings, [live.findings, previewing], () =>
      live.findings
        ? findingList(live.findings, previewing)
        : h(
            "p.quiet",
            null,
            "Tries every device, the view of the field and the disk. The table turns by 10° and back.",
          ),
    );
    refill(
      switches,
      previewing,
      () =>
        previewing && [
          button("Reconnect", watch, { title: "Opens every device again", once: true }),
          button("Release the rig", () => post("rig/release"), {
            title: "Closes the devices, for commands in a terminal",
          }),
        ],
    );
    check.disabled = Boolean(fault || (activity && activity !== "Live view"));
    return previewing || opens ? 100 : 1000;
  });
}
