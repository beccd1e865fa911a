// Shapes: they check records, configs and stored values, and give TypeScript their types.

/** @import { Infer, Reader, Shape } from "../types/index.js" */

import { Decimal } from "./decimal.js";
import { expected, FieldError, show } from "./errors.js";
import { mapLeaves } from "./leaves.js";
import { narrow, notANumber, parseNumber } from "./numbers.js";
import { find } from "./paths.js";
import { parseDuration } from "./time.js";

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @type {Reader<Decimal>} */
const decimal = (value) => Decimal.from(value);

/**
 * `t.decimal`, and the readers that hold it. Only these are given a record's long fractions as `Decimal`s.
 * @type {WeakSet<Reader<unknown>>}
 */
const exactReaders = new WeakSet([decimal]);

/** @param {Reader<unknown>} read */
export const isExact = (read) => exactReaders.has(read);

/** @type {<R extends Reader<unknown>>(parts: Reader<unknown>[], whole: R) => R} */
function holding(parts, whole) {
  if (parts.some(isExact)) exactReaders.add(whole);
  return whole;
}

/** @param {unknown} leaf */
const rounded = (leaf) => (leaf instanceof Decimal ? leaf.toNumber() : leaf);

/**
 * Wraps the readers that do not want `Decimal`s, so that they get plain numbers even if a sibling wants them.
 * @type {(parts: Reader<unknown>[]) => Reader<unknown>[]}
 */
function shielded(parts) {
  if (!parts.some(isExact)) return parts;
  return parts.map((read) => (isExact(read) ? read : (value) => read(mapLeaves(value, rounded))));
}

/** @type {<S extends Shape>(shape: S) => Reader<Infer<S>>} */
export function readerOf(shape) {
  if (typeof shape === "function") return /** @type {Reader<any>} */ (shape);
  if (!isObject(shape)) throw expected("a shape, such as `t.number` or `{ amount: t.number }`", shape);
  const paths = Object.keys(shape);
  const steps = paths.map((path) => `.${path}`);
  const readers = shielded(Object.values(shape).map((inner, index) => readAt(steps[index], readerOf, inner)));
  return holding(readers, (value) => {
    if (!isObject(value)) throw expected("an object", value);
    /** @type {any} */
    const result = {};
    for (let index = 0; index < paths.length; index++) {
      result[paths[index]] = readAt(steps[index], readers[index], find(value, paths[index]));
    }
    return result;
  });
}

/**
 * For settings, where a misspelt key would otherwise go unnoticed.
 * @type {<S extends Shape>(shape: S, value: unknown) => Infer<S>}
 */
export function readStrictly(shape, value) {
  if (isObject(shape) && isObject(value)) {
    const known = Object.keys(shape);
    const unknown = Object.keys(value).find((key) => !known.some((path) => `${path}.`.startsWith(`${key}.`)));
    if (unknown !== undefined) {
      const choices = known.map((key) => `\`${key}\``).join(", ");
      throw new TypeError(`unknown key \`${unknown}\`; ${choices ? `the keys are ${choices}` : "there are none"}`);
    }
  }
  return readerOf(shape)(value);
}

/** @type {<T>(step: string, read: Reader<T>, value: unknown) => T} */
function readAt(step, read, value) {
  try {
    return read(value);
  } catch (error) {
    throw new FieldError(step, error);
  }
}

/**
 * Copies a leaf, but not a `Decimal`. Those are immutable, and a clone of one would be an empty object.
 * @param {unknown} leaf
 */
const copyLeaf = (leaf) => (typeof leaf === "object" && !(leaf instanceof Decimal) ? structuredClone(leaf) : leaf);

/** @type {Reader<number | bigint>} */
function numeric(value) {
  const number = typeof value === "string" ? parseNumber(value.trim()) : value;
  if (Number.isFinite(number)) return number;
  if (typeof number === "bigint") return narrow(number);
  throw notANumber(value);
}

/** @type {Reader<number>} */
function number(value) {
  const found = numeric(value);
  if (typeof found === "number") return found;
  throw new RangeError(`${show(found)} is too large for a number to hold exactly; read it with \`t.bigint\``);
}

/** @type {Reader<number>} */
function integer(value) {
  const found = number(value);
  if (Number.isSafeInteger(found)) return found;
  throw expected("a whole number within 2^53", value);
}

/** @type {typeof import("../types/index.js").t} */
export const t = {
  number,
  integer,
  numeric,
  decimal,
  duration: parseDuration,

  bigint(value) {
    const found = numeric(value);
    if (typeof found === "bigint" || Number.isSafeInteger(found)) return BigInt(found);
    throw expected("a whole number", value);
  },

  boolean(value) {
    if (typeof value === "boolean") return value;
    const word = typeof value === "string" && value.trim().toLowerCase();
    if (word === "true" || word === "1") return true;
    if (word === "false" || word === "0") return false;
    throw expected("a boolean", value);
  },

  text(value) {
    if (typeof value === "string") return value;
    throw expected("text", value);
  },

  bytes(value) {
    if (value instanceof Uint8Array) return value;
    throw expected("bytes", value);
  },

  json(value) {
    if (value !== undefined) return value;
    throw expected("a value", value);
  },

  /**
   * @param {any} shape
   * @param {unknown} [fallback]
   */
  optional(shape, fallback) {
    const read = readerOf(shape);
    // A copy, so that a handler that changes it does not change what the next item reads.
    const fresh = () => /** @type {any} */ (mapLeaves(fallback, copyLeaf));
    return holding([read], (value) => (value === undefined || value === null ? fresh() : read(value)));
  },

  oneOf(...words) {
    return (value) => {
      if (words.includes(value)) return value;
      throw expected(`one of ${words.map(show).join(", ")}`, value);
    };
  },

  array(element) {
    const read = readerOf(element);
    return holding([read], (value) => {
      if (!Array.isArray(value)) throw expected("an array", value);
      return value.map((found, index) => readAt(`[${index}]`, read, found));
    });
  },

  tuple(...elements) {
    const readers = shielded(elements.map(readerOf));
    return holding(readers, (value) => {
      if (!Array.isArray(value) || value.length !== readers.length) {
        throw expected(`an array of length ${readers.length}`, value);
      }
      return /** @type {any} */ (readers.map((read, index) => readAt(`[${index}]`, read, value[index])));
    });
  },

  dictionary(shape) {
    const read = readerOf(shape);
    return holding([read], (value) => {
      if (!isObject(value)) throw expected("an object", value);
      return Object.fromEntries(Object.entries(value).map(([name, found]) => [name, readAt(`.${name}`, read, found)]));
    });
  },
};
