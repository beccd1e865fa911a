// The form that looks up one key's state, timers and held records, and its answer, which stays until the next lookup.

import { ask } from "../api.js";
import { byId, html, refresh } from "../dom.js";
import { UNKNOWN, count, dateTime, moment } from "../format.js";
import { rawFields } from "../json.js";
import { fold, note, table } from "../widgets.js";

/** @import { Found, Status } from "../types.js" */

/** A lookup scans all timers, of which a job may have many millions. */
const PATIENCE_MS = 120_000;
/** An answer may hold megabytes, which would stall the page. */
const [ROWS_MAX, VALUE_CHARS_MAX] = [500, 4000];

const keyInput = /** @type {HTMLInputElement} */ (byId("lookup-key"));
const onlyMenu = /** @type {HTMLSelectElement} */ (byId("lookup-only"));
/** The job refuses lookups then, which is no fault. */
let isOnTrial = false;
/** A host of a cluster searches only its own tasks. */
let isHost = false;

/** @param {string} line */
function entryOf(line) {
  const fields = rawFields(line);
  /** @param {string} name */
  const text = (name) => String(JSON.parse(fields.get(name) ?? '""'));
  /** @param {string} name */
  const jsonOrHex = (name) => fields.get(name) ?? (fields.has(`${name}_hex`) ? `0x${text(`${name}_hex`)}` : null);
  const value = jsonOrHex("value") ?? UNKNOWN;
  const queued = fields.has("held") ? "held record" : fields.has("timer") ? "timer" : null;
  const place = queued ? `${queued} for ${dateTime(Number(fields.get("time")))}` : fields.get("index");
  return {
    state: queued === "held record" ? text("operator") : `${text("operator")}.${text(queued ?? "state")}`,
    place: place ?? jsonOrHex("map_key") ?? UNKNOWN,
    value: value.length > VALUE_CHARS_MAX ? `${value.slice(0, VALUE_CHARS_MAX)}… (cut short)` : value,
    expires: fields.has("expires") ? dateTime(Number(fields.get("expires"))) : queued ? UNKNOWN : "never",
  };
}

/** @type {(key: string, found: Found) => HTMLElement[]} */
function answer(key, { lines, is_cut_short }) {
  const named = html("code", {}, key || '""');
  const when = moment(Date.now()) + (isHost ? " in this host's tasks" : "");
  if (lines.length === 0) return [note("The key ", named, ` had no state, timer or held record at ${when}.`)];
  const entries = lines.slice(0, ROWS_MAX).map(entryOf);
  const amount = `${is_cut_short ? "over " : ""}${count(lines.length)} ${lines.length === 1 ? "entry" : "entries"}`;
  const isPartial = is_cut_short || entries.length < lines.length;
  const rest = [
    ` The first ${count(entries.length)} are shown; `,
    html("code", {}, "tidemill state export"),
    " gives all.",
  ];
  return [
    note("The key ", named, ` had ${amount} at ${when}.`, ...(isPartial ? rest : [])),
    table(entries, "", [
      ["State", "name", (entry) => entry.state],
      ["Entry", "code wrap place", (entry) => entry.place],
      ["Value", "code wrap value", (entry) => fold(entry.value)],
      ["Expires", "number faint expiry", (entry) => entry.expires],
    ]),
  ];
}

export function startLookup() {
  const [entries, button] = [byId("entries"), byId("lookup-submit")];
  byId("lookup").addEventListener("submit", async (event) => {
    event.preventDefault();
    // The server takes one lookup at a time. A disabled button would lose the keyboard's focus.
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    const key = keyInput.value;
    entries.replaceChildren(note("Looking…"));
    const outcome = await ask("state", PATIENCE_MS, { key, only: onlyMenu.value });
    button.ariaDisabled = "false";
    if ("answer" in outcome) entries.replaceChildren(...answer(key, outcome.answer));
    else if (isOnTrial) entries.replaceChildren(note(`Not now: ${outcome.failure}`));
    else entries.replaceChildren(html("p", { class: "note bad" }, `The lookup failed: ${outcome.failure}`));
  });
}

/** @param {Status} status */
export function offerStates({ operators, phase, trial, hosts }) {
  isOnTrial = Boolean(trial);
  isHost = Boolean(hosts);
  // A job that is starting again lists no operators, which would lose the reader's choice.
  if (phase === "starting") return;
  const names = operators.flatMap(({ name, states }) => [name, ...states.map((state) => `${name}.${state.name}`)]);
  const chosen = onlyMenu.value;
  const options = names.map((name) => html("option", { value: name }, name));
  refresh(onlyMenu, html("option", { value: "" }, "All operators"), ...options);
  if (onlyMenu.value !== chosen) onlyMenu.value = names.includes(chosen) ? chosen : "";
}
