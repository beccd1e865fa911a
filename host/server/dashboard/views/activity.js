// The lists of what has happened lately: checkpoints, savepoints and swaps, and dead letters.

import { byId, html, refresh } from "../dom.js";
import { UNKNOWN, bytes, count, counted, duration, moment } from "../format.js";
import { fold, note, prose, table, tag } from "../widgets.js";

/** @import { Child } from "../dom.js" */
/** @import { Checkpoint, DeadLetter, JournalEntry, Routes } from "../types.js" */

/** @type {Record<JournalEntry["kind"], [title: string, tone: string]>} */
const EVENTS = { savepoint: ["Savepoint", ""], swap: ["Swap", "good"], "refused-swap": ["Refused swap", "bad"] };

/** @param {...Child} words */
const aside = (...words) => html("div", { class: "faint" }, ...words);

/** @type {(entry: JournalEntry) => Child[]} */
function describe(entry) {
  switch (entry.kind) {
    case "savepoint":
      return [`${bytes(entry.bytes)} to `, html("code", {}, entry.place)];
    case "swap":
      return [
        ...entry.changes.map((change) => html("div", {}, ...prose(change))),
        aside(
          `${counted(entry.migrated_values, "value")} migrated`,
          ...(entry.savepoint === null ? [] : ["; the state from before is in ", html("code", {}, entry.savepoint)]),
        ),
      ];
    case "refused-swap":
      return [fold(entry.cause)];
  }
}

/** @param {Checkpoint[]} checkpoints */
const checkpointTable = (checkpoints) =>
  table(checkpoints, "No checkpoint has been taken yet.", [
    ["Time", "time", (checkpoint) => moment(checkpoint.taken_at)],
    ["Number", "number", (checkpoint) => String(checkpoint.id)],
    ["Took", "number", ({ duration_seconds: took }) => (took === null ? UNKNOWN : duration(took))],
    ["Size", "number", (checkpoint) => bytes(checkpoint.bytes)],
    ["Uploaded", "number", ({ uploaded_bytes: sent }) => (sent === null ? UNKNOWN : bytes(sent))],
  ]);

/** @param {JournalEntry[]} journal */
const journalTable = (journal) =>
  table(journal, "There has been no savepoint or swap.", [
    ["Time", "time", (entry) => moment(entry.at)],
    ["Event", "", (entry) => tag(...EVENTS[entry.kind])],
    ["Details", "wrap", describe],
  ]);

/** @param {DeadLetter[]} letters */
const deadLetterTable = (letters) =>
  table(letters, "No record has failed since this process started.", [
    ["Time", "time", (letter) => moment(letter.at)],
    ["Where", "wrap origin", (letter) => [html("div", {}, ...prose(letter.stage)), aside(letter.origin)]],
    ["Error", "wrap error", (letter) => fold(letter.error)],
    ["Record", "wrap code record", (letter) => fold(letter.record ?? UNKNOWN)],
  ]);

/** @param {Routes["activity"]} activity */
function deadLetterCount({ dead_letters: { length: shown }, dead_letters_total: total, dead_letters_place: place }) {
  if (total === 0 || place === null) return null;
  return note(`Showing ${count(shown)} of ${count(total)}. Checkpoints write them all to `, html("code", {}, place));
}

/** @param {Routes["activity"]} activity */
export function showActivity(activity) {
  const { checkpoints, journal, dead_letters } = activity;
  refresh(byId("dead-letter-count"), deadLetterCount(activity));
  refresh(byId("checkpoints"), checkpointTable(checkpoints));
  refresh(byId("journal"), journalTable(journal));
  refresh(byId("dead-letters"), deadLetterTable(dead_letters));
}
