// Planning a capture, and watching and steering it. The capture itself runs in the server.

import { address, folded, get, poll, post } from "../api.js";
import { button, counted, facts, fill, h, note, refill } from "../dom.js";
import { liveImage, noRig, rigChooser } from "../widgets.js";
import { PlanForm } from "./capture-form.js";
import { Sphere } from "./capture-sphere.js";
import { qualityLine } from "./rig.js";

const KEY = [
  ["good", "good"],
  ["fair", "fair"],
  ["poor", "near the limit"],
  ["again", "to retake"],
  ["missing", "to take"],
];

function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  return seconds <= 90
    ? `${Math.round(seconds)} s`
    : minutes < 90
      ? `${minutes} min`
      : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const storedCount = ({ grades }) => grades.replaceAll(".", "").length;

/** Each sensor's picture with a line below it. */
function pictureColumn() {
  const [heading, list] = [h("h3"), h(".shots")],
    cards = new Map();
  const show = (title, sensors, hint) => {
    fill(heading, title);
    refill(list, [sensors.map(({ name }) => name), hint], () => {
      cards.clear();
      for (const { name } of sensors) cards.set(name, [liveImage(`${name} picture`), h("figcaption")]);
      return [
        [...cards].map(([name, [image, caption]]) =>
          h("figure", null, h(".frame", null, image.element, h("b.legend", null, name)), caption),
        ),
        hint && h("p.quiet", null, hint),
      ];
    });
    for (const { name, url, quality } of sensors) {
      if (url) cards.get(name)[0].show(url);
      fill(cards.get(name)[1], qualityLine(quality));
    }
  };
  return { element: h("aside.card.pictures", null, heading, list), show };
}

class CapturePage {
  /** The server's latest capture, and what the form's plan would take. */
  run = null;
  outlook = null;
  problem = null;
  marked = [];
  pointed = null;

  constructor(page) {
    this.page = page;
    const [rig, rigList] = rigChooser(page);
    this.rig = rig;
    this.form = new PlanForm(page.lab, () => {
      this.marked = [];
      this.lookAhead();
    });
    this.sphere = new Sphere({
      onpoint: (view) => {
        this.pointed = view;
        this.showPictures();
      },
      onchoose: (view) => this.retake(view),
    });
    this.pictures = pictureColumn();
    [this.cost, this.actions, this.headline, this.log] = [h(".stack"), h(".stack"), h(".heading"), h(".log")];
    fill(
      page.root,
      h(
        "aside",
        null,
        h(".card.stack", null, rigList, this.form.element),
        h(".card.stack", null, this.cost, this.actions),
      ),
      h(
        ".card.stage",
        null,
        this.headline,
        this.sphere.element,
        h(
          ".key",
          null,
          KEY.map(([kind, text]) => h("span", null, h(`i.${kind}`), text)),
        ),
        this.log,
      ),
      this.pictures.element,
    );
  }

  get running() {
    return Boolean(this.run?.running);
  }

  get shown() {
    return this.running ? this.run : this.outlook;
  }

  async open() {
    await this.form.load();
    this.run = await get("capture/state");
    const { out = this.run?.out } = this.page.place;
    if (this.running) this.form.show(this.run.plan, this.run.out);
    else if (out) await this.form.resume(out).catch(reportError);
    this.draw();
    poll(this.page.signal, 1000, () => this.follow());
    await this.lookAhead();
  }

  async inquire() {
    await post("capture/inquire", { rig: this.rig }).catch((error) => (this.deviceProblem = error.message));
    await this.lookAhead();
  }

  lookAhead = folded(async () => {
    try {
      this.outlook = await post("capture/outlook", { rig: this.rig, ...this.form.values });
      this.problem = null;
      if (!this.outlook.cost && !this.running) this.inquiry ??= this.inquire();
      this.page.remember({ out: this.form.values.out });
    } catch (error) {
      this.problem = error.message;
    }
    this.draw();
  });

  async follow() {
    const [before, run] = [this.run, await get("capture/state")];
    if (run?.running && run.id !== before?.id) this.form.show(run.plan, run.out);
    if (run && !run.running && (before?.running || run.id !== before?.id)) {
      this.form.recordings.push(run.out);
      await this.lookAhead();
    }
    this.run = run;
    this.draw();
    if (this.running && this.pointed === null && !document.hidden) await this.showPictures();
  }

  async start() {
    await post("capture/start", { rig: this.rig, ...this.form.values, retake: this.marked });
    this.marked = [];
    await this.follow();
  }

  async command(name, values) {
    await post(`capture/${name}`, values);
    await this.follow();
  }

  /** A running capture takes it after its ring. At rest, nothing moves until the button is pressed. */
  retake(view) {
    if (this.shown.grades[view] === ".") return;
    if (this.running) return this.command("retake", { view });
    this.marked = this.marked.includes(view) ? this.marked.filter((other) => other !== view) : [...this.marked, view];
    this.draw();
  }

  showPictures = folded(async () => {
    const { pointed, running, shown } = this,
      { out } = shown ?? {},
      isStored = (view) => /\d/.test(shown?.grades[view] ?? "");
    const view = isStored(pointed) ? pointed : running ? -1 : (shown?.grades.search(/\d\.*$/) ?? -1);
    if (view >= 0) {
      const frames = Object.entries(await get("capture/view", { out, view }));
      this.pictures.show(
        view === pointed ? `View ${view}: click to retake` : `View ${view}`,
        frames.map(([name, { quality, checksum }]) => ({
          name,
          quality,
          url: address("capture/picture", { out, view, sensor: name, at: checksum }),
        })),
      );
    } else if (running) {
      this.pictures.show(
        "Latest pictures",
        (await get("rig/live")).sensors.map(({ name, quality, time }) => ({
          name,
          quality,
          url: time !== null && address("rig/picture", { sensor: name, at: `${this.run.id}-${time}` }),
        })),
      );
    } else {
      this.pictures.show(
        "Pictures",
        [],
        "The cameras show here during a capture. Point at a stored view to see it, and click it to take it again.",
      );
    }
  });

  draw() {
    const { run, running, shown, marked } = this;
    this.form.element.disabled = running;
    if (!running && this.pictured !== shown) {
      this.pictured = shown;
      this.showPictures();
    }
    const own = run?.out === this.form.out.value.trim() ? run : null;
    const [stored, total] = shown ? [storedCount(shown), shown.grades.length] : [0, 0];
    if (shown) this.sphere.show(shown, running ? run.retakes : marked, running ? run.last_view : null);
    const state = !running
      ? stored === total && total
        ? "Complete"
        : stored
          ? "Stopped"
          : "Not begun"
      : run.stopping
        ? "Stopping"
        : run.waiting
          ? "Waiting for you"
          : run.paused
            ? "Paused"
            : "Capturing";
    refill(
      this.headline,
      [stored, total, state],
      () =>
        shown && [
          h("h2", null, `${stored.toLocaleString("en")} of ${counted(total, "view")}`),
          h(
            `span.badge.${{ Complete: "ok", Capturing: "busy", "Not begun": "plain" }[state] ?? "gap"}`,
            { "aria-label": "State" },
            state,
          ),
        ],
    );
    refill(this.log, [own?.log, own?.error], () => [
      own?.error && note("fault", own.error),
      own?.log.toReversed().map(([kind, message]) => h(kind === "fault" ? "p.failed" : "p.quiet", null, message)),
    ]);
    const left = total - stored + (running ? run.retakes : marked).length,
      cost = this.outlook?.cost;
    refill(this.cost, [running, left, cost, this.problem, this.deviceProblem, run?.seconds_per_view], () =>
      this.costLines(left, cost),
    );
    refill(this.actions, [state, left, marked, this.problem, own?.out], () => this.buttons(stored, left));
  }

  costLines(left, cost) {
    if (this.running) {
      const each = this.run.seconds_per_view;
      return facts([["Still to take", counted(left, "view")], each && ["Time left", `about ${duration(left * each)}`]]);
    }
    if (this.problem) return note("fault", this.problem);
    if (!left || this.marked.length === left) return null;
    if (!cost)
      return this.deviceProblem
        ? note("fault", this.deviceProblem)
        : h("p.quiet", null, "Asking the devices for time and disk…");
    return [
      facts([
        ["To take", `${counted(left, "view")} × ${counted(cost.sensors, "sensor")}`],
        ["Time", `about ${duration(cost.seconds)}, plus your steps`],
        ["Disk", `${cost.size} of ${cost.free} free`],
      ]),
      !cost.fits && note("fault", "That does not fit. Make room, or the capture pauses when the disk is full."),
    ];
  }

  buttons(stored, left) {
    const { run, marked } = this,
      { out } = this.form;
    if (this.running) {
      return h(
        ".row.even",
        null,
        run.paused
          ? button("Resume", () => this.command("resume"), { kind: "primary" })
          : button("Pause", () => this.command("pause"), { disabled: run.waiting || run.stopping }),
        button("Stop", () => this.command("stop"), {
          kind: "danger",
          disabled: run.stopping,
          title: "What is taken is kept, and can be resumed",
        }),
      );
    }
    const label =
      marked.length === left && left ? `Retake ${counted(left, "view")}` : stored ? "Resume capture" : "Start capture";
    const toReview = () => (location.hash = `review?${new URLSearchParams({ path: out.value.trim() })}`);
    return [
      (left > 0 || !stored) &&
        button(label, () => this.start(), { kind: "primary", disabled: Boolean(this.problem) || !this.shown }),
      stored > 0 &&
        h(
          ".row.even",
          null,
          button("New capture", () => this.form.load().then(this.lookAhead)),
          this.shown.rings.length > 0 && button("Review", toReview, { kind: left ? "" : "primary" }),
        ),
    ];
  }
}

export const capture = (page) => (page.lab.rigs.length ? new CapturePage(page).open() : fill(page.root, noRig(page)));
