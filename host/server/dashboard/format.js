// Writes numbers, sizes and times for people to read.

/** @import { Source } from "./types.js" */

export const UNKNOWN = "–";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const RUNS_MAX = 8;

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const compact = (value) => COMPACT.format(Math.round(value * 100) / 100);

/** @param {number} perSecond */
export const rate = (perSecond) => `${compact(perSecond)}/s`;

/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  return `${THREE_DIGITS.format(value / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.9995) return `${THREE_DIGITS.format(Math.round(seconds * 1e4) / 10)} ms`;
  if (seconds < 10) return `${Math.round(seconds * 10) / 10} s`;
  const whole = Math.round(seconds);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(whole / unit));
  if (days) return `${count(days)} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${whole % 60} s` : `${whole} s`;
}

/** @param {Source} source */
export function lag({ lag, lag_unit }) {
  if (lag === null) return UNKNOWN;
  return lag_unit === "bytes" ? bytes(lag) : `${compact(lag)} ${lag === 1 ? "record" : "records"}`;
}

/** @param {Source} source */
export const exactLag = (source) =>
  source.lag !== null && source.lag_unit === "records" ? counted(source.lag, "record") : lag(source);

/**
 * Ascending numbers, with each run as a range: "0–3, 7".
 * @param {number[]} numbers
 */
export const ranges = (numbers) => runs(numbers).join(", ");

/** @param {number[]} numbers */
function runs(numbers) {
  const firsts = numbers.filter((number, index) => numbers[index - 1] !== number - 1);
  const lasts = numbers.filter((number, index) => numbers[index + 1] !== number + 1);
  return firsts.map((first, index) => (first === lasts[index] ? `${first}` : `${first}–${lasts[index]}`));
}

/**
 * The same for a sentence, which has room for only a few: "tasks 0–3, 7".
 * @param {number[]} numbers
 */
export function taskList(numbers) {
  const all = runs(numbers);
  const rest = all.length > RUNS_MAX ? ` and others, ${count(numbers.length)} in all` : "";
  return `${numbers.length === 1 ? "task" : "tasks"} ${all.slice(0, RUNS_MAX).join(", ")}${rest}`;
}

// Every time is in UTC, as in the log and in the messages that the page quotes.

/**
 * A time of day, for an axis that has no room for the zone.
 * @param {number} millis
 */
export const clock = (millis) => new Date(millis).toISOString().slice(11, 19);

/**
 * A date and a time. Records may hold times that no calendar does.
 * @param {number} millis
 */
export function dateTime(millis) {
  const date = new Date(millis);
  if (Number.isNaN(date.getTime())) return `${millis} ms`;
  return date.toISOString().replace(/T(.{8}).*/, " $1 UTC");
}

/**
 * The same, without the date if it is today's.
 * @param {number} millis
 */
export function moment(millis) {
  const today = dateTime(Date.now()).split(" ")[0];
  return dateTime(millis).replace(`${today} `, "");
}
