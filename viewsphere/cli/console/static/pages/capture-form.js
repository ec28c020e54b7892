// The form that makes a plan.

import { get } from "../api.js";
import { field, h, input, numberInput, numbers, select } from "../dom.js";

const SNAPSHOTS = "snapshots";
const READY = {
  "tless-scene": "Scene, as T-LESS",
  "tless-object": "Object, both sides",
  "tless-object-upper": "Object, upper side only",
};

export class PlanForm {
  #plan = null;
  #namedByUser = false;

  constructor(lab, onchange) {
    const ready = lab.ready_plans.toSorted((a, b) => b.startsWith("tless-scene") - a.startsWith("tless-scene"));
    const choices = [
      ...ready.map((name) => [name, READY[name] ?? name]),
      ...lab.plans,
      [SNAPSHOTS, "Snapshots, without the table"],
    ];
    this.recordings = lab.recordings;
    this.source = select(choices, { onchange: () => this.load().then(onchange) });
    this.number = numberInput(1, { min: 0, step: 1, oninput: () => this.#suggestName() });
    this.elevations = h("textarea", { rows: 2, spellcheck: "false" });
    this.step = numberInput(5);
    this.snapshots = numberInput(20, { min: 1, step: 1 });
    this.mode = select([
      ["stepped", "Stops for each view"],
      ["spinning", "Keeps turning"],
    ]);
    this.out = input("", {
      list: "recordings",
      oninput: () => (this.#namedByUser = true),
      onchange: () => this.resume(this.out.value).then(onchange),
    });
    this.numberField = field("Number", this.number);
    this.ringFields = h(
      ".stack",
      null,
      field("Elevations, °", this.elevations, "Negative ones are taken with the object turned over."),
      h(".row", null, field("Step, °", this.step), field("The table", this.mode)),
    );
    this.snapshotField = field("Arrangements", this.snapshots);
    this.element = h(
      "fieldset.stack",
      { oninput: (event) => event.target !== this.source && onchange() },
      field("Plan", this.source),
      this.ringFields,
      this.snapshotField,
      h(".row", null, this.numberField, field("Recording", this.out)),
      h(
        "datalist",
        { id: "recordings" },
        lab.recordings.map((value) => h("option", { value })),
      ),
    );
  }

  /** Fills in the chosen plan, for the first number that has no recording yet. */
  async load() {
    const name = this.source.value;
    const plan =
      name === SNAPSHOTS ? { kind: "snapshots", snapshots: 20, number: 1 } : await get("capture/plan", { name });
    while (this.recordings.includes(`${plan.kind}-${plan.number}`)) plan.number += 1;
    this.#namedByUser = false;
    this.show(plan);
    this.#suggestName();
  }

  /** Takes over the plan of a recording that was begun. Tells whether there is one. */
  async resume(out) {
    const plan = await get("capture/begun", { out });
    if (plan) this.show(plan, out);
    return Boolean(plan);
  }

  show(plan, out) {
    const snapshots = plan.kind === "snapshots";
    if (out) [this.out.value, this.source.value] = [out, snapshots ? SNAPSHOTS : `tless-${plan.kind}`];
    this.#plan = plan;
    this.number.value = plan.number;
    this.numberField.firstChild.textContent = { scene: "Scene no.", object: "Object no." }[plan.kind] ?? "Number";
    [this.ringFields.hidden, this.snapshotField.hidden] = [snapshots, !snapshots];
    if (snapshots) this.snapshots.value = plan.snapshots;
    else
      [this.elevations.value, this.step.value, this.mode.value] = [
        plan.elevations.join(", "),
        plan.azimuth_step,
        plan.mode,
      ];
  }

  get values() {
    const changes =
      this.#plan.kind === "snapshots"
        ? { snapshots: this.snapshots.valueAsNumber }
        : {
            elevations: numbers(this.elevations.value, "Elevations"),
            azimuth_step: this.step.valueAsNumber,
            mode: this.mode.value,
          };
    return { plan: { ...this.#plan, ...changes, number: this.number.valueAsNumber }, out: this.out.value.trim() };
  }

  #suggestName() {
    if (!this.#namedByUser) this.out.value = `${this.#plan.kind}-${this.number.value}`;
  }
}
