// Parts that several pages use.

import { address, post } from "./api.js";
import { button, emptyState, field, h, select } from "./dom.js";

/** The page's choice among `names`, and a list for changing it. */
export function chooser({ place, reopen }, key, label, names, cleared = {}) {
  const value = names.includes(place[key]) ? place[key] : names[0];
  const onchange = (event) => reopen({ [key]: event.target.value, ...cleared });
  const choices = names.map((name) => [name, name === "." ? "this folder" : name]);
  return [value, field(label, select(choices, { onchange }, value))];
}

/** The list shows only where there is a choice. */
export function rigChooser(page) {
  page.place.rig = page.lab.rigs.includes(page.place.rig) ? page.place.rig : sessionStorage.getItem("rig");
  const [rig, list] = chooser(page, "rig", "Rig", page.lab.rigs);
  sessionStorage.setItem("rig", (page.place.rig = rig));
  return [rig, page.lab.rigs.length > 1 && list];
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
      }),
    ),
  );
}

/** An image that changes without a flicker, and skips pictures while one is still on its way. */
export function liveImage(label) {
  const element = h("img", { alt: label, hidden: true });
  let loading = false,
    shown = null;
  element.onload = element.onerror = (event) => {
    loading = false;
    element.hidden = event.type === "error";
  };
  const show = (url) => {
    if (loading || url === shown) return;
    loading = true;
    element.src = shown = url;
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
        target.matches("input:not([type=range], [type=checkbox]), select, textarea") ||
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
