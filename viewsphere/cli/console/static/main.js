// The frame round the pages: the tabs, the address, and the folder's contents.

import { Offline, get, poll } from "./api.js";
import { fill, h } from "./dom.js";
import { passing } from "./messages.js";
import { browse } from "./pages/browse.js";
import { calibration } from "./pages/calibration.js";
import { capture } from "./pages/capture.js";
import { importing } from "./pages/import.js";
import { review } from "./pages/review.js";
import { rig } from "./pages/rig.js";
import { watchStatus } from "./status.js";
import { setRoot } from "./wording.js";

const PAGES = { rig, calibration, capture, import: importing, review, browse };
/** The folder is searched again this often, but for at most this share of the time. */
const SEARCH_MILLISECONDS = 2000,
  SEARCH_SHARE = 0.05;
const [nav, main] = ["nav", "main"].map((name) => document.querySelector(name));
const places = {};
let leaving = new AbortController(),
  /** Null until a page has reached the server. */
  page = null,
  opening = 0;

const showError = (error) => error instanceof Offline || passing(error.message);
addEventListener("error", (event) => event.error && showError(event.error));
addEventListener("unhandledrejection", (event) => showError(event.reason));

const firstPage = (lab) =>
  lab.rigs.length
    ? "rig"
    : lab.recordings.length
      ? "review"
      : lab.datasets.length
        ? "browse"
        : lab.sources.length
          ? "import"
          : "rig";

async function show(signal) {
  const [wanted, query] = location.hash.slice(1).split("?");
  opening += 1;
  const lab = await get("lab/contents").finally(() => (opening -= 1));
  if (signal.aborted) return;
  const name = Object.hasOwn(PAGES, wanted) ? wanted : firstPage(lab);
  // The address holds the page's place, so that a reload or a bookmark comes back to it.
  const place = (places[name] =
    query === undefined ? (places[name] ?? {}) : Object.fromEntries(new URLSearchParams(query)));
  const writeAddress = () => signal.aborted || history.replaceState(null, "", `#${name}?${new URLSearchParams(place)}`);
  let saving;
  const remember = (changes) => {
    Object.assign(place, changes);
    clearTimeout(saving); // browsers refuse hundreds of changes to the address in a row
    saving = setTimeout(writeAddress, 400);
  };
  const reopen = (changes) => {
    if (signal.aborted) return;
    Object.assign(place, changes);
    writeAddress();
    return open();
  };
  setRoot(lab.root);
  fill(document.querySelector("#folder"), lab.name);
  fill(
    nav,
    Object.keys(PAGES).map((key) =>
      h("a", { href: `#${key}`, "aria-current": key === name && "page" }, key[0].toUpperCase() + key.slice(1)),
    ),
  );
  const root = h(`section.${name}`);
  fill(main, root);
  // `lab` is kept up to date, and the functions in `onlab` are called when it has changed.
  await PAGES[name]((page = { root, lab, onlab: [], place, remember, reopen, signal }));
}

async function open() {
  leaving.abort();
  try {
    await show((leaving = new AbortController()).signal);
  } catch (error) {
    if (!(error instanceof Offline)) throw error;
    page = null;
  }
}

async function followFolder() {
  const [shown, start] = [page, performance.now()];
  const lab = await get("lab/contents");
  if (opening || page !== shown) return;
  if (page?.lab.root !== lab.root) open();
  else if (JSON.stringify(lab) !== JSON.stringify(page.lab)) {
    Object.assign(page.lab, lab);
    for (const listener of page.onlab) listener();
  }
  return Math.max(SEARCH_MILLISECONDS, (performance.now() - start) / SEARCH_SHARE);
}

addEventListener("hashchange", open);
watchStatus();
open();
setTimeout(poll, SEARCH_MILLISECONDS, null, SEARCH_MILLISECONDS, followFolder);
