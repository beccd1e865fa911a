// Value, list and map state over the host's handles. Nothing is cached, so nothing needs undoing.

/** @import { ListHandle, MapHandle, ValueHandle } from "../types/host.js" */
/** @import { ListState, MapState, Paging, Range, ValueState } from "../types/index.js" */
/** @import { DeclaredState } from "./declaration.js" */

import { keyAt, valueAt } from "./bytes.js";
import { encodeKey } from "./ordered.js";

/** Small, since many scans want only their first entry. */
const FIRST_PAGE_ENTRIES = 16;
const PAGE_ENTRIES_MAX = 1024;

/** @param {number} limit */
const grown = (limit) => Math.min(Math.max(limit, 1) * 2, PAGE_ENTRIES_MAX);

/** @type {(handle: ValueHandle, state: DeclaredState) => ValueState<any>} */
export const valueState = (handle, state) => ({
  get: () => state.decode(handle.get()),
  put: (value) => handle.put(state.encode(value)),
  clear: () => handle.clear(),
});

/** @type {(handle: ListHandle, state: DeclaredState) => ListState<any>} */
export function listState(handle, state) {
  /** @param {Paging} paging */
  function* values({ pageSize = FIRST_PAGE_ENTRIES } = {}) {
    let start;
    for (let limit = pageSize; ; limit = grown(limit)) {
      const { data, ends, next } = handle.read(start, limit);
      for (let index = 0; index < ends.length; index++) {
        yield state.decode(data.subarray(index && ends[index - 1], ends[index]));
      }
      if (next === undefined) return;
      start = next;
    }
  }

  return {
    append: (element) => handle.append(state.encode(element)),
    clear: () => handle.clear(),
    values,
    [Symbol.iterator]: values,
  };
}

/** @type {(handle: MapHandle, state: DeclaredState) => MapState<any, any>} */
export function mapState(handle, state) {
  /**
   * @param {Range} range
   * @returns {Generator<[any, any]>}
   */
  function* entries({ from, to, reverse = false, pageSize = FIRST_PAGE_ENTRIES } = {}) {
    /** @type {(Uint8Array | undefined)[]} */
    let [start, end] = [from, to].map((bound) => (bound === undefined ? undefined : encodeKey(bound)));
    for (let limit = pageSize; ; limit = grown(limit)) {
      const page = handle.scan(start, end, reverse ? "descending" : "ascending", limit);
      const count = page.keyEnds.length;
      for (let index = 0; index < count; index++) {
        yield [state.decodeKey(keyAt(page, index)), state.decode(valueAt(page, index))];
      }
      if (!page.more) return;
      const last = keyAt(page, count - 1);
      if (reverse) end = last;
      else start = new Uint8Array([...last, 0]);
    }
  }

  return {
    get: (key) => state.decode(handle.get(state.encodeKey(key))),
    has: (key) => handle.get(state.encodeKey(key)) !== undefined,
    put: (key, value) => handle.put(state.encodeKey(key), state.encode(value)),
    remove: (key) => handle.remove(state.encodeKey(key)),
    clear: () => handle.clear(),
    entries,
    [Symbol.iterator]: entries,
  };
}
