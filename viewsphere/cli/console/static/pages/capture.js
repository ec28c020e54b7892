// Planning a capture, and watching and steering it. The capture itself runs in the server.

import { Offline, awaited, folded, get, poll, post } from "../api.js";
import { button, counted, facts, fill, h, note, refill } from "../dom.js";
import { confirmStep, showStatus } from "../status.js";
import { lacks, noRig, onKeys, rigChooser } from "../widgets.js";
import { reworded } from "../wording.js";
import { PlanForm } from "./capture-form.js";
import { Pictures } from "./capture-pictures.js";
import { Sphere } from "./capture-sphere.js";

const KEY = [
  ["good", "good"],
  ["fair", "fair"],
  ["poor", "near the limit"],
  ["again", "to retake"],
  ["missing", "to take"],
];
const BADGES = { Complete: "ok", Capturing: "busy", "Not begun": "plain" };

function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  return seconds <= 90
    ? `${Math.round(seconds)} s`
    : minutes < 90
      ? `${minutes} min`
      : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

class CapturePage {
  /** The server's latest capture. */
  run = null;
  /** What is on disk under the form's name, with its own plan or else the form's; or the `problem` with that. */
  outlook = null;
  problem = null;
  /** The views whose retake was asked for, or withdrawn, since the capture last ran. */
  toggled = new Set();
  pointed = null;

  constructor(page) {
    this.page = page;
    const [rig, rigList] = rigChooser(page);
    this.rig = rig;
    this.form = new PlanForm(page, () => this.look(true));
    this.pictures = new Pictures(this);
    this.sphere = new Sphere({
      onpoint: (view) => {
        this.pointed = view;
        this.pictures.update();
      },
      onchoose: (view) => this.toggleRetake(view),
    });
    [this.cost, this.actions, this.others] = [h(".stack"), h(".stack"), h(".stack")];
    [this.headline, this.log] = [h(".heading"), h(".log")];
    const key = KEY.map(([kind, text]) => h("span", null, h(`i.${kind}`), text));
    fill(
      page.root,
      h(
        "aside",
        null,
        this.others,
        h(".card.stack.plan", null, rigList, this.form.element),
        h(".card.stack", null, this.cost, this.actions),
      ),
      h(".card.stage", null, this.headline, this.sphere.element, h(".key", null, key), this.log),
      this.pictures.element,
    );
    onKeys(page.signal, { Enter: confirmStep });
  }

  get running() {
    return Boolean(this.run?.running);
  }

  get shown() {
    return this.running ? this.run : this.outlook;
  }

  get retakes() {
    const stored = this.shown?.retakes ?? [];
    return [...stored, ...this.toggled].filter((view) => stored.includes(view) !== this.toggled.has(view));
  }

  async open() {
    const { signal, lab } = this.page;
    signal.addEventListener("abort", () => awaited.delete(this.run?.id));
    await this.form.restore();
    poll(signal, 1000, () => this.look());
    poll(signal, 3000, async () => {
      this.unfinished = await post("capture/unfinished", { recordings: lab.recordings });
      this.draw();
    });
  }

  look(atAnotherRecording = false) {
    if (atAnotherRecording) this.toggled.clear();
    return this.#look();
  }

  /** All that the page shows comes from here. */
  #look = folded(async () => {
    const run = await get("capture/state");
    await this.form.loaded;
    if (run?.running) {
      if (!this.page.signal.aborted) awaited.add(run.id); // so that a failure shows here, and not in the banner too
      this.form.name(run.out);
      this.form.showRecorded(run.plan);
    } else {
      try {
        [this.outlook, this.problem] = [await post("capture/outlook", { rig: this.rig, ...this.form.values }), null];
      } catch (error) {
        if (error instanceof Offline) throw error;
        [this.outlook, this.problem] = [null, error.message];
      }
      this.form.showRecorded(this.outlook?.begun ? this.outlook.plan : null);
    }
    this.run = run;
    this.draw();
    if (!document.hidden) await this.pictures.update();
  });

  async start() {
    await this.look();
    if (this.running || !this.outlook) return;
    const { plan, out, retakes: stored } = this.outlook;
    const [keep, retake] = [true, false].map((was) =>
      [...this.toggled].filter((view) => stored.includes(view) === was),
    );
    await post("capture/start", { rig: this.rig, plan, out, retake, keep });
    await Promise.all([this.look(true), showStatus()]);
  }

  async command(name, values) {
    await post(`capture/${name}`, values);
    await this.look();
  }

  canRetake(view) {
    const { grades, final, refusal } = this.shown;
    return grades[view] !== "." && !final.includes(view) && !refusal;
  }

  /** A running capture takes it after its ring. At rest, nothing moves until the button is pressed. */
  toggleRetake(view) {
    if (!this.shown || !this.canRetake(view)) return;
    if (this.running) return this.command("retake", { view, wanted: !this.retakes.includes(view) });
    if (!this.toggled.delete(view)) this.toggled.add(view);
    this.draw();
    return this.pictures.update();
  }

  get #state() {
    const { run, shown } = this;
    if (this.running)
      return run.stopping ? "Stopping" : run.waiting ? "Waiting for you" : run.paused ? "Paused" : "Capturing";
    return shown?.finished ? "Complete" : shown?.begun ? "Unfinished" : "Not begun";
  }

  draw() {
    const { run, running, shown, retakes } = this,
      state = this.#state;
    this.form.element.disabled = running;
    this.page.root.classList.toggle("running", running);
    this.sphere.element.classList.toggle("stale", !shown);
    if (shown) this.sphere.show(shown, retakes, running ? run.last_view : null, (view) => this.canRetake(view));
    const total = shown?.grades.length ?? 0,
      stored = shown?.grades.replaceAll(".", "").length ?? 0;
    refill(
      this.headline,
      [stored, total, state],
      () =>
        shown && [
          h("h2", null, `${stored.toLocaleString("en")} of ${counted(total, "view")}`),
          h(`span.badge.${BADGES[state] ?? "gap"}`, { "aria-label": "State" }, state),
        ],
    );
    const own = run?.out === shown?.out ? run : null,
      error = !shown?.finished && own?.error;
    refill(this.log, [own?.log, error], () => [
      error && note("fault", error),
      own?.log.toReversed().map(([kind, text]) => h(kind === "fault" ? "p.failed" : "p.quiet", null, reworded(text))),
    ]);
    const others = (this.unfinished ?? []).filter(({ out }) => !running && out !== shown?.out);
    refill(this.others, others, () => others.map((other) => this.#unfinishedNote(other)));
    const missing = total - stored - (shown?.lost ?? 0),
      obstacle = running ? null : (this.problem ?? ((!shown?.finished || retakes.length) && shown?.refusal));
    refill(this.cost, [running, missing, retakes, obstacle, shown?.cost, shown?.lost, run?.seconds_per_view], () => [
      obstacle ? note("fault", obstacle) : this.#costLines(missing + retakes.length),
      shown?.lost > 0 && note("fault", `${counted(shown.lost, "upright view")} cannot be taken since the flip.`),
    ]);
    refill(this.actions, [state, stored > 0, missing, retakes, obstacle, shown?.out], () =>
      running ? this.#steering() : this.#starting(stored, missing, obstacle),
    );
  }

  #unfinishedNote({ out, stored, views }) {
    const choose = () => {
      this.form.name(out);
      return this.look(true);
    };
    return note("gap", `${out} is unfinished, with ${stored} of ${counted(views, "view")}. `, button("Show", choose));
  }

  #costLines(left) {
    if (this.running) {
      const each = this.run.seconds_per_view;
      return facts([["Still to take", counted(left, "view")], each && ["Time left", `about ${duration(left * each)}`]]);
    }
    const cost = this.outlook?.cost;
    if (!cost || !left || this.toggled.size) return null;
    if (cost.unknown) {
      const ask = () =>
        post("capture/inquire", { rig: this.rig })
          .catch(() => {})
          .then(() => this.look());
      return [
        note("gap", `Time and disk are unknown. ${cost.unknown}`),
        button("Ask the devices", ask, { once: true }),
      ];
    }
    if (!cost.size) return h("p.quiet", null, "Asking the devices for time and disk…");
    return [
      facts([
        ["To take", `${counted(left, "view")} × ${counted(cost.sensors, "sensor")}`],
        ["Time", `about ${duration(cost.seconds)}, plus your steps`],
        ["Disk", `${cost.size} of ${cost.free} free`],
      ]),
      !cost.fits && note("fault", "That does not fit. Make room, or the capture pauses when the disk is full."),
    ];
  }

  #steering() {
    const { paused, waiting, stopping } = this.run;
    return h(
      ".row.even",
      null,
      paused
        ? button("Resume", () => this.command("resume"), { kind: "primary", once: true })
        : button("Pause", () => this.command("pause"), { disabled: waiting || stopping, once: true }),
      button("Stop", () => this.command("stop"), {
        kind: "danger",
        once: true,
        disabled: stopping,
        title: "What is taken is kept, and can be resumed",
      }),
    );
  }

  #starting(stored, missing, obstacle) {
    const { shown, retakes } = this;
    const goesOn = missing > 0 || retakes.length > 0 || !(shown?.finished || shown?.lost);
    const label =
      !missing && retakes.length
        ? `Retake ${counted(retakes.length, "view")}`
        : stored
          ? "Resume capture"
          : "Start capture";
    const toReview = () => (location.hash = `review?${new URLSearchParams({ path: shown.out })}`);
    const another = () => {
      this.form.next();
      return this.look(true);
    };
    return [
      goesOn &&
        button(label, () => this.start(), { kind: "primary", once: true, disabled: Boolean(obstacle) || !shown }),
      stored > 0 &&
        h(
          ".row.even",
          null,
          button("New capture", another),
          shown.rings.length > 0 && button("Review", toReview, { kind: goesOn ? "" : "primary" }),
        ),
    ];
  }
}

export const capture = (page) => (lacks(page, "rigs") ? fill(page.root, noRig(page)) : new CapturePage(page).open());
