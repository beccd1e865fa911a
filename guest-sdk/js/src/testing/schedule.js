// Keeps both clocks, and decides which timer or record comes next. Knows nothing of state.

/** @import { Clock } from "../../types/index.js" */

import { TIME_MAX, TIME_MIN } from "../time.js";

/** @typedef {Record<Clock, bigint>} Clocks */
/** @typedef {{ key: Uint8Array, time: bigint, value?: Uint8Array, input: number }} Arrival */
/** @typedef {{ key: Uint8Array, time: bigint, name: string, clock: Clock }} Alarm */
/** @typedef {{ record: Arrival, held: boolean } | { alarm: Alarm, refusal?: string }} Due */

/** How many timers that were set in the past may fire after one item. */
const PAST_TIMERS_MAX = 10_000;
/** The longest chain of timers that set further timers, once the input has ended. */
const CHAIN_LINKS_MAX = 10_000;

/** @type {(a: bigint, b: bigint) => bigint} */
export const later = (a, b) => (a > b ? a : b);

/** @type {<T>(a: T, b: T) => number} */
const compare = (a, b) => Number(a > b) - Number(a < b);

/** @type {(a: Alarm, b: Alarm) => number} */
const firingOrder = (a, b) =>
  compare(a.clock, b.clock) || compare(a.time, b.time) || Buffer.compare(a.key, b.key) || compare(a.name, b.name);

/**
 * The index of the first element that is not `before`.
 * @type {<T>(sorted: T[], before: (element: T) => boolean) => number}
 */
function partitionPoint(sorted, before) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (before(sorted[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Removes a timer from a queue if it is there, and returns the index at which it belongs.
 * @type {(queue: Alarm[], alarm: Alarm) => number}
 */
function vacate(queue, alarm) {
  const index = partitionPoint(queue, (other) => firingOrder(other, alarm) < 0);
  if (index < queue.length && firingOrder(queue[index], alarm) === 0) queue.splice(index, 1);
  return index;
}

export class Schedule {
  /**
   * The operator's clocks. They advance to their targets one due timer at a time.
   * @type {Clocks}
   */
  now = { "event-time": TIME_MIN, "processing-time": 0n };
  /** The times that the clocks are advancing to. */
  target = { ...this.now };
  ending = false;
  /**
   * The timers that are set. `links` is a timer's depth in a chain of timers set after the input ended.
   * @type {(Alarm & { links: number })[]}
   */
  waiting = [];

  /** @type {Alarm[]} */
  #past = [];
  /** @type {Arrival[]} */
  #held = [];
  /** @type {Arrival | undefined} */
  #incoming;
  #greatestRead = TIME_MIN;
  #pastFired = 0;
  #currentLinks = 0;

  /** @type {(clock: Clock, time: bigint) => bigint} */
  raise(clock, time) {
    return (this.target[clock] = later(this.target[clock], time));
  }

  endInput() {
    this.ending = true;
    this.raise("event-time", TIME_MAX);
  }

  /** @type {(record: Arrival, hold: boolean) => void} */
  admit(record, hold) {
    this.#greatestRead = later(this.#greatestRead, record.time);
    if (hold) {
      const index = partitionPoint(this.#held, (other) => other.time <= record.time);
      this.#held.splice(index, 0, record);
    } else {
      this.#incoming = record;
    }
  }

  /** @param {Alarm} alarm Set by the item that was given out last. */
  set(alarm) {
    const index = vacate(this.waiting, alarm);
    if (alarm.time <= this.now[alarm.clock]) {
      this.#past.splice(vacate(this.#past, alarm), 0, alarm);
    } else {
      const links = this.#currentLinks + Number(this.ending && alarm.time > this.#greatestRead);
      this.waiting.splice(index, 0, { ...alarm, links });
    }
  }

  /** @param {Alarm} alarm */
  cancel(alarm) {
    vacate(this.waiting, alarm);
    vacate(this.#past, alarm);
  }

  /** @returns {Due | undefined} */
  takeNext() {
    const past = this.#past.shift();
    if (past) {
      if (++this.#pastFired <= PAST_TIMERS_MAX) return { alarm: past };
      return { alarm: past, refusal: `one item led to over ${PAST_TIMERS_MAX} timers in the past` };
    }
    this.#pastFired = this.#currentLinks = 0;

    const releasing = this.#held.length > 0 && this.#held[0].time <= this.target["event-time"];
    const alarm = this.#walk("event-time", releasing ? this.#held[0].time : this.target["event-time"]);
    if (alarm) {
      this.#currentLinks = alarm.links;
      if (alarm.links <= CHAIN_LINKS_MAX) return { alarm };
      return { alarm, refusal: `over ${CHAIN_LINKS_MAX} timers in a row were set after the end of input` };
    }
    if (releasing) return { record: this.#held.splice(0, 1)[0], held: true };

    const onWallClock = this.#walk("processing-time", this.target["processing-time"]);
    if (onWallClock) return { alarm: onWallClock };
    const record = this.#incoming;
    this.#incoming = undefined;
    return record && { record, held: false };
  }

  /**
   * Moves a clock towards `until`, but stops at the first timer on the way and takes it.
   * @param {Clock} clock
   * @param {bigint} until
   */
  #walk(clock, until) {
    const index = partitionPoint(this.waiting, (other) => other.clock < clock);
    const first = this.waiting.at(index);
    const due = first?.clock === clock && first.time <= until ? this.waiting.splice(index, 1)[0] : undefined;
    this.now[clock] = later(this.now[clock], due?.time ?? until);
    return due;
  }
}
