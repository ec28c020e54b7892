// The review page's 3D pane: the instances in the fused scene, their reconstructions, or one model alone.

import { address, post } from "../api.js";
import { button, h, refill, segments } from "../dom.js";
import { loadMesh } from "../viewer/loading.js";
import { ScenePane } from "../viewer/panes.js";
import { reworded } from "../wording.js";

const QUICKLY_FUSED_VIEWS = 24;

export class Space extends ScenePane {
  bar = h(".over.high");
  caption = h(".over.low");
  #shows = "both";
  /** The fused scene of the half on show, or why there is none. */
  #fused = { mesh: null, remark: null };
  /** Meshes by object, for one revision of the annotations. */
  #reconstructions = { revision: null, meshes: {}, remark: null };

  constructor(review) {
    super(review.page.signal);
    this.review = review;
  }

  forgetScene() {
    this.#fused = { mesh: null, remark: null };
  }

  async loadScene(flipped) {
    const { review } = this,
      { path } = review;
    const show = async (fused, isReady = true) => {
      if (flipped !== review.flipped) return;
      this.#fused = fused;
      review.set({});
      await this.redraw();
      if (isReady) this.element.dataset.shown = flipped ? "flipped" : "upright";
    };
    const load = (rough) => loadMesh(address("review/scene", { path, flipped, rough }));
    const views = review.recording.sensors.flatMap((sensor) => (sensor.has_depth ? sensor.views : []));
    try {
      if (views.length) {
        show({ remark: "Loading the fused scene…" }, false);
        if (views.length > QUICKLY_FUSED_VIEWS)
          await show({ mesh: await load(true), remark: "Rough, while all views are fused…" });
        await show({ mesh: await load(false) });
      } else await show({ remark: "No sensor has depth, so there is no fused scene." });
    } catch (error) {
      return show({ remark: reworded(error.message) }, false);
    }
    // Only to save the first snap its wait. If it fails, so will that snap, and say why.
    if (review.listed.length) post("review/prepare", { path }).catch(() => {});
  }

  showItems(items) {
    const { review } = this,
      solo = review.placing?.solo;
    const reconstructed = [...new Set(review.listed.map(({ obj_id }) => obj_id))].filter(
      (obj_id) => review.truth.models[obj_id].cad && review.truth.models[obj_id].reconst,
    );
    const shows = solo ? "solo" : this.#shows === "reconstruction" && !reconstructed.length ? "both" : this.#shows;
    const withScene = ["both", "scene"].includes(shows);
    if (shows === "reconstruction") items = this.#asReconstructed(items, reconstructed);
    this.show(solo ? [solo] : shows === "scene" ? [] : items, (withScene && this.#fused.mesh) || null);
    this.mark(solo ? review.placing.modelMarks : []);
    const remark = shows === "reconstruction" ? this.#reconstructions.remark : withScene && this.#fused.remark;
    refill(this.caption, remark ?? null, () => remark && h(".legend", null, remark));
    refill(
      this.bar,
      [shows, review.lone, reconstructed.length],
      () => !solo && this.#buttons(shows, reconstructed.length),
    );
  }

  #asReconstructed(items, objects) {
    const { path, truth } = this.review;
    if (this.#reconstructions.revision !== truth.revision) {
      const own = (this.#reconstructions = { revision: truth.revision, meshes: {}, remark: null });
      for (const obj_id of objects) {
        loadMesh(address("review/reconstruction", { path, obj_id, at: truth.revision }))
          .then(
            (mesh) => (own.meshes[obj_id] = mesh),
            (error) => (own.remark = reworded(error.message)),
          )
          .then(() => this.review.set({}));
      }
    }
    return items
      .map((item) => ({ ...item, mesh: this.#reconstructions.meshes[item.instance.obj_id], showsOwnColours: true }))
      .filter((item) => item.mesh);
  }

  #buttons(shows, hasReconstruction) {
    const { review } = this;
    const choices = [
      ["both", "Both"],
      ["scene", "Scene"],
      ["models", "Models"],
      hasReconstruction && ["reconstruction", "Reconstruction"],
    ];
    const choose = (chosen) => {
      this.#shows = chosen;
      review.set({});
    };
    return [
      segments("In 3D", choices.filter(Boolean), shows, choose),
      button("Selected only", () => review.set({ lone: !review.lone }), {
        "aria-pressed": String(review.lone),
        title: "Hides the other instances, here and in the image",
      }),
    ];
  }
}
