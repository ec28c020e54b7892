// Aiming the cameras, reading the elevation, turning the table, and the doctor's findings.

import { address, get, poll, post } from "../api.js";
import { button, counted, emptyState, field, fill, fixed, h, note, numberInput, refill } from "../dom.js";
import { liveImage, noRig, onKeys, rigChooser } from "../widgets.js";

/** [name, degrees] of each sensor that sees the field now. A still camera's picture may be old. */
export function elevations(sensors) {
  const posed = sensors.filter((sensor) => "elevation" in sensor.quality);
  const live = sensors.every((sensor) => sensor.still) ? posed : posed.filter((sensor) => !sensor.still);
  return live.map((sensor) => [sensor.name, sensor.quality.elevation]);
}

export const qualityLine = (quality) =>
  [
    "markers" in quality && counted(quality.markers, "marker"),
    "residual_px" in quality && `residual ${fixed(quality.residual_px, 2)} px`,
    "blur_px" in quality && `blur ${fixed(quality.blur_px, 1)} px`,
  ]
    .filter(Boolean)
    .join(" · ");

function cameraCard(name) {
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
        button("Take picture", () => post("rig/photograph"), { title: "A still camera fires only when asked" }),
    ]);
    const line = qualityLine(sensor.quality) || (sensor.problems.length ? "" : "Waiting for a picture…");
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

function tableControls(table, elevation) {
  if (!table) return h("p.quiet", null, "The table can be moved while the live view is on.");
  if (!table.motor) {
    return table.problem
      ? note("fault", table.problem)
      : h("p.quiet", null, table.model ? "It is turned by hand." : "No table is open.");
  }
  const jog = (degrees) =>
    button(`${degrees > 0 ? "+" : "−"}${Math.abs(degrees)}°`, () => post("rig/jog", { degrees }));
  return [
    table.problem && note("fault", table.problem),
    h(".segments.wide", { role: "group", "aria-label": "Jog" }, [-45, -5, -1, 1, 5, 45].map(jog)),
    h(
      ".row.even",
      null,
      table.can_spin && button("Spin", () => post("rig/spin")),
      button("Stop", () => post("rig/stop"), { kind: "danger", title: "Stop the table (Esc)" }),
    ),
    table.can_tilt &&
      h(
        ".row",
        null,
        field("Tilt the jig to, °", elevation),
        button("Tilt", () => post("rig/tilt", { elevation: elevation.valueAsNumber })),
      ),
  ];
}

function findingList(findings) {
  const faults = findings.filter((finding) => finding.state === "fault").length;
  const rank = (finding) => ["fault", "gap", "ok"].indexOf(finding.state);
  return [
    note(faults ? "fault" : "ok", faults ? `${counted(faults, "fault")} to put right.` : "The rig is ready."),
    h(
      "ul.findings",
      null,
      findings
        .toSorted((a, b) => rank(a) - rank(b))
        .map(({ state, subject, message }) =>
          h("li", null, h(`span.badge.${state}`, null, state), h("span", null, h("b", null, subject), " ", message)),
        ),
    ),
  ];
}

export function rig(page) {
  if (!page.lab.rigs.length) return fill(page.root, noRig(page));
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
  let wanted = true,
    refusal = null,
    fresh = true,
    previewing = false;
  const watch = async () => {
    [wanted, refusal] = [true, null];
    await post("rig/watch", { rig }).catch((error) => (refusal = error.message));
  };
  const release = () => {
    wanted = false;
    return post("rig/release");
  };
  const check = button("Check the rig", () => post("rig/doctor", { rig }), { kind: "primary" });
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
  onKeys(page.signal, { Escape: () => previewing && post("rig/stop") });

  poll(page.signal, 100, async () => {
    if (document.hidden) return 500;
    const live = await get("rig/live"),
      seen = elevations(live.sensors);
    previewing = live.previewing;
    const wrongRig = previewing && live.rig !== rig,
      idle = !live.activity && (fresh || !live.error);
    if (wanted && !refusal && !page.signal.aborted && (idle || (fresh && wrongRig))) await watch();
    fresh = false;
    const problem = refusal ?? live.error;
    refill(cameras, [live.sensors.map((sensor) => sensor.name), live.activity, problem, wanted], () => {
      cards.clear();
      for (const { name } of live.sensors) cards.set(name, cameraCard(name));
      if (cards.size) return [...cards.values()].map((card) => card.element);
      if (live.activity || (wanted && !problem)) return emptyState(`${live.activity ?? "Opening the cameras"}…`);
      return emptyState(
        "The live view is off",
        problem ? note("fault", problem) : h("p", null, "The rig is free for commands in a terminal."),
        button("Start the live view", watch, { kind: "primary" }),
      );
    });
    for (const sensor of live.sensors) cards.get(sensor.name).update(sensor, previewing);
    refill(jig, seen, () => [
      h(".big", { "aria-label": "Elevation" }, fixed(seen[0]?.[1], 1, "°")),
      h(
        "p.quiet",
        null,
        seen.map(([name, degrees]) => `${name} ${fixed(degrees, 1, "°")}`).join(" · ") ||
          "It shows once a camera sees the markers.",
      ),
    ]);
    fill(angle, live.table?.motor && fixed(live.table.angle, 1, "°"));
    refill(table, { ...live.table, angle: 0 }, () => tableControls(live.table, elevation));
    refill(findings, live.findings, () =>
      live.findings
        ? findingList(live.findings)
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
          button("Reconnect", watch, { title: "Reads rig.yaml and opens every device again" }),
          button("Release the rig", release, { title: "Closes the devices, for commands in a terminal" }),
        ],
    );
    check.disabled = Boolean(live.activity) && !previewing;
    return previewing ? 100 : 1000;
  });
}
