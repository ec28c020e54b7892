// Builds the page from elements and text nodes, never from markup, so that every name stays text.

import { reworded } from "./wording.js";

function build(element, properties, children) {
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

/** h("p.quiet", {title}, ...children) */
export function h(selector = "div", properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  return build(element, properties, children);
}

export const svg = (tag, properties, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const drawnFrom = new WeakMap();

/** Refills only when `data` has changed, so that polling does not take a button from under the pointer. */
export function refill(element, data, children) {
  const key = JSON.stringify(data);
  if (drawnFrom.get(element) === key) return;
  drawnFrom.set(element, key);
  const focused = element.contains(document.activeElement) && document.activeElement.textContent;
  fill(element, children());
  if (focused) [...element.querySelectorAll("button")].find((b) => b.textContent === focused)?.focus();
}

/** Ignores the second click of a double click, and any click while `work` is still under way. */
function singly(work) {
  let busy = false;
  return async (event) => {
    if (busy || event.detail > 1) return;
    busy = true;
    try {
      await work(event);
    } finally {
      busy = false;
    }
  };
}

/** `once` is for what must not be done twice, such as starting the rig. */
export const button = (label, onclick, { kind = "", once = false, ...properties } = {}) =>
  h(
    kind ? `button.${kind}` : "button",
    { type: "button", onclick: once ? singly(onclick) : onclick, ...properties },
    label,
  );

export const field = (label, control, hint) =>
  h("label.field", null, h("span", null, label), control, hint && h("small", null, hint));

export const input = (value, properties) =>
  h("input", { value, spellcheck: "false", autocomplete: "off", ...properties });

export const numberInput = (value, properties) => input(value, { type: "number", step: "any", ...properties });

/** A text box that offers `values`, and its list. */
export function suggesting(id, values, value) {
  const list = h(
    "datalist",
    { id },
    values.map((value) => h("option", { value })),
  );
  return [input(value ?? "", { list: id }), list];
}

export const checkbox = (control, label) => h("label.check", null, control, label);

/** Each choice is a value, or [value, label]. The choice that stands is kept where it still exists. */
export function setChoices(element, choices, value = element.value) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  fill(
    element,
    pairs.map(([own, label]) => h("option", { value: own }, String(label))),
  );
  if (pairs.some(([own]) => String(own) === String(value))) element.value = value;
  return element;
}

export const select = (choices, properties, value) => setChoices(h("select", properties), choices, value);

/** A row of buttons of which one is pressed. Each choice is [value, label, {title, disabled}]. */
export const segments = (label, choices, value, onchoose) =>
  h(
    ".segments",
    { role: "group", "aria-label": label },
    choices.map(([own, text, more]) =>
      button(text, () => onchoose(own), { "aria-pressed": String(own === value), ...more }),
    ),
  );

export const note = (kind, ...children) =>
  h(
    `p.note.${kind}`,
    null,
    children.map((child) => (typeof child === "string" ? reworded(child) : child)),
  );

export const facts = (pairs) =>
  h(
    "dl.facts",
    null,
    pairs.filter(Boolean).map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );

export const emptyState = (title, ...children) => h(".empty", null, h("h2", null, title), ...children);

/** A modal form. `actions` maps labels to functions; the last is the default. An error shows inside it. */
export function dialog(title, children, actions = {}) {
  const problem = h("p.note.fault", { hidden: true, role: "alert" });
  const buttons = Object.keys(actions).map((label, index, all) =>
    h(index === all.length - 1 ? "button.primary" : "button", { value: label }, label),
  );
  const onsubmit = async (event) => {
    event.preventDefault();
    for (const each of buttons) each.disabled = true;
    problem.hidden = true;
    try {
      await actions[event.submitter.value]();
      box.close();
    } catch (error) {
      if (!box.open) throw error;
      fill(problem, reworded(error.message)).hidden = false;
    } finally {
      for (const each of buttons) each.disabled = false;
    }
  };
  const box = h(
    "dialog",
    { "aria-label": title, onclose: () => box.remove() },
    h(
      "form",
      { onsubmit, oninput: () => (problem.hidden = true) },
      h("h2", null, title),
      children,
      problem,
      h(
        ".actions",
        null,
        buttons.toReversed(),
        button("Close", () => box.close()),
      ),
    ),
  );
  document.body.append(box);
  box.showModal();
  return box;
}

export const fixed = (value, digits, unit = "") => (value == null ? "–" : value.toFixed(digits) + unit);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const rgb = (colour) => `rgb(${colour.join(" ")})`;

/** From "75, 45". The server says what is wrong with a word that is no number. */
export const words = (text) =>
  text
    .replaceAll("−", "-")
    .split(/[\s,;]+/)
    .filter(Boolean);
