// JSON that keeps whole numbers past 2^53. The engine's own is much faster, so it takes all else.

import * as lossless from "lossless-json";

import { fromUtf8, toUtf8 } from "./bytes.js";
import { parseNumber } from "./numbers.js";

/** Sixteen digits where a number may start: not after a point or a quote. */
const MAY_ROUND = /(?:^|[\s:,[-])\d{16}/;

/** @type {(text: string) => unknown} */
export function parseJson(text) {
  if (!MAY_ROUND.test(text)) return JSON.parse(text);
  return lossless.parse(text, null, { parseNumber, onDuplicateKey: ({ newValue }) => newValue });
}

/** @param {Uint8Array} bytes */
export const readJson = (bytes) => parseJson(fromUtf8(bytes));

/** @param {unknown} value */
export function stringify(value) {
  let text;
  try {
    text = JSON.stringify(value);
  } catch (error) {
    if (!String(error).includes("BigInt")) throw error;
    text = lossless.stringify(value);
  }
  if (text === undefined) throw new TypeError(`a value of type ${typeof value} cannot be written as JSON`);
  return text;
}

/**
 * The bytes of a record's value.
 * @param {unknown} value
 */
export const writeJson = (value) => (value instanceof Uint8Array ? value : toUtf8(stringify(value)));
