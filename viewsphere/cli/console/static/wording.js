// The library's messages name commands, options and whole paths. Here they name the page's controls instead.

const COMMANDS = [
  [/Look at it in `viewsphere ui`/g, "Look at it"],
  [/ See `viewsphere edit list`[.;]/g, ""],
  [/: `viewsphere edit accept [^`]*--release`/g, " with “Release”"],
  [/Add --refine to fit it/g, "Snap it"],
  [/`(viewsphere )?edit step`/g, "“Look-alike”"],
  [/`(viewsphere )?annotate( --poses)?`/g, "“Find objects”"],
  [/`viewsphere reconstruct`/g, "“Reconstruct”"],
  [/`viewsphere calibrate intrinsics[^`]*`/g, "the Calibration page"],
  [/`viewsphere capture` or `import`/g, "the Capture or the Import page"],
  [/(with|in) `viewsphere (ui|edit)`/g, "on the Review page"],
  [/`(viewsphere )?doctor`/g, "“Check the rig”"],
  [/`(viewsphere )?convert --format bop`/g, "An export as BOP"],
  [/The same command (then )?resumes( it)?\./g, "It can be resumed."],
  [/--objects 1,2,2 or --poses FILE/g, "list the objects, or choose known poses"],
  [/with `--keep ([\d,]+)`/g, "with a click on view $1, and try again"],
  [/pass --replace/g, "tick “Replace”"],
  [/Try a larger --crop/g, "Tick “Whole images”"],
  [/--format (\w+)/g, "the format $1"],
  [/--unit (\w+) makes/g, "the unit $1 makes"],
];

/** The label of the field that stands for each option. */
const FIELDS = {
  board: "Inner corners",
  camera: "Camera file",
  "camera-name": "Camera in that file",
  charuco: "Board",
  "depth-scale": "Depth unit",
  "depth-topic": "Depth topic",
  family: "Marker family",
  field: "Field file",
  flipped: "Turned over",
  "info-topic": "Camera info topic",
  "marker-size": "Marker size",
  models: "Folder of CAD models",
  object: "Object",
  objects: "Objects on the table",
  poses: "Known poses",
  "rgb-topic": "Colour topic",
  sensor: "Sensor",
  split: "Split",
  trajectory: "Trajectory",
  "trajectory-axes": "Camera axes",
  "trajectory-direction": "Direction of the poses",
  "trajectory-unit": "Trajectory unit",
  unit: "Unit of the models",
  views: "Views",
};

let root = null;

export const setRoot = (path) => (root = path);

/** A command in backticks that no control stands for is left whole, to be typed in a terminal. */
export function reworded(message) {
  const text = COMMANDS.reduce((text, [old, words]) => text.replace(old, words), message).replace(
    /`[^`]*`|(?<=^|[ (])--([a-z-]+)/g,
    (whole, option) => {
      if (Object.hasOwn(FIELDS, option)) return `“${FIELDS[option]}”`;
      return option ? `${whole} (in a terminal)` : whole;
    },
  );
  return root?.length > 1 ? text.replaceAll(`${root}/`, "") : text;
}
