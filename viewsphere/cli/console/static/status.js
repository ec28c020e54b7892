// What every page shows of the server's work: running jobs, Stop, and the steps that wait for the operator.

import { address, awaited, Offline, folded, get, poll, post, request } from "./api.js";
import { button, fill, fixed, h, refill } from "./dom.js";
import { lasting, standing } from "./messages.js";
import { reworded } from "./wording.js";

const [jobs, stop, prompt] = ["#jobs", "#stop", "#prompt"].map((name) => document.querySelector(name));
const readout = h("b.readout");
let status = { jobs: [] };

function progressText(title, [what, done, total]) {
  const repeatsTitle = what.slice(0, 6) === title.slice(0, 6);
  return `${repeatsTitle ? "" : ` · ${what}`} ${done} / ${total}`;
}

const jobLine = ({ title, progress }) =>
  h(
    ".job",
    null,
    h("span", null, h("b", null, title), progress ? progressText(title, progress) : "…"),
    progress && h("progress", { value: progress[1], max: progress[2] }),
  );

/** Confirms the step on show, if there is one. A held key confirms no further one. */
export async function confirmStep(event) {
  if (!status.prompt || event.repeat) return;
  await post("capture/confirm", { prompt: status.prompt.number });
  await showStatus();
}

function showPrompt(asked) {
  document.title = asked ? "● Your turn · viewsphere" : "viewsphere";
  prompt.hidden = !asked;
  prompt.className = asked?.request.kind ?? "";
  refill(prompt, asked?.number ?? null, () => {
    if (!asked) return [];
    const label = asked.request.kind === "step" ? "Done, continue" : "Try again";
    return [
      h("span.message", { role: "alert" }, reworded(asked.request.message)),
      readout,
      asked.can_photograph && button("Measure", () => post("capture/photograph"), { title: "Fires the camera" }),
      button(label, confirmStep, { kind: "primary", once: true }),
    ];
  });
  fill(
    readout,
    asked?.elevation != null && `${asked.can_photograph ? "Measured" : "Now"} ${fixed(asked.elevation, 1, "°")}`,
  );
}

export const showStatus = folded(async () => {
  const before = status;
  status = await get("lab/status");
  refill(jobs, status.jobs, () => status.jobs.map(jobLine));
  stop.hidden = !status.turning;
  stop.textContent = status.activity === "Capture" ? "Stop the capture" : "Stop the table";
  showPrompt(status.prompt);
  // Work that was begun before a reload, or that no call waits for, must not fail unseen.
  for (const { id, title } of before.jobs) {
    if (awaited.has(id) || status.jobs.some((job) => job.id === id)) continue;
    request(address("lab/job", { id })).catch(
      (error) => error instanceof Offline || lasting(title, `${title} has failed. ${error.message}`),
    );
  }
  // Trying it again supersedes the failure.
  for (const { title } of status.jobs) standing(title, null);
});

export function watchStatus() {
  stop.addEventListener("click", () => post("rig/stop").then(showStatus));
  // Before any form or dialog sees the key.
  addEventListener("keydown", (event) => event.key === "Escape" && post("rig/halt"), { capture: true });
  poll(null, 1000, async () => {
    await showStatus();
    return status.prompt ? 200 : undefined;
  });
}
