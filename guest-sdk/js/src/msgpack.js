// Stored values: MessagePack, with the bytes that the Rust SDK writes for the same data.

import { Decoder, Encoder } from "@msgpack/msgpack";

import { narrow } from "./numbers.js";

const encoder = new Encoder({ useBigInt64: true });
const decoder = new Decoder({ useBigInt64: true });

const UINT64 = 0xcf;
const INT64 = 0xd3;

/** @param {unknown} value */
export const encode = (value) => encoder.encode(mapLeaves(value, storable));

/** @type {(bytes: Uint8Array) => unknown} */
export function decode(bytes) {
  const value = decoder.decode(bytes);
  if (!bytes.includes(UINT64) && !bytes.includes(INT64)) return value;
  return mapLeaves(value, (leaf) => (typeof leaf === "bigint" ? narrow(leaf) : leaf));
}

/**
 * The library would write a number past 32 bits as a float, which Rust's integers refuse, and any
 * bigint in nine bytes.
 * @param {unknown} leaf
 */
function storable(leaf) {
  if (typeof leaf === "number") {
    return (leaf >= 2 ** 32 || leaf < -(2 ** 31)) && Number.isSafeInteger(leaf) ? BigInt(leaf) : leaf;
  }
  if (typeof leaf === "bigint") {
    if (leaf >= 2n ** 64n || leaf < -(2n ** 63n)) return String(leaf);
    return leaf >= 2 ** 32 || leaf < -(2 ** 31) ? leaf : Number(leaf);
  }
  if (typeof leaf === "object" && leaf !== null && !(leaf instanceof Uint8Array)) {
    throw new TypeError(`a ${leaf.constructor.name} cannot be stored; use plain objects, arrays, text and numbers`);
  }
  return leaf;
}

/** @type {(value: any, convert: (leaf: unknown) => unknown) => unknown} */
function mapLeaves(value, convert) {
  if (typeof value !== "object" || value === null) return convert(value);
  if (Array.isArray(value)) return value.map((element) => mapLeaves(element, convert));
  const prototype = Object.getPrototypeOf(value);
  if (prototype !== Object.prototype && prototype !== null) return convert(value);
  const copy = { ...value };
  for (const field in copy) {
    // The decoder refuses this name, so the value could never be read again.
    if (field === "__proto__") throw new TypeError("a field called `__proto__` cannot be stored; use a map state");
    copy[field] = mapLeaves(copy[field], convert);
  }
  return copy;
}
