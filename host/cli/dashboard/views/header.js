// The top of the page: which job this is, and whether it is starting, running or out of reach.

import { byId, refresh } from "../dom.js";
import { counted, duration, moment } from "../format.js";

/** @import { Status } from "../types.js" */

const PHASES = {
  starting: [
    "Starting",
    "The job is starting: it is opening its state, sources and sinks. This page will fill in by itself.",
  ],
  running: ["Running", ""],
  stopped: ["Stopped", "The job has stopped."],
  finished: ["Finished", "The job has finished: it has read all of its input."],
};

/** @type {number | null} */
let heardAt = null;

/** @type {(phase: string, label: string, notice: string) => void} */
function announce(phase, label, notice) {
  document.body.dataset.phase = phase;
  // Even over a selection: old figures must not pass for live ones.
  for (const [id, text] of Object.entries({ phase: label, notice })) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }
}

/** @param {Status} status */
export function showHeader(status) {
  const [label, notice] = PHASES[status.phase];
  heardAt = Date.now();
  announce(status.phase, label, notice);
  document.body.toggleAttribute("data-has-job", status.sources.length > 0 || "hosts" in status);
  document.title = `${status.findings.length ? `(${status.findings.length}) ` : ""}${status.job} · Tidemill`;
  refresh(byId("job"), status.job);
  const workers = status.workers > 0 && ` · ${counted(status.workers, "worker")}`;
  refresh(byId("facts"), `Up ${duration(Math.max(1, Math.floor(status.uptime_seconds)))}`, workers);
}

/** @param {string} failure */
export function showUnreachable(failure) {
  const age = heardAt === null ? "" : ` What is shown is from ${moment(heardAt)}.`;
  announce("unreachable", "Unreachable", `The job cannot be reached: ${failure}. This page keeps trying.${age}`);
}
