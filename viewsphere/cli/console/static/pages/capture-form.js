// The form that makes a plan. It shows what was typed, or else the own plan of the recording that it names.

import { get } from "../api.js";
import { field, h, numberInput, select, setChoices, suggesting, words } from "../dom.js";
import { memory } from "../widgets.js";

const SNAPSHOTS = "snapshots";
const RECORDED = "";
const READY = {
  "tless-scene": "Scene, as T-LESS",
  "tless-object": "Object, both sides",
  "tless-object-upper": "Object, upper side only",
};

const asTyped = ({ number, elevations = [], azimuth_step, mode, snapshots }) => ({
  number,
  elevations: elevations.join(", "),
  azimuth_step,
  mode,
  snapshots,
});

export class PlanForm {
  /** The text of each control, the plan that it started from as `base`, and whether the user chose `out`. */
  #typed;
  #remember;
  #recorded = null;
  /** Settles once the chosen plan is filled in. */
  loaded = Promise.resolve();

  constructor(page, onchange) {
    const { lab } = (this.page = page);
    [this.#typed, this.#remember] = memory(page, "plan", sessionStorage);
    this.source = select(this.#choices(), { onchange: () => this.load().then(onchange) }, this.#typed.source);
    const [out, recordings] = suggesting("recordings", lab.recordings);
    const controls = (this.controls = {
      number: numberInput("", { min: 0, step: 1 }),
      elevations: h("textarea", { rows: 2, spellcheck: "false" }),
      azimuth_step: numberInput(""),
      snapshots: numberInput("", { min: 1, step: 1 }),
      mode: select([
        ["stepped", "Stops for each view"],
        ["spinning", "Keeps turning"],
      ]),
      out,
    });
    for (const [name, control] of Object.entries(controls)) {
      control.addEventListener("input", () => {
        this.#type({ [name]: control.value, namedByUser: name === "out" || this.#typed.namedByUser });
        onchange();
      });
    }
    this.numberField = field("Number", controls.number);
    this.ringFields = h(
      ".stack",
      null,
      field("Elevations, °", controls.elevations, "Negative ones are taken with the object turned over."),
      h(".row", null, field("Step, °", controls.azimuth_step), field("The table", controls.mode)),
    );
    this.snapshotField = field("Arrangements", controls.snapshots);
    this.fields = h(
      "fieldset.stack",
      null,
      field("Plan", this.source),
      this.ringFields,
      this.snapshotField,
      h(".row", null, this.numberField, field("Recording", out)),
    );
    this.element = h("fieldset", null, this.fields, recordings);
  }

  /** What was typed before a reload, or else the first plan. */
  async restore() {
    if (this.#typed.base) this.#draw();
    else await this.load();
  }

  /** Fills in the chosen plan. Nothing can be typed meanwhile, for the plan would overwrite it. */
  async load() {
    const [source, hadFocus] = [this.source.value, document.activeElement === this.source];
    this.fields.disabled = true;
    const loading = this.#fillIn(source).finally(() => {
      this.source.value = this.#typed.source ?? source;
      this.fields.disabled = !this.#typed.base;
      if (hadFocus) this.source.focus();
    });
    this.loaded = loading.catch(() => {});
    await loading;
  }

  async #fillIn(source) {
    const base =
      source === SNAPSHOTS
        ? { kind: SNAPSHOTS, snapshots: 20, number: 1 }
        : await get("capture/plan", { name: source });
    this.#typed = { ...asTyped(base), source, base };
    this.next();
  }

  /** Keeps the typed plan, for the first number that has no recording yet. */
  next() {
    let number = Number(this.#typed.number) || 1;
    while (this.page.lab.recordings.includes(`${this.#typed.base.kind}-${number}`)) number += 1;
    this.#recorded = null;
    this.#type({ number, namedByUser: false });
  }

  name(out) {
    if (out !== this.#typed.out) this.#type({ out, namedByUser: true });
  }

  /** The plan of the recording that is named, or null if there is none yet. */
  showRecorded(plan) {
    const isNew = plan && !this.#recorded;
    this.#recorded = plan;
    if (isNew && plan.kind === SNAPSHOTS) this.#typed.snapshots = plan.snapshots;
    this.#draw();
  }

  get values() {
    const { base, number, elevations, azimuth_step, mode, snapshots, out } = this.#typed;
    const changes = base.kind === SNAPSHOTS ? { snapshots } : { elevations: words(elevations), azimuth_step, mode };
    const extended = this.#recorded?.kind === SNAPSHOTS && { snapshots: Number(snapshots) };
    return { plan: { ...base, ...changes, number }, out: out.trim(), ...extended };
  }

  #choices() {
    const { lab } = this.page;
    const ready = lab.ready_plans.toSorted((a, b) => b.startsWith("tless-scene") - a.startsWith("tless-scene"));
    const own = this.#recorded ? [[RECORDED, "The recording's own"]] : [];
    return [
      ...own,
      ...ready.map((name) => [name, READY[name] ?? name]),
      ...lab.plans,
      [SNAPSHOTS, "Snapshots, without the table"],
    ];
  }

  #type(changes) {
    const typed = Object.assign(this.#typed, changes);
    if (!typed.namedByUser) typed.out = `${typed.base.kind}-${typed.number}`;
    this.#remember(typed);
    this.#draw();
  }

  #draw() {
    const [typed, recorded] = [this.#typed, this.#recorded],
      { kind } = recorded ?? typed.base;
    // The number stays free while it makes the name, so that 12 can be typed though scene-1 exists.
    const free = ["out", "snapshots", !typed.namedByUser && "number"];
    for (const [name, control] of Object.entries(this.controls)) {
      control.disabled = Boolean(recorded) && !free.includes(name);
      const value = String((control.disabled ? asTyped(recorded) : typed)[name] ?? "");
      if (control.value !== value) control.value = value;
    }
    this.numberField.firstChild.textContent = { scene: "Scene no.", object: "Object no." }[kind] ?? "Number";
    [this.ringFields.hidden, this.snapshotField.hidden] = [kind === SNAPSHOTS, kind !== SNAPSHOTS];
    const choices = this.#choices();
    if (choices.length !== this.source.length) setChoices(this.source, choices, recorded ? RECORDED : typed.source);
  }
}
