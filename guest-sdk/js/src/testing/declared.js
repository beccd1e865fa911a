// What an operator declared while it opened, and whether another's declarations can take over.

/** @import { Declaration } from "../../types/host.js" */
/** @import { Clock } from "../../types/index.js" */
/** @import { Alarm } from "./schedule.js" */

import { Decimal } from "../decimal.js";
import { readExactJson, writeJson } from "../json.js";
import { isObject } from "../shapes.js";

/** @typedef {"value" | "list" | "map"} Kind */

export class Declared {
  opening = true;
  /** @type {Map<string, Declaration & { kind: Kind }>} */
  states = new Map();
  /** @type {Map<string, Clock>} */
  timers = new Map();
  /** @type {Set<string>} */
  outputs = new Set();
  /** @type {Set<string>} */
  counters = new Set();
  /** @type {string[]} */
  expected = [];
  /** @type {string[] | undefined} */
  #selected;

  /** @param {string} name */
  checked(name) {
    this.#checkOpening();
    if (typeof name !== "string" || !/^[\w-]{1,64}$/.test(name)) {
      throw new Error(`the name ${JSON.stringify(name)} must be 1 to 64 ASCII letters, digits, \`-\` or \`_\``);
    }
    return name;
  }

  /** @param {string} name Of a state or a timer. */
  claim(name) {
    if (this.states.has(name) || this.timers.has(name)) throw new Error(`\`${name}\` is declared twice`);
    return this.checked(name);
  }

  /** @param {string[]} paths */
  select(paths) {
    this.#checkOpening();
    this.#selected = [...(this.#selected ?? []), ...paths];
  }

  /** @param {string[]} paths */
  expect(paths) {
    this.#checkOpening();
    this.expected.push(...paths);
  }

  /**
   * Leaves out the fields that were not selected, as the host may.
   * @param {Uint8Array | undefined} bytes
   */
  project(bytes) {
    if (!bytes || !this.#selected) return bytes;
    try {
      return writeJson(cut(readExactJson(bytes), this.#selected));
    } catch {
      return bytes;
    }
  }

  /**
   * @param {Declared} next
   * @param {Alarm[]} pending
   */
  checkSuccessor(next, pending) {
    for (const [name, before] of this.states) {
      const after = next.states.get(name) ?? before;
      if (after.kind !== before.kind) throw new Error(`state \`${name}\` changes its kind`);
      if (after.version < before.version) {
        throw new Error(`state \`${name}\` would fall from version ${before.version} to ${after.version}`);
      }
      if (before.ttl && after.ttl && before.ttl.clock !== after.ttl.clock) {
        throw new Error(`state \`${name}\` changes its clock`);
      }
    }
    for (const [name, clock] of this.timers) {
      if ((next.timers.get(name) ?? clock) !== clock) throw new Error(`timer \`${name}\` changes its clock`);
    }
    const orphan = pending.find(({ name }) => !next.timers.has(name));
    if (orphan) throw new Error(`timer \`${orphan.name}\` is set, and the new operator does not declare it`);
  }

  #checkOpening() {
    if (!this.opening) throw new Error("declarations are made while the operator opens, not inside a handler");
  }
}

/** @type {(value: unknown, paths: string[]) => unknown} */
function cut(value, paths) {
  if (!isObject(value) || value instanceof Decimal) return value;
  const members = Object.entries(value).flatMap(([name, inner]) => {
    if (paths.includes(name)) return [[name, inner]];
    const below = paths.filter((path) => path.startsWith(`${name}.`)).map((path) => path.slice(name.length + 1));
    return below.length > 0 ? [[name, cut(inner, below)]] : [];
  });
  return Object.fromEntries(members);
}
