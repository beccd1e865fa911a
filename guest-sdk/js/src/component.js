// The WIT's exports for an operator. Only the entry point that the build writes imports this.

/** @import { Batch, Entry, Host } from "../types/host.js" */
/** @import { Operator } from "../types/index.js" */

import { messageOf } from "./errors.js";
import { openInstance } from "./instance.js";

/**
 * @param {Operator} operator
 * @param {Host} host
 * @param {() => string[]} origins For each line of the bundle, its place in the author's source, or "".
 */
export function connect(operator, host, origins) {
  /** @type {ReturnType<typeof openInstance>} */
  let instance;

  /** @param {unknown} thrown */
  function describe(thrown) {
    if (!(thrown instanceof Error)) return messageOf(thrown);
    const frames = [...String(thrown.stack).matchAll(/^(.*)@.*bundle\.js:(\d+):\d+$/gm)].flatMap(([, name, line]) => {
      const origin = origins()[Number(line) - 1];
      // SpiderMonkey names an anonymous function after its surroundings, with a final `<`.
      return origin ? [name && !name.endsWith("<") ? `${name} (${origin})` : origin] : [];
    });
    return [`${thrown.name}: ${thrown.message}`, ...frames].join("\n    at ");
  }

  /** @type {(action: () => unknown) => { tag: "ok" | "err", val: unknown }} */
  function asResult(action) {
    try {
      return { tag: "ok", val: action() };
    } catch (thrown) {
      return { tag: "err", val: describe(thrown) };
    }
  }

  return {
    processor: {
      open: (/** @type {string} */ config) =>
        asResult(() => {
          instance = openInstance(operator, config, host, describe);
        }),
      process: (/** @type {Batch} */ batch) => instance.process(batch),
    },
    migration: {
      migrate: (/** @type {Entry} */ entry) => asResult(() => instance.migrate(entry)),
    },
  };
}
