// The SDK's rule for whole numbers: a `number` where that is exact, and a `bigint` past 2^53.

import { expected } from "./errors.js";

/** @param {bigint} whole */
export function narrow(whole) {
  const number = Number(whole);
  return Number.isSafeInteger(number) ? number : whole;
}

const WHOLE = /^[-+]?\d+$/;
const DECIMAL = /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i;

/**
 * Stricter than `Number`, which reads "" as 0 and "0x10" as 16. Gives NaN for other text.
 * @param {string} text
 */
export function parseNumber(text) {
  if (WHOLE.test(text)) return narrow(BigInt(text));
  return DECIMAL.test(text) ? Number(text) : NaN;
}

const WITH_COMMA = /^[-+]?\d+(\.\d+)*,\d+$/;

/** @param {unknown} found */
export function notANumber(found) {
  const error = expected("a number", found);
  if (typeof found === "string" && WITH_COMMA.test(found.trim())) {
    error.message += '; if the comma is a decimal mark, set `decimal = ","` on the CSV source';
  }
  return error;
}
