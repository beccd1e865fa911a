// The harness's state, with expiry and an undo log. Knows nothing of items.

/** @import { Declaration, Direction, Entry } from "../../types/host.js" */
/** @import { Clock } from "../../types/index.js" */
/** @import { Clocks } from "./schedule.js" */

import { later } from "./schedule.js";

/**
 * `part` is a map's key, a list element's number, or empty for a value.
 * @typedef {{ part: Uint8Array, value: Uint8Array, expiry?: { clock: Clock, time: bigint } }} Cell
 * @typedef {{ state: string, key: Uint8Array, cells: Map<string, Cell> }} Table
 */

const PAGE_BYTES_MAX = 1 << 20;

/** @param {Uint8Array} bytes */
const hex = (bytes) => Buffer.from(bytes).toString("hex");

/** @type {(cell: Cell, now: Clocks) => boolean} */
const isLive = ({ expiry }, now) => !expiry || now[expiry.clock] < expiry.time;

export class Store {
  /** @type {Map<string, Table>} */
  #tables = new Map();
  /** @type {(() => void)[]} */
  #undo = [];

  /** @type {(declaration: Declaration, key: Uint8Array, now: Clocks) => View} */
  view(declaration, key, now) {
    const id = `${declaration.name}/${hex(key)}`;
    const table = this.#tables.get(id) ?? { state: declaration.name, key, cells: new Map() };
    this.#tables.set(id, table);
    return new View(table.cells, declaration.ttl, now, this.#undo);
  }

  commit() {
    this.#undo.length = 0;
  }

  rollBack() {
    for (const undo of this.#undo.splice(0).reverse()) undo();
  }

  /**
   * Converts or drops every live value, keeping its expiry. Changes nothing if `convert` throws.
   * @param {Clocks} now
   * @param {(entry: Omit<Entry, "version">) => Uint8Array | undefined} convert
   */
  rewrite(now, convert) {
    const tables = new Map();
    for (const [id, { state, key, cells }] of this.#tables) {
      const converted = new Map();
      for (const [name, cell] of cells) {
        const value = isLive(cell, now) && convert({ state, key, mapKey: cell.part, value: cell.value });
        if (value) converted.set(name, { ...cell, value });
      }
      tables.set(id, { state, key, cells: converted });
    }
    this.#tables = tables;
  }
}

/** One state of one key, at one moment. */
export class View {
  /**
   * @param {Map<string, Cell>} cells
   * @param {Declaration["ttl"]} ttl
   * @param {Clocks} now
   * @param {(() => void)[]} undo
   */
  constructor(cells, ttl, now, undo) {
    this.cells = cells;
    this.ttl = ttl;
    this.now = now;
    this.undo = undo;
  }

  /** @param {Uint8Array} part */
  get(part) {
    const cell = this.cells.get(hex(part));
    if (!cell || !isLive(cell, this.now)) return undefined;
    this.#noteRead(cell);
    return cell.value.slice();
  }

  /** @type {(part: Uint8Array, value: Uint8Array) => void} */
  put(part, value) {
    let expiry;
    if (this.ttl) {
      const renewed = this.now[this.ttl.clock] + this.ttl.millis;
      expiry = { clock: this.ttl.clock, time: later(renewed, this.cells.get(hex(part))?.expiry?.time ?? renewed) };
    }
    this.#change(hex(part), { part, value, expiry });
  }

  /** @param {Uint8Array} part */
  remove(part) {
    this.#change(hex(part), undefined);
  }

  clear() {
    for (const name of [...this.cells.keys()]) this.#change(name, undefined);
  }

  /** The entries in order. Reading them here renews no TTL. */
  live() {
    const live = [...this.cells].filter(([, cell]) => isLive(cell, this.now));
    return live.sort(([a], [b]) => (a < b ? -1 : 1)).map(([, cell]) => cell);
  }

  /**
   * Like the host, it reports a full page as cut short without looking further.
   * @param {Uint8Array | undefined} start
   * @param {Uint8Array | undefined} end
   * @param {Direction} direction
   * @param {number} limit
   */
  page(start, end, direction, limit) {
    const inRange = this.live().filter(
      ({ part }) => (!start || Buffer.compare(start, part) <= 0) && (!end || Buffer.compare(part, end) < 0),
    );
    const cells = [];
    let bytes = 0;
    for (const cell of direction === "ascending" ? inRange : inRange.reverse()) {
      this.#noteRead(cell);
      cells.push(cell);
      bytes += cell.part.length + cell.value.length;
      if (cells.length >= limit || bytes > PAGE_BYTES_MAX) return { cells, more: true };
    }
    return { cells, more: false };
  }

  /** @param {Cell} cell */
  #noteRead(cell) {
    if (this.ttl?.refreshOnRead) this.put(cell.part, cell.value);
  }

  /** @type {(name: string, cell: Cell | undefined) => void} */
  #change(name, cell) {
    const assign = (/** @type {Cell | undefined} */ to) => (to ? this.cells.set(name, to) : this.cells.delete(name));
    const before = this.cells.get(name);
    this.undo.push(() => assign(before));
    assign(cell);
  }
}
