// Making a recording of pictures, a video or a bag that lies in the console's folder.

import { post } from "../api.js";
import { button, checkbox, counted, emptyState, field, fill, h, input, note, numberInput, select } from "../dom.js";
import { lasting } from "../messages.js";
import { memory } from "../widgets.js";

const FILES = ["camera", "field", "trajectory"];
const AS_FOUND = ["", "As the file has it"];

const introduction = () =>
  emptyState(
    "Import pictures that were taken without the rig",
    h("p", null, "The source is a folder of pictures, a video or a ROS bag, anywhere in the console's folder."),
    h(
      "p.quiet",
      null,
      "Markers in the pictures give the camera's poses and its lens. Without markers, give a trajectory.",
    ),
    h("p.quiet", null, "Importing into the same recording again adds a sensor, or the object's other side."),
  );

const outcome = ({ out, views, notices }) =>
  emptyState(
    `${out} has ${counted(views, "view")} from this source`,
    notices.map((notice) => note("gap", notice)),
    button("Review", () => (location.hash = `review?${new URLSearchParams({ path: out })}`), { kind: "primary" }),
  );

function makeControls() {
  const optional = (list, placeholder) => input("", { list, placeholder });
  return {
    source: input("", { list: "sources" }),
    kind: select([
      ["scene", "Scene"],
      ["object", "Object"],
    ]),
    number: numberInput(1, { min: 0, step: 1 }),
    out: input("", { list: "recordings" }),
    flipped: input(null, { type: "checkbox" }),
    camera: optional("files", "From the source or the markers"),
    field: optional("files", "None: the markers are surveyed"),
    marker_size: numberInput("", { min: 1 }),
    views: numberInput("", { min: 1, step: 1, placeholder: "All, or 100" }),
    trajectory: optional("files", "None: the markers give the poses"),
    trajectory_direction: select([AS_FOUND, "camera-to-world", "world-to-camera"]),
    trajectory_axes: select([AS_FOUND, ["opencv", "OpenCV"], ["opengl", "OpenGL"], ["ros", "ROS"]]),
    trajectory_unit: select([AS_FOUND, "m", "cm", "mm", "in", "unknown"]),
    sensor: optional(null, "camera"),
    family: optional(null, "The one seen"),
    depth_scale: numberInput("", { placeholder: "The camera file's, or 1" }),
    camera_name: optional(),
    rgb_topic: optional(),
    depth_topic: optional(),
    info_topic: optional(),
  };
}

function layOut(controls) {
  const row = (...fields) => h(".row.even", null, fields);
  const more = (title, ...fields) => h("details", null, h("summary", null, title), h(".stack", null, fields));
  return h(
    "fieldset.stack",
    null,
    field("Source", controls.source),
    row(field("It shows", controls.kind), field("Number", controls.number)),
    checkbox(controls.flipped, "Turned over"),
    field("Recording", controls.out),
    field("Camera file", controls.camera),
    field("Field file", controls.field),
    row(field("Marker size, mm", controls.marker_size), field("Views, at most", controls.views)),
    field("Trajectory", controls.trajectory),
    more(
      "How the trajectory is written",
      field("Direction of the poses", controls.trajectory_direction),
      row(field("Camera axes", controls.trajectory_axes), field("Trajectory unit", controls.trajectory_unit)),
    ),
    more(
      "Sensor, markers and topics",
      row(field("Sensor", controls.sensor), field("Marker family", controls.family)),
      row(field("Depth unit, mm", controls.depth_scale), field("Camera in that file", controls.camera_name)),
      field("Colour topic", controls.rgb_topic),
      field("Depth topic", controls.depth_topic),
      field("Camera info topic", controls.info_topic),
    ),
  );
}

export function importing(page) {
  const { lab } = page,
    [typed, remember] = memory(page, "import"),
    controls = makeControls();
  const [form, stage, lists] = [layOut(controls), h(".card.stage", null, introduction()), h()];
  const property = (control) => (control.type === "checkbox" ? "checked" : "value");
  const read = () => Object.fromEntries(Object.entries(controls).map(([name, each]) => [name, each[property(each)]]));
  const suggestedName = () => `${controls.kind.value}-${controls.number.value}`;
  const follow = () => {
    controls.out.placeholder = suggestedName();
    controls.flipped.parentElement.hidden = controls.kind.value !== "object";
  };
  const offer = () => {
    const list = (id) =>
      h(
        "datalist",
        { id },
        lab[id].map((value) => h("option", { value })),
      );
    fill(lists, ["sources", "recordings", "files"].map(list));
    controls.source.value ||= lab.sources[0] ?? "";
  };
  const start = async () => {
    const given = Object.entries(read()).filter(([, value]) => value !== "");
    const {
      source = "",
      out = suggestedName(),
      ...settings
    } = Object.fromEntries(given.filter(([name]) => !FILES.includes(name)));
    const files = Object.fromEntries(given.filter(([name]) => FILES.includes(name)));
    settings.flipped &&= settings.kind === "object";
    form.disabled = true;
    fill(stage, emptyState(`Importing ${source}…`));
    try {
      fill(stage, outcome(await post("import/start", { source, out, settings, files })));
    } catch (error) {
      if (page.signal.aborted) lasting(start, `Importing ${source} has failed. ${error.message}`);
      fill(stage, emptyState("The import has failed", note("fault", error.message)));
    } finally {
      form.disabled = false;
      stage.scrollIntoView({ block: "nearest" });
    }
  };

  while (lab.recordings.includes(suggestedName())) controls.number.stepUp();
  for (const [name, each] of Object.entries(controls)) each[property(each)] = typed[name] ?? each[property(each)];
  form.addEventListener("input", () => {
    remember(read());
    follow();
  });
  page.onlab.push(offer);
  offer();
  follow();
  fill(
    page.root,
    h("aside", null, h(".card.stack", null, form, lists, button("Import", start, { kind: "primary", once: true }))),
    stage,
  );
}
