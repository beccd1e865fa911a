// Shapes: they check records, configs and stored values, and give TypeScript their types.

/** @import { Infer, Reader, Shape } from "../types/index.js" */

import { expected, FieldError, show } from "./errors.js";
import { narrow, parseNumber } from "./numbers.js";
import { parseDuration } from "./time.js";

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @type {<S extends Shape>(shape: S) => Reader<Infer<S>>} */
export function readerOf(shape) {
  if (typeof shape === "function") return /** @type {Reader<any>} */ (shape);
  if (!isObject(shape)) throw expected("a shape, such as `t.number` or `{ amount: t.number }`", shape);
  const fields = Object.entries(shape).map(([path, inner]) => {
    const step = `.${path}`;
    return { path, step, segments: path.split("."), read: readAt(step, readerOf, inner) };
  });
  return (value) => {
    if (!isObject(value)) throw expected("an object", value);
    /** @type {any} */
    const result = {};
    for (let index = 0; index < fields.length; index++) {
      const { path, step, segments, read } = fields[index];
      const nested = segments.length > 1 ? segments.reduce(member, value) : undefined;
      result[path] = readAt(step, read, nested ?? member(value, path));
    }
    return result;
  };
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

/** @type {(value: any, name: string) => any} */
const member = (value, name) =>
  typeof value === "object" && value !== null && Object.hasOwn(value, name) ? value[name] : undefined;

/** @type {<T>(step: string, read: Reader<T>, value: unknown) => T} */
function readAt(step, read, value) {
  try {
    return read(value);
  } catch (error) {
    throw new FieldError(step, error);
  }
}

/** @type {Reader<number | bigint>} */
function numeric(value) {
  const number = typeof value === "string" ? parseNumber(value.trim()) : value;
  if (Number.isFinite(number)) return number;
  if (typeof number === "bigint") return narrow(number);
  throw expected("a number", value);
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
    const fresh = () => /** @type {any} */ (typeof fallback === "object" ? structuredClone(fallback) : fallback);
    return (/** @type {unknown} */ value) => (value === undefined || value === null ? fresh() : read(value));
  },

  oneOf(...words) {
    return (value) => {
      if (words.includes(value)) return value;
      throw expected(`one of ${words.map(show).join(", ")}`, value);
    };
  },

  array(element) {
    const read = readerOf(element);
    return (value) => {
      if (!Array.isArray(value)) throw expected("an array", value);
      return value.map((found, index) => readAt(`[${index}]`, read, found));
    };
  },

  tuple(...elements) {
    const readers = elements.map(readerOf);
    return (value) => {
      if (!Array.isArray(value) || value.length !== readers.length) {
        throw expected(`an array of length ${readers.length}`, value);
      }
      return /** @type {any} */ (readers.map((read, index) => readAt(`[${index}]`, read, value[index])));
    };
  },

  dictionary(shape) {
    const read = readerOf(shape);
    return (value) => {
      if (!isObject(value)) throw expected("an object", value);
      return Object.fromEntries(Object.entries(value).map(([name, found]) => [name, readAt(`.${name}`, read, found)]));
    };
  },
};
