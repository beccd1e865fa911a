// Finds the operators that do not have the same version in every task.

/** @import { Task, Version } from "../types.js" */

/** @typedef {{ label: string, tasks: Set<number> }} Variant */

/**
 * The versions of each such operator, the commonest first. A task that is starting may not list an operator yet, which
 * is no difference.
 * @type {(tasks: Task[]) => Map<string, Variant[]>}
 */
export function mixedVersions(tasks) {
  const operators = new Set(tasks.flatMap(({ versions }) => Object.keys(versions)));
  const all = new Map([...operators].map((operator) => [operator, variantsOf(operator, tasks)]));
  return new Map([...all].filter(([, variants]) => variants.length > 1));
}

/** @type {(operator: string, tasks: Task[]) => Variant[]} */
function variantsOf(operator, tasks) {
  const running = tasks.filter(({ versions }) => Object.hasOwn(versions, operator));
  const differing = differingStates(running.map(({ versions }) => versions[operator]));
  /** @type {Map<string, Set<number>>} */
  const byLabel = new Map();
  for (const { task, versions } of running) {
    const label = labelOf(versions[operator], differing);
    byLabel.set(label, (byLabel.get(label) ?? new Set()).add(task));
  }
  return [...byLabel].map(([label, tasks]) => ({ label, tasks })).sort((a, b) => b.tasks.size - a.tasks.size);
}

/** @param {Version[]} versions */
function differingStates(versions) {
  const names = new Set(versions.flatMap(({ states }) => Object.keys(states)));
  return [...names].filter((name) => versions.some(({ states }) => states[name] !== versions[0].states[name]));
}

/**
 * A module and the versions of the states that are `named`, spelt as `tidemill status` does.
 * @type {(version: Version, named: string[]) => string}
 */
export function labelOf({ module, states }, named) {
  const shown = Object.entries(states).filter(([name]) => named.includes(name));
  return [module, ...shown.map(([name, version]) => `${name}:v${version}`)].join(" ");
}
