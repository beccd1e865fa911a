// The table of a cluster's tasks, with those that have a problem first, and the form that filters and sorts it.

import { hasProblem } from "../cluster/problems.js";
import { labelOf, mixedVersions } from "../cluster/versions.js";
import { byId, html, refresh } from "../dom.js";
import { UNKNOWN, count, counted, duration } from "../format.js";
import { fold, prose, table, tag } from "../widgets.js";

/** @import { Variant } from "../cluster/versions.js" */
/** @import { Task } from "../types.js" */
/** @import { Column } from "../widgets.js" */

/** @typedef {Task & { isOwn: boolean, versionText: string, differs: boolean }} Row */

const filterInput = /** @type {HTMLInputElement} */ (byId("tasks-filter"));
const orderMenu = /** @type {HTMLSelectElement} */ (byId("tasks-order"));

/** @type {Record<Task["phase"], string>} */
const TONES = { running: "good", starting: "warn", refused: "bad", parked: "bad", unassigned: "bad" };

/**
 * By the menu's values. The highest comes first.
 * @type {Record<string, (task: Task) => number | null>}
 */
const RANKS = {
  problems: (task) => Number(hasProblem(task)) + Number(task.problem !== null),
  lag: (task) => task.lag,
  "repartition-lag": (task) => task.repartition_lag,
  "checkpoint-age": (task) => task.checkpoint_age_seconds,
};

/** @type {Row[]} */
let rows = [];

/**
 * The operators whose versions are mixed come first, since a long list is folded.
 * @type {(task: Task, mixed: Map<string, Variant[]>) => string}
 */
function versionText({ task, versions }, mixed) {
  const lines = Object.entries(versions)
    .sort(([a], [b]) => Number(mixed.has(b)) - Number(mixed.has(a)))
    .map(([operator, version]) => {
      const variant = mixed.get(operator)?.find(({ tasks }) => tasks.has(task));
      const migrated = Object.keys(version.states).filter((name) => version.states[name] > 1);
      return `${operator} ${variant?.label ?? labelOf(version, migrated)}`;
    });
  return lines.join("\n") || UNKNOWN;
}

/**
 * A task's number finds that task alone, though hosts' names and modules have digits too.
 * @param {string} wanted
 */
function matching(wanted) {
  const numbered = rows.filter(({ task }) => String(task) === wanted);
  if (numbered.length) return numbered;
  /** @param {Row} row */
  const words = (row) => [row.host, row.phase, row.problem, row.versionText, row.differs ? "differs" : ""].join("\n");
  return rows.filter((row) => words(row).toLowerCase().includes(wanted));
}

/** @param {number | null} value */
const countIfKnown = (value) => (value === null ? UNKNOWN : count(value));

/** @type {Column<Row>} */
const PROBLEM = ["Problem", "wrap problem", ({ problem }) => problem !== null && prose(problem)];

function draw() {
  const rank = RANKS[orderMenu.value];
  const shown = matching(filterInput.value.trim().toLowerCase());
  shown.sort((a, b) => (rank(b) ?? -1) - (rank(a) ?? -1) || a.task - b.task);
  const all = counted(rows.length, "task");
  refresh(byId("tasks-count"), shown.length < rows.length ? `${count(shown.length)} of ${all}` : all);
  refresh(
    byId("tasks"),
    table(shown, rows.length ? "No task matches the filter." : "Kafka has given this host no task.", [
      ["Task", "name", (row) => String(row.task)],
      ["Host", "", ({ host, isOwn }) => html("span", { class: isOwn ? "own" : "" }, host ?? UNKNOWN)],
      ["Phase", "", ({ phase }) => tag(phase, TONES[phase])],
      ...(rows.some(({ problem }) => problem !== null) ? [PROBLEM] : []),
      ["Read", "number", (row) => count(row.read)],
      ["Lag", "number", (row) => countIfKnown(row.lag)],
      ["Repartition lag", "number", (row) => countIfKnown(row.repartition_lag)],
      ["Checkpoint age", "number", ({ checkpoint_age_seconds: age }) => (age === null ? UNKNOWN : duration(age))],
      ["Versions", "code faint versions", (row) => [row.differs && tag("differs", "warn"), fold(row.versionText)]],
    ]),
  );
}

export function startTasks() {
  for (const control of [filterInput, orderMenu]) {
    control.addEventListener("input", () => {
      draw();
      byId("tasks").scrollTop = 0;
    });
  }
}

/** @type {(tasks: Task[], ownName: string) => void} */
export function showTasks(tasks, ownName) {
  const mixed = mixedVersions(tasks);
  const uncommon = [...mixed.values()].flatMap((variants) => variants.slice(1));
  rows = tasks.map((task) => ({
    ...task,
    isOwn: task.host === ownName,
    versionText: versionText(task, mixed),
    differs: uncommon.some((variant) => variant.tasks.has(task.task)),
  }));
  draw();
}
