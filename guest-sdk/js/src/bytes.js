// Text as UTF-8, and the WIT's packed keys and values.

/** @import { Pairs } from "../types/host.js" */

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** @param {string} text */
export const toUtf8 = (text) => encoder.encode(text);

/** @param {Uint8Array} bytes */
export const fromUtf8 = (bytes) => decoder.decode(bytes);

/** @type {(pairs: Pairs, index: number) => Uint8Array} */
export const keyAt = (pairs, index) => pairs.data.subarray(index && pairs.valueEnds[index - 1], pairs.keyEnds[index]);

/** @type {(pairs: Pairs, index: number) => Uint8Array} */
export const valueAt = (pairs, index) => pairs.data.subarray(pairs.keyEnds[index], pairs.valueEnds[index]);
