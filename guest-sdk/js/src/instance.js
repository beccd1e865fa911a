// One instance of an operator: it opens, pulls items and migrates, on the real host or the harness's.

/** @import { Batch, Entry, Fired, Host, Single } from "../types/host.js" */
/** @import { Operator } from "../types/index.js" */
/** @import { Wiring } from "./context.js" */

import { fromUtf8, keyAt, valueAt } from "./bytes.js";
import { createContext } from "./context.js";
import { parseJson } from "./json.js";
import { fromHostTime, TIME_MIN } from "./time.js";

/**
 * @param {Operator} operator
 * @param {string} config
 * @param {Host} host
 * @param {(thrown: unknown) => string} describe Words a dead letter. Engines write stacks differently.
 */
export function openInstance(operator, config, host, describe) {
  if (typeof operator?.open !== "function") {
    throw new TypeError("this is not an operator; write `export default defineOperator((op) => { ... })`");
  }
  /** @type {Wiring} */
  const wiring = { timers: [], states: new Map(), configRead: false, itemTime: TIME_MIN };
  const context = createContext(host, parseJson(config), wiring);
  refusePromise(operator.open(context));
  if (!wiring.configRead) context.config({});
  if (!wiring.records) throw new Error("the operator handles no records; call `op.onRecord(shape, handler)`");
  const { read, handler: onRecord } = wiring.records;

  /** @param {Single} record */
  function deliver({ key, value, time, watermark, input }) {
    wiring.itemTime = time;
    const record = {
      key: fromUtf8(key),
      time: fromHostTime(time),
      watermark: fromHostTime(watermark),
      late: time < watermark,
      input: context.inputs[input],
      value: value && read(value),
    };
    return value ? onRecord(record) : wiring.onTombstone?.(record);
  }

  /** @param {Fired} fired */
  function fire({ timer, key, time, watermark }) {
    const { clock, handler } = wiring.timers[timer];
    wiring.itemTime = clock === "event-time" || watermark === TIME_MIN ? time : watermark;
    return handler({ key: fromUtf8(key), time: fromHostTime(time), watermark: fromHostTime(watermark) });
  }

  return {
    /** @param {Batch} batch */
    process(batch) {
      for (let item = host.flow.next(); item.tag !== "end"; item = host.flow.next()) {
        try {
          if (item.tag === "timer") refusePromise(fire(item.val));
          else if (item.tag === "single") refusePromise(deliver(item.val));
          else if (item.tag !== "other") refusePromise(deliver(recordAt(batch, item.val, item.tag === "event")));
        } catch (thrown) {
          host.flow.fail(describe(thrown));
        }
      }
    },

    /** @param {Entry} entry */
    migrate(entry) {
      const state = wiring.states.get(entry.state);
      if (!state) throw new Error(`the operator declares no state \`${entry.state}\``);
      return state.carryOver(entry);
    },
  };
}

/** @type {(batch: Batch, index: number, hasValue: boolean) => Single} */
const recordAt = (batch, index, hasValue) => ({
  key: keyAt(batch, index),
  value: hasValue ? valueAt(batch, index) : undefined,
  time: batch.times[index],
  watermark: batch.watermarks[index],
  input: batch.inputs[index],
});

/**
 * Handlers must be synchronous: code after an `await` would run after its item had ended, under the wrong key.
 * @param {unknown} result
 */
function refusePromise(result) {
  if (!(result instanceof Promise)) return;
  result.catch(() => {});
  throw new TypeError("an operator's functions cannot be `async`; state and output calls return at once");
}
