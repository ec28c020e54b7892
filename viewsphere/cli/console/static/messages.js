// The banner of problems. Each message has a lifetime, so that none outlives its cause.

import { button, h, refill } from "./dom.js";
import { reworded } from "./wording.js";

const PASSING_MILLISECONDS = 15000;
const banner = document.querySelector("#error");
/** By whatever put it there: {text, dismiss}. */
const messages = new Map();

function set(key, message) {
  if (message) messages.set(key, message);
  else messages.delete(key);
  const shown = [...new Map([...messages.values()].map((each) => [each.text, each])).values()];
  banner.hidden = !shown.length;
  refill(banner, shown, () =>
    shown.map(({ text, dismiss }) =>
      h("p", null, h("span", null, reworded(text)), dismiss && button("Dismiss", dismiss)),
    ),
  );
}

/** Shows for as long as its cause stands: until the same `key` is given no text. */
export const standing = (key, text) => set(key, text && { text });

let timer;

/** Why something that the user just tried was refused. It goes with their next try, or after a while. */
export function passing(text) {
  clearTimeout(timer);
  set(passing, text && { text, dismiss: () => passing(null) });
  if (text) timer = setTimeout(passing, PASSING_MILLISECONDS, null);
}

for (const type of ["pointerdown", "keydown"]) {
  addEventListener(type, (event) => banner.contains(event.target) || passing(null), { capture: true });
}

/** Something was lost, or failed unwatched. It stays until it is dismissed, or replaced under its `key`. */
export function lasting(key, text, ondismiss) {
  const dismiss = () => {
    set(key, null);
    ondismiss?.();
  };
  set(key, { text, dismiss });
}
