// Times and durations. The host's times are 64 bits wide; their two extremes are the infinities here.

import { expected } from "./errors.js";

export const TIME_MIN = -(2n ** 63n);
export const TIME_MAX = 2n ** 63n - 1n;

/** @param {bigint} time */
export function fromHostTime(time) {
  if (time === TIME_MIN) return -Infinity;
  return time === TIME_MAX ? Infinity : Number(time);
}

/** @param {number} time */
export function toHostTime(time) {
  if (Number.isSafeInteger(time)) return BigInt(time);
  if (time === Infinity) return TIME_MAX;
  if (time === -Infinity) return TIME_MIN;
  throw expected("a time in whole milliseconds since the epoch", time);
}

/** @type {Record<string, number>} */
const UNIT_MILLIS = { ms: 1, s: 1_000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** @param {unknown} text */
export function parseDuration(text) {
  let millis = NaN;
  if (typeof text === "string" && /^\s*-?(\d+\s*(ms|[smhd])\s*)+$/.test(text)) {
    const parts = [...text.matchAll(/(\d+)\s*(ms|[smhd])/g)];
    millis = parts.reduce((sum, [, count, unit]) => sum + Number(count) * UNIT_MILLIS[unit], 0);
    if (text.includes("-")) millis = 0 - millis;
  }
  if (!Number.isSafeInteger(millis)) throw expected('a duration such as "250ms", "5s", "1m", "24h" or "7d"', text);
  return millis;
}

/** @param {unknown} duration Milliseconds, or text. */
export const toMillis = (duration) => (Number.isSafeInteger(duration) ? Number(duration) : parseDuration(duration));
