// Judging and correcting ground truth. Poses are drawn here, so they follow the pointer; the server stores them.

import { address, folded, get, poll, post } from "../api.js";
import { button, emptyState, fill, fixed, h, note, refill } from "../dom.js";
import { dragged } from "../viewer/dragging.js";
import { SELECTED, outlined, usableLayer } from "../viewer/layers.js";
import { cached, loadMesh, loadPicture } from "../viewer/loading.js";
import { ImagePane, ScenePane } from "../viewer/panes.js";
import { enclosing, onLevel, viewAngles } from "../viewer/poses.js";
import { Stepper } from "../viewer/stepper.js";
import { chooser, onKeys } from "../widgets.js";
import { LAYERS, drawControls } from "./review-controls.js";
import { keysDialog } from "./review-dialogs.js";
import { editKeys } from "./review-panels.js";

class Review {
  truth = { revision: "", instances: [], models: {} };
  meshes = {};
  selectedId = null;
  /** The selected instance's pose while it is dragged, and until the server has stored it. */
  held = null;
  placing = null;
  pending = 0;
  dragMode = "slide";
  nudgeStep = 1;
  framing = "scene";
  shows = "both";
  lone = false;
  /** Resolves when the edits so far have been answered. */
  settled = Promise.resolve();
  #picture = cached(10, loadPicture);
  #mesh = cached(200, loadMesh);

  constructor(page, path, recording, recordingList) {
    Object.assign(this, { page, path, recording, layer: page.place.layer });
    this.sensor = recording.sensors.find((sensor) => sensor.name === page.place.sensor) ?? recording.sensors[0];
    for (const view of recording.sensors.flatMap((sensor) => sensor.views)) view.angles = viewAngles(view.T);
    this.halves = [false, true].filter((half) =>
      recording.sensors.some((sensor) => sensor.views.some((view) => view.flipped === half)),
    );
    [this.image, this.space, this.stepper] = [
      new ImagePane(page.signal),
      new ScenePane(page.signal),
      new Stepper(() => this.showView()),
    ];
    for (const pane of [this.image, this.space])
      Object.assign(pane, { onclick: (hit) => this.#click(hit), ongrab: (hit) => this.#grab(hit) });
    const parts = (this.parts = {
      bar: h(".row.grows"),
      list: h("ul.instances", { role: "listbox", "aria-label": "Instances" }),
      count: h(".heading"),
      listTools: h(".row.even"),
      imageBar: h(".bar"),
      legend: h(".over"),
      caption: h(".over.low"),
      spaceBar: h(".over.high"),
      tools: h(".card.stack.tools"),
      spaceNote: h(".over.low"),
    });
    fill(
      page.root,
      h(".toolbar", null, recordingList, parts.bar),
      h("aside.card", null, parts.count, parts.list, parts.listTools, this.stepper.map),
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
        h(".card.viewer", null, h(".holder", null, this.space.element, parts.spaceBar, parts.spaceNote)),
        parts.tools,
      ),
    );
    onKeys(page.signal, {
      ...this.stepper.keys,
      ...this.image.peekKeys(page.signal),
      ...editKeys(this),
      "?": keysDialog,
    });
  }

  async open() {
    const { place, signal } = this.page;
    const fetchTruth = () =>
      get("review/truth", { path: this.path, stamp: this.recording.stamp, known: this.truth.revision });
    const truth = await fetchTruth();
    if (truth.outdated) return this.#retire();
    await this.#adopt(truth);
    const first = this.listed.find((instance) => String(instance.id) === place.instance) ?? this.listed[0];
    this.selectedId = first?.id;
    await this.showHalf(first?.flipped ?? this.halves[0], Number(place.view));
    // Commands in a terminal, and other pages, change the annotations too.
    poll(signal, 1500, async () => {
      const { revision } = this.truth,
        truth = this.outdated ? null : await fetchTruth();
      if (truth?.outdated) this.#retire();
      else if (truth && !this.pending && !this.held && revision === this.truth.revision) await this.#adopt(truth);
    });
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
    const items = this.#items(),
      own = items.filter((item) => item.selected);
    const focus = enclosing(framing === "instance" && own.length ? own : items);
    this.image.frame(framing === "whole" ? null : focus);
    this.space.frame(framing === "whole" ? null : focus, angles);
    this.set({ framing });
  }

  /** Edits reach the server one at a time, in the order in which they were made. */
  edit(name, values) {
    if (this.outdated) throw new Error("The recording has changed. Open it again.");
    this.set({ pending: this.pending + 1 });
    const done = this.settled
      .then(async () => {
        const truth = await post(`review/${name}`, { path: this.path, ...values });
        await this.#adopt(truth);
        if (name === "add") await this.select(truth.changed);
      })
      .finally(() => this.set({ pending: this.pending - 1 }));
    this.settled = done.catch(() => {});
    return done;
  }

  editSelected(name, values) {
    return this.selected && this.edit(name, { instance: this.selectedId, ...values });
  }

  nudge(axis, way, turning) {
    const by = [0, 1, 2].map((each) => (each === axis ? way * this.nudgeStep : 0));
    return this.pending < 3 && this.editSelected("nudge", turning ? { degrees: by } : { shift: by });
  }

  async acceptSelected() {
    if (!this.selected) return;
    const id = this.selectedId;
    await this.edit("accept", { instances: [id] });
    if (id === this.selectedId) await this.select(this.listed.find((instance) => !instance.accepted)?.id ?? id);
  }

  /** The next click in a pane gives `use` a point in the world. */
  place(hint, use) {
    this.set({ placing: hint && { hint, use } });
  }

  showView = folded(async () => {
    const { view } = this.stepper,
      sensor = this.sensor.name,
      layer = this.shownLayer;
    const at = layer === "difference" ? this.truth.revision : this.recording.stamp;
    const url = ({ number }) => address("review/picture", { path: this.path, sensor, view: number, layer, at });
    this.page.remember({ sensor, view: view.number, layer });
    const picture = await this.#picture(url(view)).catch(reportError);
    for (const next of this.stepper.neighbours) this.#picture(url(next));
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
    Object.assign(this, { flipped, scene: null });
    this.image.view = null;
    const shown = this.showSensor(this.sensor, number);
    this.setFraming(this.framing, [40, this.stepper.view.angles[1]]);
    await shown;
    this.#loadScene(flipped);
  }

  async #loadScene(flipped) {
    const say = (text) => fill(this.parts.spaceNote, text && h(".legend", null, text));
    if (!this.recording.sensors.some((sensor) => sensor.has_depth))
      return say("No sensor has depth, so there is no fused scene.");
    say("Loading the fused scene…");
    try {
      const scene = await this.#mesh(address("review/scene", { path: this.path, flipped }));
      if (flipped !== this.flipped) return;
      say(null);
      this.set({ scene });
      await this.space.redraw();
      this.space.element.dataset.shown = flipped ? "flipped" : "upright";
      // Only to save the first snap its wait. If it fails, so will that snap, and say why.
      if (this.listed.length) post("review/prepare", { path: this.path }).catch(() => {});
    } catch (error) {
      say(error.message);
    }
  }

  async #adopt(truth) {
    const wanted = [...new Set(truth.instances.map((instance) => instance.obj_id))];
    const load = async (id) => [
      id,
      await this.#mesh(address("review/model", { path: this.path, obj_id: id, at: truth.models[id] })),
    ];
    const meshes = Object.fromEntries(await Promise.all(wanted.map(load)));
    if (this.flipped === undefined) return Object.assign(this, { truth, meshes });
    this.set({ truth, meshes });
    if (this.layer === "difference") this.showView();
  }

  #items() {
    return this.listed
      .filter((instance) => instance.T && instance.flipped === this.flipped)
      .map((instance) => ({
        id: instance.id,
        mesh: this.meshes[instance.obj_id],
        colour: this.colour(instance),
        T: this.held?.id === instance.id ? this.held.T : instance.T,
        selected: instance.id === this.selectedId,
      }));
  }

  #click({ item, point, camera, pixel }) {
    const at = point ?? onLevel(camera, pixel, 0),
      { placing } = this;
    if (!placing) return item && this.select(item.id);
    if (!at) return;
    this.place(null);
    return placing.use(at);
  }

  #grab(hit) {
    if (!hit.item?.selected || this.placing) return null;
    const { id, T: start } = hit.item;
    const release = (held) => held === this.held && this.set({ held: null });
    return {
      move: (pixel) =>
        this.set({ held: { id, T: dragged(this.dragMode, start, hit, pixel) ?? this.held?.T ?? start } }),
      cancel: () => release(this.held),
      end: (held = this.held) => this.edit("move", { instance: id, pose: held.T }).finally(() => release(held)),
    };
  }

  #draw() {
    const items = this.#items(),
      shown = items.filter((item) => item.selected || !this.lone || !this.selected);
    this.image.show(outlined(shown, this.shownLayer));
    this.space.show(this.shows === "scene" ? [] : shown, this.shows === "models" ? null : this.scene);
    drawControls(this);
  }
}

export async function review(page) {
  if (!page.lab.recordings.length) {
    return fill(
      page.root,
      emptyState(
        "There is no recording to review",
        h("p", null, "Capture one, or make one of your own images with ", h("code", null, "viewsphere import"), "."),
        h("a", { href: "#capture" }, "Go to Capture"),
      ),
    );
  }
  const [path, list] = chooser(page, "path", "Recording", page.lab.recordings, { view: "", instance: "" });
  const meanwhile = (...children) => fill(page.root, h(".toolbar", null, list), emptyState(...children));
  meanwhile(
    "Opening the recording…",
    h("p.quiet", null, "The first time, this calibrates the rig and poses every view."),
  );
  let recording;
  try {
    recording = await post("review/open", { path });
  } catch (error) {
    return meanwhile("This recording cannot be reviewed", note("fault", error.message));
  }
  if (!page.signal.aborted) await new Review(page, path, recording, list).open();
}
