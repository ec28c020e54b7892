// The frame round the pages: tabs, the address, running work, the operator's prompts and errors.

import { Offline, address, awaited, get, poll, post, request } from "./api.js";
import { button, fill, h, refill } from "./dom.js";
import { browse } from "./pages/browse.js";
import { calibration } from "./pages/calibration.js";
import { capture } from "./pages/capture.js";
import { review } from "./pages/review.js";
import { elevations, rig } from "./pages/rig.js";

const PAGES = { rig, calibration, capture, review, browse };
const [nav, main, jobs, prompt, errorBox] = ["nav", "main", "#jobs", "#prompt", "#error"].map((s) =>
  document.querySelector(s),
);
const places = {};
let leaving = new AbortController(),
  current = null,
  shownError = null;

function showError(error) {
  if (shownError?.message === error.message && !errorBox.hidden) return;
  shownError = error;
  fill(
    errorBox,
    h("span", null, error.message),
    button("Dismiss", () => (errorBox.hidden = true)),
  );
  errorBox.hidden = false;
}
addEventListener("error", (event) => event.error && showError(event.error));
addEventListener("unhandledrejection", (event) => showError(event.reason));

async function open() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [wanted, query] = location.hash.slice(1).split("?");
  const lab = await get("lab/contents");
  if (signal.aborted) return;
  const first = lab.rigs.length ? "rig" : lab.recordings.length ? "review" : lab.datasets.length ? "browse" : "rig";
  const name = (current = Object.hasOwn(PAGES, wanted) ? wanted : first);
  // The address holds the page's place, so that a reload or a bookmark comes back to it.
  const place = (places[name] =
    query === undefined ? (places[name] ?? {}) : Object.fromEntries(new URLSearchParams(query)));
  let saving;
  const remember = (changes) => {
    Object.assign(place, changes);
    clearTimeout(saving); // browsers refuse hundreds of changes to the address in a row
    saving = setTimeout(
      () => signal.aborted || history.replaceState(null, "", `#${name}?${new URLSearchParams(place)}`),
      400,
    );
  };
  fill(document.querySelector("#folder"), lab.name);
  fill(
    nav,
    Object.keys(PAGES).map((key) =>
      h("a", { href: `#${key}`, "aria-current": key === name && "page" }, key[0].toUpperCase() + key.slice(1)),
    ),
  );
  errorBox.hidden = true;
  const root = h(`section.${name}`);
  fill(main, root);
  const reopen = (changes) => {
    Object.assign(place, changes);
    history.replaceState(null, "", `#${name}?${new URLSearchParams(place)}`);
    return open();
  };
  await PAGES[name]({ root, lab, place, remember, reopen, signal });
}

function progressText(title, [what, done, total]) {
  const repeatsTitle = what.slice(0, 6) === title.slice(0, 6);
  return `${repeatsTitle ? "" : ` · ${what}`} ${done} / ${total}`;
}

function showJobs(running) {
  refill(jobs, running, () =>
    running.map(({ title, progress }) =>
      h(
        ".job",
        null,
        h("span", null, h("b", null, title), progress ? progressText(title, progress) : "…"),
        progress && h("progress", { value: progress[1], max: progress[2] }),
      ),
    ),
  );
}

const readout = h("b.readout");

async function showPrompt(asked) {
  document.title = asked ? "● Your turn · viewsphere" : "viewsphere";
  prompt.hidden = !asked;
  refill(prompt, asked, () => {
    if (!asked) return [];
    prompt.className = asked.kind;
    const confirm = async () => {
      done.disabled = true;
      await post("capture/confirm", { prompt: asked.number });
    };
    const done = button(asked.kind === "step" ? "Done, continue" : "Try again", confirm, { kind: "primary" });
    // Enter or a foot switch confirms, but not where Enter means something else.
    if (current === "capture") setTimeout(() => done.focus());
    return [h("span.message", { role: "alert" }, asked.message), fill(readout), done];
  });
  if (asked?.kind === "step") {
    const seen = elevations((await get("rig/live")).sensors);
    fill(readout, seen.length > 0 && `Now ${seen[0][1].toFixed(1)}°`);
  }
}

let watched = [];
poll(null, 1000, async () => {
  const status = await get("lab/status");
  if (shownError instanceof Offline) errorBox.hidden = true;
  showJobs(status.jobs);
  await showPrompt(status.prompt);
  // Work that was begun before a reload, or that no call waits for, must not fail unseen.
  const running = status.jobs.map((job) => job.id);
  for (const id of watched.filter((id) => !running.includes(id) && !awaited.has(id))) {
    request(address("lab/job", { id })).catch(showError);
  }
  watched = running;
  return status.prompt ? 200 : undefined;
});

addEventListener("hashchange", open);
open();
