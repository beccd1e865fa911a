// The SDK's rule for whole numbers: a `number` where that is exact, and a `bigint` past 2^53.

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
