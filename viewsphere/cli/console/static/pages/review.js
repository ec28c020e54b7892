// Judging and correcting ground truth. Poses are drawn here, so they follow the pointer; the server stores them.

import { address, folded, get, poll, post } from "../api.js";
import { button, emptyState, fill, fixed, h, refill } from "../dom.js";
import { SELECTED, outlined, usableLayer } from "../viewer/layers.js";
import { cached, loadMesh, loadPicture } from "../viewer/loading.js";
import { ImagePane } from "../viewer/panes.js";
import { enclosing, viewAngles } from "../viewer/poses.js";
import { Stepper } from "../viewer/stepper.js";
import { chooser, failure, lacks, onKeys } from "../widgets.js";
import { grab } from "./review-actions.js";
import { LAYERS, drawControls } from "./review-controls.js";
import { keysDialog } from "./review-dialogs.js";
import { Edits } from "./review-edits.js";
import { editKeys } from "./review-panels.js";
import { Placing } from "./review-placing.js";
import { Space } from "./review-space.js";

const BUILT_MILLISECONDS = 5000;
/** A recording whose views are posed already opens sooner than this. */
const POSED_MILLISECONDS = 350;

class Review {
  /** The annotations as the server last gave them. Nothing else here says what is stored. */
  truth = { revision: "", instances: [], models: {} };
  meshes = {};
  /** The datasets that hold this recording, the latest first, as of a revision and a time. */
  built = { copies: null, revision: null, time: 0 };
  edits = new Edits(this);
  selectedId = null;
  /** The selected instance's pose while it is dragged, and until the server has stored it. */
  held = null;
  placing = null;
  /** The views in which an instance fits worst, for one revision of it. */
  worst = null;
  dragMode = "slide";
  nudgeStep = 1;
  framing = "scene";
  lone = false;
  #picture = cached(10, loadPicture);
  #mesh = cached(200, loadMesh);

  constructor(page, path, recording, recordingList) {
    Object.assign(this, { page, path, recording, layer: page.place.layer });
    this.sensor = recording.sensors.find((sensor) => sensor.name === page.place.sensor) ?? recording.sensors[0];
    for (const { name, views } of recording.sensors)
      for (const view of views) Object.assign(view, { sensor: name, angles: viewAngles(view.T) });
    this.halves = [false, true].filter((half) =>
      recording.sensors.some((sensor) => sensor.views.some((view) => view.flipped === half)),
    );
    [this.image, this.space, this.stepper] = [
      new ImagePane(page.signal),
      new Space(this),
      new Stepper(() => this.showView()),
    ];
    for (const pane of [this.image, this.space])
      Object.assign(pane, { onclick: (hit) => this.#click(pane, hit), ongrab: (hit) => grab(this, hit) });
    const parts = (this.parts = {
      bar: h(".row.grows"),
      saving: h("span", { "aria-label": "Saving" }),
      built: h("span", { "aria-label": "Built" }),
      list: h("ul.instances", { role: "listbox", "aria-label": "Instances" }),
      count: h(".heading"),
      listTools: h(".row.even"),
      imageBar: h(".bar"),
      legend: h(".over"),
      caption: h(".over.low"),
      tools: h(".card.stack.tools"),
    });
    fill(
      page.root,
      h(".toolbar", null, recordingList, parts.bar),
      h("aside.card.list", null, parts.count, parts.list, parts.listTools, this.stepper.map),
      h(
        ".card.viewer",
        null,
        parts.imageBar,
        h(".holder", null, this.image.element, parts.legend, parts.caption),
        this.stepper.element,
      ),
      h(
        "aside",
        null,
        h(".card.viewer", null, h(".holder", null, this.space.element, this.space.bar, this.space.caption)),
        parts.tools,
      ),
    );
  }

  async open() {
    const { place, signal } = this.page;
    const { views } = this.sensor;
    this.#picture(this.#pictureAddress(views.find(({ number }) => String(number) === place.view) ?? views[0]));
    await this.readTruth();
    if (this.outdated) return;
    const first = this.listed.find((instance) => String(instance.id) === place.instance) ?? this.listed[0];
    this.selectedId = first?.id;
    onKeys(signal, { ...this.stepper.keys, ...this.image.peekKeys(signal), ...editKeys(this), "?": keysDialog });
    await this.showHalf(first?.flipped ?? this.halves[0], Number(place.view));
    // Commands in a terminal, and other pages, change the annotations and the datasets too.
    poll(signal, 1000, async () => {
      if (this.outdated) return;
      await this.edits.inTurn(() => this.readTruth());
      const { revision, time } = this.built;
      if (revision !== this.truth.revision || performance.now() - time > BUILT_MILLISECONDS) await this.readBuilt();
      this.set({});
    });
  }

  async readTruth() {
    const truth = await get("review/truth", {
      path: this.path,
      stamp: this.recording.stamp,
      known: this.truth.revision,
    });
    if (truth?.outdated) this.#retire();
    else if (truth) await this.adopt(truth);
  }

  async readBuilt() {
    const { revision } = this.truth;
    const copies = await post("export/built", { path: this.path, datasets: this.page.lab.datasets });
    this.set({ built: { copies, revision, time: performance.now() } });
  }

  async adopt(truth) {
    const wanted = [...new Set(truth.instances.map((instance) => instance.obj_id))];
    const meshes = Object.fromEntries(await Promise.all(wanted.map(async (id) => [id, await this.#model(id, truth)])));
    if (this.flipped === undefined) return Object.assign(this, { truth, meshes });
    this.set({ truth, meshes });
    if (this.layer === "difference") this.showView();
  }

  #model(obj_id, { models }) {
    const at = models[obj_id].cad ?? models[obj_id].reconst;
    return this.#mesh(address("review/model", { path: this.path, obj_id, at }));
  }

  /** The views' poses may have changed, and an edit that is judged against the old ones would be wrong. */
  #retire() {
    this.outdated = true;
    fill(
      this.page.root,
      emptyState(
        "The recording has changed",
        h("p", null, "It has new frames or a new calibration, or is still being captured. Your edits are kept."),
        button("Open it again", () => this.page.reopen({}), { kind: "primary" }),
      ),
    );
  }

  get listed() {
    return this.truth.instances;
  }

  get selected() {
    return this.listed.find((instance) => instance.id === this.selectedId);
  }

  get shownLayer() {
    return usableLayer(this.layer, LAYERS, this.sensor.has_depth);
  }

  colour(instance) {
    const { palette } = this.page.lab;
    return instance.id === this.selectedId ? SELECTED : palette[(instance.id - 1) % palette.length];
  }

  set(changes) {
    Object.assign(this, changes);
    this.#draw();
  }

  async select(id, reframe = this.framing === "instance") {
    this.set({ selectedId: id });
    this.page.remember({ instance: id ?? "" });
    this.parts.list.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
    if (this.selected && this.selected.flipped !== this.flipped) await this.showHalf(this.selected.flipped);
    else if (reframe) this.setFraming(this.framing);
  }

  selectNext(by) {
    const index = this.listed.indexOf(this.selected);
    if (this.listed.length) this.select(this.listed.at(index < 0 ? 0 : (index + by) % this.listed.length).id);
  }

  setFraming(framing, angles) {
    this.image.frame(this.#focus(framing));
    this.set({ framing });
    this.frameSpace(angles);
  }

  frameSpace(angles) {
    if (!this.placing?.solo) this.space.frame(this.#focus(this.framing), angles);
  }

  #focus(framing) {
    const items = this.#items(),
      own = items.filter((item) => item.selected);
    return framing === "whole" ? null : enclosing(framing === "instance" && own.length ? own : items);
  }

  async startPlacing(obj_id, instance) {
    this.set({ placing: new Placing(this, obj_id, await this.#model(obj_id, this.truth), instance) });
    if (!instance?.T) this.setFraming("whole");
  }

  stopPlacing() {
    if (!this.placing) return;
    this.set({ placing: null });
    this.frameSpace();
  }

  async findWorstViews() {
    const [instance, sensor] = [this.selected, this.sensor.name];
    if (!instance?.T) return;
    const worst = await post("review/worst_views", { path: this.path, instance: instance.id, sensor });
    this.set({ worst: { ...worst, sensor } });
    if (worst.views.length && instance.id === this.selectedId) await this.stepper.goToNumber(worst.views[0].view);
  }

  #pictureAddress({ sensor, number }) {
    const layer = this.shownLayer,
      at = layer === "difference" ? this.truth.revision : this.recording.stamp;
    return address("review/picture", { path: this.path, sensor, view: number, layer, at });
  }

  showView = folded(async () => {
    const { view } = this.stepper,
      sensor = this.sensor.name,
      layer = this.shownLayer;
    this.page.remember({ sensor, view: view.number, layer });
    const picture = await this.#picture(this.#pictureAddress(view)).catch(reportError);
    this.shownView = view;
    refill(this.parts.caption, [sensor, view.number], () =>
      h(
        ".legend",
        null,
        `${sensor}, view ${view.number} · elevation ${fixed(view.angles[0], 0)}° · camera ± ${fixed(view.error_mm, 2)} mm`,
      ),
    );
    this.#draw();
    await this.image.showView(
      picture && view.flipped === this.flipped ? { ...view, picture } : null,
      `${sensor} ${view.number} ${layer}`,
    );
    // A frame later, so as not to take the processor from the drawing.
    requestAnimationFrame(() => this.stepper.neighbours.forEach((next) => this.#picture(this.#pictureAddress(next))));
  });

  showLayer(layer) {
    this.layer = layer;
    return this.showView();
  }

  showSensor(wanted, number = this.stepper.view?.number) {
    const views = (sensor) => sensor.views.filter((view) => view.flipped === this.flipped);
    this.sensor = [wanted, ...this.recording.sensors].find((sensor) => views(sensor).length);
    return this.stepper.setViews(views(this.sensor), number);
  }

  async showHalf(flipped, number) {
    Object.assign(this, { flipped, placing: null });
    this.space.forgetScene();
    this.image.view = null;
    const shown = this.showSensor(this.sensor, number);
    this.setFraming(this.framing, [40, this.stepper.view.angles[1]]);
    await shown;
    await new Promise(requestAnimationFrame); // fusing takes every core, so the picture goes on screen first
    this.space.loadScene(flipped);
  }

  /** An instance that was bumped has another pose in some views, or none. */
  #items() {
    const number = this.shownView?.number;
    return this.listed
      .filter((instance) => instance.flipped === this.flipped)
      .map((instance) => {
        const elsewhere = instance.displacements.find(({ first, last }) => first <= number && number <= last);
        return {
          instance,
          mesh: this.meshes[instance.obj_id],
          colour: this.colour(instance),
          T: this.held?.id === instance.id ? this.held.T : (elsewhere ?? instance).T,
          selected: instance.id === this.selectedId,
          movable: !elsewhere,
        };
      })
      .filter((item) => item.T);
  }

  #click(pane, hit) {
    if (!this.placing) return hit.item && this.select(hit.item.instance.id);
    return pane === this.image ? this.placing.clickInImage(hit, this.image.view) : this.placing.clickInSpace(hit);
  }

  #draw() {
    const { placing, shownView } = this;
    const shown = this.#items().filter((item) =>
      placing ? item.instance.id !== placing.instance?.id : item.selected || !this.lone || !this.selected,
    );
    this.image.show(outlined(shown, this.shownLayer));
    this.image.mark(placing && shownView ? placing.marksIn(shownView) : []);
    this.space.showItems(shown);
    drawControls(this);
  }
}

/** Hidden unless it loads. A frame that cannot be read is reported once the recording is open. */
function firstFrame(path) {
  const picture = h("img.first-frame", {
    src: address("review/first_frame", { path }),
    alt: "The first frame, as it was taken",
    hidden: true,
    onload: () => {
      picture.hidden = false;
      picture.dataset.shown = "first frame";
    },
  });
  return picture;
}

export async function review(page) {
  if (lacks(page, "recordings")) {
    return fill(
      page.root,
      emptyState(
        "There is no recording to review",
        h("a", { href: "#capture" }, "Capture one with the rig"),
        h("a", { href: "#import" }, "Import pictures, a video or a bag"),
      ),
    );
  }
  const [path, list] = chooser(page, "path", "Recording", "recordings", { view: "", instance: "" });
  const wait = h("p.quiet", null, "The first time, this calibrates the rig and poses every view.");
  fill(page.root, h(".toolbar", null, list), emptyState("Opening the recording…", wait));
  const slow = setTimeout(() => wait.after(firstFrame(path)), POSED_MILLISECONDS);
  try {
    const recording = await post("review/open", { path }).finally(() => clearTimeout(slow));
    if (!page.signal.aborted) await new Review(page, path, recording, list).open();
  } catch (error) {
    fill(page.root, h(".toolbar", null, list), failure(page, "This recording cannot be reviewed", error));
  }
}
