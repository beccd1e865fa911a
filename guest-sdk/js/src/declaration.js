// Describes a state to the host, encodes its values, and migrates them to a new version.

/** @import { Declaration, Entry } from "../types/host.js" */
/** @import { MapKey, Reader, Shape } from "../types/index.js" */

import { at, expected, messageOf } from "./errors.js";
import { decode, encode } from "./msgpack.js";
import { decodeKey, encodeKey } from "./ordered.js";
import { isObject, readerOf, readStrictly, t } from "./shapes.js";
import { toMillis } from "./time.js";

export const DROP = Symbol("DROP");

export const readClock = t.optional(t.oneOf("event-time", "processing-time"), "event-time");

/** @type {Reader<(...values: any[]) => unknown>} */
export function readFunction(value) {
  if (typeof value === "function") return value;
  throw expected("a function", value);
}

/** @param {unknown} value */
function readTtl(value) {
  const shape = { after: toMillis, clock: readClock, refreshOnRead: t.optional(t.boolean, false) };
  const { after, clock, refreshOnRead } = readStrictly(shape, isObject(value) ? value : { after: value });
  if (after <= 0) throw expected("a duration above zero", after);
  return { millis: BigInt(after), clock, refreshOnRead };
}

/** @param {unknown} value */
function readVersion(value) {
  const version = t.integer(value);
  if (version < 0 || version >= 2 ** 32) throw expected("a version from 0 to 2^32 - 1", value);
  return version;
}

const OPTIONS = {
  ttl: t.optional(readTtl),
  version: t.optional(readVersion, 1),
  migrate: t.optional(t.dictionary(readFunction), {}),
};

/** Values are checked against the shape on both write and read, so nothing unreadable is stored. */
export class DeclaredState {
  #read;
  #readKey;
  #migrations;

  /**
   * @param {string} name
   * @param {Shape} shape
   * @param {unknown} options
   * @param {Reader<MapKey>} [readKey]
   */
  constructor(name, shape, options = {}, readKey = (key) => key) {
    this.place = `state \`${name}\``;
    try {
      const { ttl, version, migrate } = readStrictly(OPTIONS, options);
      // A migration from the current version would run on every swap, over values that it has already converted.
      const circular = Object.keys(migrate).find((from) => !(Number(from) < version));
      if (circular)
        throw new Error(`it has version ${version}, so it cannot migrate from ${circular}; raise its version`);
      /** @type {Reader<unknown>} */
      const read = readerOf(/** @type {Reader<unknown>} */ (shape));
      this.#read = read;
      this.#readKey = readerOf(readKey);
      this.#migrations = migrate;
      /** @type {Declaration} */
      this.declaration = { name, version, encoding: "msgpack", ttl };
    } catch (error) {
      throw at(this.place, error);
    }
  }

  /** @param {unknown} value */
  encode(value) {
    try {
      return encode(this.#read(value));
    } catch (error) {
      throw at(this.place, error);
    }
  }

  /** @type {(bytes: Uint8Array | undefined) => any} */
  decode(bytes) {
    try {
      return bytes && this.#read(decode(bytes));
    } catch (error) {
      throw at(this.place, error);
    }
  }

  /** @param {unknown} key */
  encodeKey(key) {
    try {
      return encodeKey(this.#readKey(key));
    } catch (error) {
      throw at(`a key of ${this.place}`, error);
    }
  }

  /** @type {(bytes: Uint8Array) => any} */
  decodeKey(bytes) {
    try {
      return this.#readKey(decodeKey(bytes));
    } catch (error) {
      throw at(`a key of ${this.place}`, error);
    }
  }

  /** @type {(entry: Entry) => Uint8Array | undefined} */
  carryOver({ version, mapKey, value }) {
    const convert = this.#migrations[version];
    // Without a migration the value stays as stored, so fields that this module does not know survive a rollback.
    let carried = value;
    try {
      if (convert) {
        const converted = convert(decode(value));
        if (converted === DROP) return undefined;
        carried = encode(this.#read(converted));
      } else {
        this.#checkReadable(version, value);
      }
    } catch (error) {
      throw at(`${this.place} version ${version}`, error);
    }
    if (mapKey) this.decodeKey(mapKey);
    return carried;
  }

  /** @type {(version: number, value: Uint8Array) => void} */
  #checkReadable(version, value) {
    try {
      this.#read(decode(value));
    } catch (cause) {
      const raise = version === this.declaration.version ? "raise the state's version and " : "";
      throw new TypeError(`${messageOf(cause)}; ${raise}add \`migrate: { ${version}: (old) => ... }\``, { cause });
    }
  }
}
