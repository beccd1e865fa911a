// The banners for services that do not answer: which, since when, and why.

import { byId, html, refresh } from "../dom.js";
import { duration, moment } from "../format.js";
import { prose } from "../widgets.js";

/** @import { Outage, Status } from "../types.js" */

/** A start that moves further than this belongs to another outage. */
const DRIFT_MAX_MS = 5000;

/**
 * When each outage began, by its place. The server gives whole seconds, so a start that was worked out anew each time
 * would flicker.
 * @type {Map<string, number>}
 */
let starts = new Map();

/** @type {(outage: Outage, now: number) => number} */
function startOf({ place, seconds }, now) {
  const estimate = now - seconds * 1000;
  const known = starts.get(place);
  return known !== undefined && Math.abs(estimate - known) < DRIFT_MAX_MS ? known : estimate;
}

/** @type {(outage: Outage, now: number) => HTMLElement} */
function banner(outage, now) {
  const { place, cause, isElsewhere } = outage;
  const start = startOf(outage, now);
  const details = [
    `Since ${moment(start)}, for ${duration(Math.max(1, Math.round((now - start) / 1000)))}.`,
    isElsewhere && "A host of the cluster reports this.",
    "It is being tried again, and nothing is lost.",
    place.startsWith("topic ") && "Lag leaves out what a topic receives while it is unavailable.",
  ];
  return html(
    "div",
    { class: "outage bad" },
    html("h2", {}, "Outage: ", ...prose(place), " is unavailable"),
    html("p", { class: "since" }, details.filter(Boolean).join(" ")),
    html("p", { class: "cause" }, "The cause: ", ...prose(cause)),
  );
}

/** @param {Status} status */
export function showOutages({ outages, at }) {
  starts = new Map(outages.map((outage) => [outage.place, startOf(outage, at)]));
  refresh(byId("outages"), ...outages.map((outage) => banner(outage, at)));
}
