// Parts that several pages use.

import { Offline, address, post } from "./api.js";
import { button, emptyState, field, h, note, select, setChoices } from "./dom.js";

/** The page's choice among the lab's things of a `kind`, and a list for changing it, which follows the disk. */
export function chooser(page, key, label, kind, cleared = {}) {
  const { lab, place, reopen } = page;
  const value = (place[key] = lab[kind].includes(place[key]) ? place[key] : lab[kind][0]);
  const choices = () => lab[kind].map((name) => [name, name === "." ? "this folder" : name]);
  const list = select(choices(), { onchange: () => reopen({ [key]: list.value, ...cleared }) }, value);
  page.onlab.push(() => (lab[kind].includes(value) ? setChoices(list, choices()) : reopen(cleared)));
  return [value, field(label, list)];
}

/** Tells whether the lab has nothing of a `kind`. If so, the page opens again as soon as it has. */
export function lacks(page, kind) {
  if (page.lab[kind].length) return false;
  page.onlab.push(() => page.lab[kind].length && page.reopen({}));
  return true;
}

/** What a page shows when it cannot open. Without a server it opens by itself later, so that is passed on. */
export function failure(page, title, error) {
  if (error instanceof Offline) throw error;
  if (error instanceof TypeError) reportError(error); // a fault in this code
  return emptyState(
    title,
    note("fault", error.message),
    button("Try again", () => page.reopen({})),
  );
}

/** What was last stored under `name` for this lab's folder, and a function that stores it. */
export function memory({ lab }, name, storage = localStorage) {
  const key = `${name} ${lab.root}`;
  return [JSON.parse(storage.getItem(key)) ?? {}, (values) => storage.setItem(key, JSON.stringify(values))];
}

/** The list shows only where there is a choice. */
export function rigChooser(page) {
  page.place.rig = page.lab.rigs.includes(page.place.rig) ? page.place.rig : sessionStorage.getItem("rig");
  const [rig, list] = chooser(page, "rig", "Rig", "rigs");
  const showIfChoice = () => (list.hidden = page.lab.rigs.length < 2);
  sessionStorage.setItem("rig", rig);
  page.onlab.push(showIfChoice);
  showIfChoice();
  return [rig, list];
}

export function noRig({ lab, reopen }) {
  if ([...lab.recordings, ...lab.datasets].includes(".")) {
    return emptyState(
      "There is no rig in this folder",
      h("p", null, "To run one, start ", h("code", null, "viewsphere ui"), " in the lab's folder."),
    );
  }
  const ready = select(lab.ready_rigs, null, "simulated");
  return emptyState(
    "This folder has no rig yet",
    h(
      "p",
      null,
      "A rig file lists the cameras and the table. The simulated rig needs no hardware; for any other, edit rig.yaml to match yours.",
    ),
    h(
      ".row",
      null,
      field("Start from", ready),
      button("Write rig.yaml", async () => reopen({ rig: await post("lab/init", { rig: ready.value }) }), {
        kind: "primary",
        once: true,
      }),
    ),
    h("a", { href: "#import" }, "Or import pictures that were taken without a rig"),
  );
}

/**
 * An image that changes without a flicker. While one picture is on its way, only the newest waits for it.
 * The picture of another `subject` is hidden meanwhile, so that it does not pass for this one's.
 */
export function liveImage(label) {
  const element = h("img", { alt: label, hidden: true });
  let wanted = null,
    asked = null,
    loading = false;
  const load = () => {
    if (loading || wanted.url === asked?.url) return;
    [loading, asked, element.src] = [true, wanted, wanted.url];
  };
  element.onload = element.onerror = (event) => {
    loading = false;
    element.hidden = event.type === "error" || asked.subject !== wanted.subject;
    load();
  };
  const show = (url, subject) => {
    if (subject !== wanted?.subject) element.hidden = true;
    wanted = { url, subject };
    load();
  };
  return { element, show };
}

export const reportFrame = (path, title) =>
  h("iframe.report", { src: address("lab/report", { path }), sandbox: "", title });

/** Calls `keys[name]`, for names such as "a", "Shift+a" and "Ctrl+z", unless the user is filling in a form. */
export function onKeys(signal, keys) {
  addEventListener(
    "keydown",
    (event) => {
      const { target } = event;
      const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
      const control = event.ctrlKey || event.metaKey ? "Ctrl+" : "";
      const action =
        keys[`${event.altKey ? "Alt+" : ""}${control}${event.shiftKey && key !== "?" ? "Shift+" : ""}${key}`];
      const typing =
        target.matches(":is(input:not([type=range], [type=checkbox]), select, textarea):enabled") ||
        document.querySelector("dialog");
      if (!action || typing || (["Enter", " "].includes(key) && target.matches("a, button, summary"))) return;
      event.preventDefault();
      action(event);
    },
    { signal },
  );
  // After a click with the mouse, the keys go on working rather than pressing that control again.
  addEventListener("click", (event) => event.detail && event.target.closest("main button, summary")?.blur(), {
    signal,
  });
  addEventListener("change", (event) => event.target.matches("main select") && event.target.blur(), { signal });
}
