// Looking through a T-LESS or BOP dataset.

import { Conflict, Offline, address, folded, get, poll, post } from "../api.js";
import { button, counted, emptyState, field, fill, fixed, h, note, refill, rgb, select } from "../dom.js";
import { SELECTED, layerButtons, layerLegend, outlined, usableLayer } from "../viewer/layers.js";
import { cached, loadJson, loadMesh, loadPicture } from "../viewer/loading.js";
import { ImagePane } from "../viewer/panes.js";
import { IDENTITY, enclosing, origin } from "../viewer/poses.js";
import { Stepper } from "../viewer/stepper.js";
import { chooser, failure, lacks, onKeys } from "../widgets.js";
import { exportDialog } from "./browse-export.js";

const LAYERS = ["colour", "masks", "depth", "difference"];
const SETTLE_MILLISECONDS = 250;

/** A conflict means that the dataset has changed, which `follow` deals with. */
function unlessConflict(error) {
  if (!(error instanceof Conflict)) throw error;
}

class Browser {
  selected = null;
  outlines = true;
  /** The view on show, its instances' meshes, and their distances from the depth. */
  shown = null;
  meshes = [];
  agreement = {};
  #json = cached(100, loadJson);
  #picture = cached(10, loadPicture);
  #mesh = cached(200, loadMesh);
  #settling;
  /** The sequence and view that were last asked for, until the server has answered. */
  #opening = null;

  constructor(page, path, dataset, datasetList) {
    Object.assign(this, { page, path, layer: page.place.layer });
    [this.pane, this.stepper] = [new ImagePane(page.signal), new Stepper(() => this.showView())];
    Object.assign(this.pane, { showsAxes: false, onclick: ({ item }) => this.select(item?.index ?? null) });
    const first = dataset.sequences.includes(page.place.sequence) ? page.place.sequence : dataset.first;
    this.sequences = select(dataset.sequences, { onchange: () => this.open(this.#sameView()) }, first);
    const parts = (this.parts = {
      bar: h(".bar"),
      legend: h(".over"),
      count: h("h3"),
      table: h(".scrolls"),
      pose: h(),
      missing: h(".scrolls.missing"),
    });
    fill(
      page.root,
      h(
        ".toolbar",
        null,
        datasetList,
        field("Sequence", this.sequences),
        h("span.quiet", null, `${dataset.format}, ${counted(dataset.sequences.length, "sequence")}`),
        h(".spacer"),
        button("Export…", () => exportDialog(page, path)),
      ),
      h(".card.viewer", null, parts.bar, h(".holder", null, this.pane.element, parts.legend), this.stepper.element),
      h("aside.card", null, parts.count, parts.table, parts.pose, parts.missing, this.stepper.map),
    );
    const next = (by) =>
      this.shown?.instances.length &&
      this.select(((this.selected ?? -1) + by + this.shown.instances.length) % this.shown.instances.length);
    onKeys(page.signal, {
      ...this.stepper.keys,
      ...this.pane.peekKeys(page.signal),
      ArrowUp: () => next(-1),
      ArrowDown: () => next(1),
    });
  }

  /** Another sensor's sequence of the same scene has the same views. */
  #sameView() {
    const scene = (name) => name.match(/^[a-z]+|\/\d+/g)?.join();
    const { name, number } = this.#opening ?? { name: this.name, number: this.stepper.view?.number };
    return scene(name) === scene(this.sequences.value) ? number : 0;
  }

  /** A build, or anything else that changes the sequence on disk, opens it again at the same view. */
  async follow() {
    const { path, name, stamp } = this;
    if (stamp && stamp !== (await get("browse/stamp", { path, name }).catch(unlessConflict))) this.page.reopen({});
  }

  async open(number) {
    const name = this.sequences.value;
    this.#opening = { name, number };
    const { views, missing, stamp } = await get("browse/sequence", { path: this.path, name }).catch((error) => {
      if (error instanceof Offline) throw error;
      return { views: [], missing: [error.message] };
    });
    if (name !== this.sequences.value) return;
    this.#opening = null;
    Object.assign(this, { name, stamp, selected: null });
    fill(
      this.parts.missing,
      missing.length > 0 &&
        h(
          "details",
          { open: !views.length },
          h("summary", null, "This copy is incomplete"),
          missing.map((line) => note("gap", line)),
        ),
    );
    this.pane.frame(null);
    await this.stepper.setViews(views, number);
  }

  set(changes) {
    Object.assign(this, changes);
    this.draw();
  }

  select(index) {
    this.set({ selected: index });
    this.parts.table.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  }

  showView = folded(() => this.#showView().catch(unlessConflict));

  async #showView() {
    const { path, name, stamp: at } = this,
      { view } = this.stepper;
    const url = (what, { number }, more) => address(`browse/${what}`, { path, name, view: number, at, ...more });
    clearTimeout(this.#settling);
    if (!view) {
      this.shown = null;
      this.pane.showView(null);
      return this.draw();
    }
    const shown = await this.#json(url("view", view)),
      layer = usableLayer(this.layer, LAYERS, shown.has_depth);
    const mesh = ({ obj_id, has_model }) =>
      has_model && this.#mesh(address("browse/model", { path, obj_id, at })).catch(reportError);
    const [picture, ...meshes] = await Promise.all([
      this.#picture(url("picture", view, { layer }))
        .catch(unlessConflict)
        .catch(reportError),
      ...shown.instances.map(mesh),
    ]);
    Object.assign(this, { shown, meshes, agreement: {} });
    this.page.remember({ sequence: name, view: view.number, layer });
    for (const next of this.stepper.neighbours) {
      this.#json(url("view", next));
      this.#picture(url("picture", next, { layer }));
    }
    this.draw();
    if (shown.has_depth) {
      this.#settling = setTimeout(async () => {
        const agreement = (await this.#json(url("agreement", view)).catch(unlessConflict)) ?? {};
        if (this.shown === shown) this.set({ agreement });
      }, SETTLE_MILLISECONDS);
    }
    await this.pane.showView(
      picture && { K: shown.K, T: IDENTITY, size: shown.size, picture },
      `${name} ${view.number} ${layer}`,
    );
  }

  draw() {
    const { parts, shown, selected, agreement } = this,
      { palette } = this.page.lab;
    const layer = usableLayer(this.layer, LAYERS, shown?.has_depth),
      instances = shown?.instances ?? [];
    const items = instances.map(({ T }, index) => ({
      index,
      T,
      mesh: this.meshes[index],
      colour: index === selected ? SELECTED : palette[index % palette.length],
      selected: index === selected,
    }));
    this.pane.show(
      outlined(
        items.filter((item) => item.mesh && this.outlines),
        layer,
      ),
    );
    const closeIn = (item) => item.mesh && this.pane.frame(enclosing([item]));
    refill(parts.bar, [layer, shown?.has_depth, this.outlines], () => [
      layerButtons(LAYERS, layer, shown?.has_depth, (chosen) => {
        this.layer = chosen;
        this.showView();
      }),
      h(
        ".row",
        null,
        button("Outlines", () => this.set({ outlines: !this.outlines }), {
          "aria-pressed": String(this.outlines),
          title: "Hold Space to hide them",
        }),
        button("Whole image", () => this.pane.frame(null)),
      ),
    ]);
    refill(parts.legend, [layer, !shown], () =>
      shown ? layerLegend(layer) : h(".legend", null, "This sequence has no images here."),
    );
    fill(parts.count, counted(instances.length, "instance"));
    const visibility = instances.some((instance) => instance.visible !== null),
      cell = (text) => h("td", null, text);
    refill(
      parts.table,
      [instances, selected, agreement],
      () =>
        instances.length > 0 &&
        h(
          "table.instances",
          null,
          h(
            "tr",
            null,
            h("th", null, "Object"),
            h("th", null, "Distance"),
            visibility && h("th", null, "Visible"),
            shown.has_depth &&
              h("th", { title: "The median difference between measured and rendered depth" }, "Depth off by"),
          ),
          items.map((item, index) =>
            h(
              "tr",
              {
                "aria-selected": String(item.selected),
                onclick: () => this.select(index),
                ondblclick: () => closeIn(item),
              },
              cell([
                h("i.swatch", { style: { background: item.mesh ? rgb(item.colour) : "" } }),
                String(instances[index].obj_id),
                !item.mesh && h("span.quiet", null, " no model"),
              ]),
              cell(fixed(Math.hypot(...origin(item.T)), 0, " mm")),
              visibility && cell(fixed(100 * instances[index].visible, 0, "%")),
              shown.has_depth && cell(fixed(agreement[index], 1, " mm")),
            ),
          ),
        ),
    );
    const T = instances[selected]?.T;
    refill(
      parts.pose,
      T ?? null,
      () =>
        T && [
          h("p.quiet", null, "Model to camera: R, and t in mm"),
          h(
            "table.matrix",
            null,
            T.slice(0, 3).map((row) =>
              h(
                "tr",
                null,
                row.map((value, j) => cell(fixed(value, j < 3 ? 4 : 2))),
              ),
            ),
          ),
        ],
    );
  }
}

export async function browse(page) {
  if (lacks(page, "datasets")) {
    return fill(
      page.root,
      emptyState(
        "There is no dataset in this folder",
        h(
          "p",
          null,
          "Build one from a recording under Review, or start ",
          h("code", null, "viewsphere ui"),
          " in the folder of any T-LESS or BOP dataset.",
        ),
      ),
    );
  }
  const [path, list] = chooser(page, "path", "Dataset", "datasets", { view: "", sequence: "" });
  fill(page.root, h(".toolbar", null, list));
  try {
    const dataset = await post("browse/open", { path });
    if (page.signal.aborted) return;
    const browser = new Browser(page, path, dataset, list);
    poll(page.signal, 1000, () => browser.follow());
    await browser.open(Number(page.place.view));
  } catch (error) {
    fill(page.root, h(".toolbar", null, list), failure(page, "This dataset cannot be opened", error));
  }
}
