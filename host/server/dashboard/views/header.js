// The top of the page and the tab's title: which job this is, and whether it is running, stopped or out of reach.

import { byId, refresh } from "../dom.js";
import { counted, duration, moment } from "../format.js";
import { besidesOutages, isProblem } from "./findings.js";

/** @import { Ending, Status } from "../types.js" */

const PHASES = {
  starting: [
    "Starting",
    "The job is starting: it is opening its state, sources and sinks. This page will fill in by itself.",
  ],
  running: ["Running", ""],
  stopped: ["Stopped", "The job has stopped."],
  finished: ["Finished", "The job has finished: it has read all of its input."],
};

/** @type {Status | null} */
let last = null;

/** @type {(phase: string, label: string, notice: string) => void} */
function announce(phase, label, notice) {
  document.body.dataset.phase = phase;
  // Even over a selection: old figures must not pass for live ones.
  for (const [id, text] of Object.entries({ phase: label, notice })) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }
  const isRunning = phase === "running";
  const hasOutage = (isRunning || phase === "starting") && Boolean(last?.outages.length);
  document.body.toggleAttribute("data-outage", hasOutage);
  const problems = isRunning && last ? last.outages.length + besidesOutages(last).filter(isProblem).length : 0;
  const title = [hasOutage ? "Outage" : !isRunning && label, last?.job, "Tidemill"].filter(Boolean).join(" · ");
  document.title = problems ? `(${problems}) ${title}` : title;
}

/** @param {Status} status */
export function showHeader(status) {
  const [label, notice] = PHASES[status.phase];
  last = status;
  const trial = status.trial ? `, with a swap on trial for ${duration(Math.ceil(status.trial.seconds_left))}` : "";
  const outage = status.outages.length ? ", in an outage" : "";
  announce(status.phase, label + outage + trial, notice);
  document.body.toggleAttribute("data-has-job", status.sources.length > 0 || "hosts" in status);
  refresh(byId("job"), status.job);
  const uptime = duration(Math.max(1, Math.floor(status.uptime_seconds)));
  const facts = [
    // A host's `uptime_seconds` is that of its oldest task, not its own.
    status.hosts ? `Served by host ${status.hosts[0].name}` : `Up ${uptime}`,
    status.workers > 0 && counted(status.workers, "worker"),
    "Times are in UTC",
  ];
  refresh(byId("facts"), facts.filter(Boolean).join(" · "));
}

/** @param {Ending} ending */
export function showEnded({ status, error }) {
  const [who, when] = [status.hosts ? "This host" : "The job", moment(status.at)];
  if (error !== null) announce("failed", "Failed", `${who} failed at ${when}: ${error}`);
  else if (status.phase === "finished")
    announce("finished", "Finished", `${who} read the last of its input at ${when}.`);
  else announce("stopped", "Stopped", `${who} stopped cleanly at ${when}. What is shown is from then.`);
}

/** @param {string} failure */
export function showUnreachable(failure) {
  const age = last === null ? "" : ` What is shown is from ${moment(last.at)}.`;
  const who = last?.hosts ? "This host" : "The job";
  announce("unreachable", "Unreachable", `${who} cannot be reached: ${failure}. This page keeps trying.${age}`);
}

export function showLocked() {
  announce("locked", "Token needed", "");
}
