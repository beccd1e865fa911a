// The WIT's imports for one instance, over the in-memory job.

/** @import { Declaration, Direction, Host, Item, Pairs } from "../../types/host.js" */
/** @import { Clock } from "../../types/index.js" */
/** @import { Declared, Kind } from "./declared.js" */
/** @import { Machine } from "./machine.js" */

const NO_BYTES = new Uint8Array();

/** @param {Uint8Array[]} pieces */
function join(pieces) {
  let end = 0;
  return {
    data: new Uint8Array(Buffer.concat(pieces)),
    ends: Uint32Array.from(pieces, ({ length }) => (end += length)),
  };
}

/** @type {(pairs: Uint8Array[][]) => Pairs} */
export function packPairs(pairs) {
  const { data, ends } = join(pairs.flat());
  return { data, keyEnds: ends.filter((_, at) => at % 2 === 0), valueEnds: ends.filter((_, at) => at % 2 === 1) };
}

/** @param {bigint} number */
function listPart(number) {
  const part = Buffer.alloc(8);
  part.writeBigUInt64BE(number);
  return part;
}

/** @type {(machine: Machine, declared: Declared) => Host["state"]} */
export function stateImports(machine, declared) {
  class State {
    /**
     * @param {Declaration} declaration
     * @param {Kind} kind
     */
    constructor(declaration, kind) {
      this.declaration = declaration;
      declared.states.set(declared.claim(declaration.name), { ...declaration, kind });
    }

    view() {
      return machine.view(this.declaration);
    }

    /** @type {(part: Uint8Array, value: Uint8Array) => void} */
    write(part, value) {
      machine.charge(part, value);
      this.view().put(part, new Uint8Array(value));
    }

    clear() {
      machine.charge();
      this.view().clear();
    }
  }

  class ValueState extends State {
    /** @param {Declaration} declaration */
    constructor(declaration) {
      super(declaration, "value");
    }

    get() {
      return this.view().get(NO_BYTES);
    }

    /** @param {Uint8Array} value */
    put(value) {
      this.write(NO_BYTES, value);
    }
  }

  class ListState extends State {
    /** @param {Declaration} declaration */
    constructor(declaration) {
      super(declaration, "list");
    }

    /** @param {Uint8Array} value */
    append(value) {
      this.write(listPart(machine.appended++), value);
    }

    /**
     * @param {bigint | undefined} start
     * @param {number} limit
     */
    read(start, limit) {
      const { cells, more } = this.view().page(listPart(start ?? 0n), undefined, "ascending", limit);
      const next = more ? Buffer.from(cells[cells.length - 1].part).readBigUInt64BE() + 1n : undefined;
      return { ...join(cells.map((cell) => cell.value)), next };
    }
  }

  class MapState extends State {
    /** @param {Declaration} declaration */
    constructor(declaration) {
      super(declaration, "map");
    }

    /** @param {Uint8Array} key */
    get(key) {
      return this.view().get(key);
    }

    /** @type {(key: Uint8Array, value: Uint8Array) => void} */
    put(key, value) {
      this.write(key, value);
    }

    /** @param {Uint8Array} key */
    remove(key) {
      machine.charge(key);
      this.view().remove(key);
    }

    /** @param {[start: Uint8Array | undefined, end: Uint8Array | undefined, Direction, limit: number]} range */
    scan(...range) {
      const { cells, more } = this.view().page(...range);
      return { ...packPairs(cells.map(({ part, value }) => [part, value])), more };
    }
  }

  class Timer {
    /**
     * @param {string} name
     * @param {Clock} clock
     */
    constructor(name, clock) {
      this.family = { name, clock };
      declared.timers.set(declared.claim(name), clock);
    }

    id() {
      return timerId(declared, this.family.name);
    }

    /** @param {bigint} time */
    set(time) {
      this.#defer("set", time);
    }

    /** @param {bigint} time */
    cancel(time) {
      this.#defer("cancel", time);
    }

    /** @type {(change: "set" | "cancel", time: bigint) => void} */
    #defer(change, time) {
      machine.charge();
      const { key, effects } = machine.item;
      effects.push(() => machine.schedule[change]({ ...this.family, key, time }));
    }
  }

  return { ValueState, ListState, MapState, Timer };
}

/** @type {(declared: Declared, name: string) => number} */
const timerId = (declared, name) => [...declared.timers.keys()].indexOf(name);

/** @type {(machine: Machine, declared: Declared, inputs: string[]) => Host["flow"]} */
export function flowImports(machine, declared, inputs) {
  class Output {
    /** @param {string} name */
    constructor(name) {
      this.name = declared.checked(name);
      declared.outputs.add(name);
    }

    /** @param {Uint8Array} value */
    emit(value) {
      this.emitRecord(undefined, value, machine.item.time);
    }

    /** @type {(key: Uint8Array | undefined, value: Uint8Array | undefined, time: bigint) => void} */
    emitRecord(key, value, time) {
      machine.charge(key, value);
      // Copies, since the operator may use its buffers again.
      const [keptKey, keptValue] = [(key ?? machine.item.key).slice(), value?.slice()];
      machine.item.effects.push(() => machine.publish(this.name, keptKey, keptValue, time));
    }
  }

  class Counter {
    /** @param {string} name */
    constructor(name) {
      this.name = declared.checked(name);
      declared.counters.add(name);
    }

    /** @param {bigint} amount */
    add(amount) {
      const { counters, item } = machine;
      item.effects.push(() => counters.set(this.name, (counters.get(this.name) ?? 0) + Number(amount)));
    }
  }

  /** @returns {Item} */
  function next() {
    const due = machine.next();
    const watermark = machine.schedule.now["event-time"];
    if (!due) return { tag: "end" };
    if ("alarm" in due) {
      const { name, key, time } = due.alarm;
      return { tag: "timer", val: { timer: timerId(declared, name), key, time, watermark } };
    }
    if (due.held)
      return { tag: "single", val: { ...due.record, value: declared.project(due.record.value), watermark } };
    return { tag: due.record.value ? "event" : "tombstone", val: 0 };
  }

  return {
    Output,
    Counter,
    next,
    fail: (message) => machine.fail(message),
    select: (paths) => declared.select(paths),
    expect: (paths) => declared.expect(paths),
    inputNames: () => [...inputs],
    processingTime: () => machine.schedule.now["processing-time"],
    ending: () => machine.schedule.ending,
    log: (level, message) => machine.logs.push({ level, message }),
  };
}
