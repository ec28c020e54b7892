// Calls to the server. Slow work answers with a ticket, which is followed here until its result comes.

import { standing } from "./messages.js";

/** The server does not answer, or wants another token. The banner says so for as long as that lasts. */
export class Offline extends Error {}

/** What the call was decided on has changed on disk. */
export class Conflict extends Error {}

/** The jobs whose outcome some call is waiting for. */
export const awaited = new Set();

// The token moves from the address to the storage of this host and port, where other tabs find it too.
const printed = new URLSearchParams(location.search).get("token");
if (printed) {
  localStorage.setItem("token", printed);
  history.replaceState(null, "", location.pathname + location.hash);
}

export const address = (name, values = {}) =>
  `api/${name}?${new URLSearchParams({ ...values, token: localStorage.getItem("token") ?? "" })}`;

async function reach(url, options) {
  const response = await fetch(url, options).catch(() => null);
  const problem = !response
    ? "The console does not answer, so this page may be out of date. Start `viewsphere ui` again."
    : response.status === 401 && (await response.json()).error;
  standing(Offline, problem);
  document.body.classList.toggle("offline", Boolean(problem));
  if (problem) throw new Offline(problem);
  return response;
}

export async function request(url, options) {
  let response = await reach(url, options);
  while (response.status === 202) {
    const { job } = await response.json();
    awaited.add(job);
    response = await reach(address("lab/job", { id: job }));
  }
  if (response.ok) return response;
  const message = (await response.json().catch(() => ({}))).error ?? response.statusText;
  throw response.status === 409 ? new Conflict(message) : new Error(message);
}

export const get = async (name, values) => (await request(address(name, values))).json();

export async function post(name, values = {}) {
  const headers = { "content-type": "application/json" };
  // With `keepalive`, it arrives even if the page is closed meanwhile.
  return (
    await request(address(name), { method: "POST", headers, body: JSON.stringify(values), keepalive: true })
  ).json();
}

/**
 * Runs `work` again and again until `signal` ends it. It may return the milliseconds to its next turn.
 * An error shows until a turn succeeds.
 */
export async function poll(signal, milliseconds, work) {
  signal?.addEventListener("abort", () => standing(work, null));
  while (!signal?.aborted) {
    let pause = milliseconds;
    try {
      pause = (await work()) ?? pause;
      standing(work, null);
    } catch (error) {
      if (!signal?.aborted) standing(work, error instanceof Offline ? null : error.message);
      if (error instanceof TypeError) reportError(error); // a fault in this code
      pause = 2000;
    }
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

/** While `work` runs, further calls fold into one more run, so that a held key builds up no backlog. */
export function folded(work) {
  let running = null,
    again = false;
  const run = async () => {
    try {
      do {
        again = false;
        await work();
      } while (again);
    } finally {
      running = null;
    }
  };
  return () => {
    again = true;
    return (running ??= run());
  };
}
