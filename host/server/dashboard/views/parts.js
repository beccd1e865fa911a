// The tables of sources, partitions that hold the watermark, operators, sinks and state.

import { byId, html, refresh } from "../dom.js";
import { UNKNOWN, bytes, count, dateTime, exactLag, percent, rate } from "../format.js";
import { meter, prose, table, tag } from "../widgets.js";
import { findingsOn, titleOf } from "./findings.js";

/** @import { Operator, Part, State, Status } from "../types.js" */
/** @import { Column } from "../widgets.js" */

/** @type {(value: number, tone: string) => HTMLElement} */
const mishaps = (value, tone) => html("span", { class: value > 0 ? `mishaps ${tone}` : "faint" }, count(value));

/** @type {(states: State[], text: string) => string} */
const roughly = (states, text) => (states.some((state) => state.is_estimate) ? `~${text}` : text);

/** @param {Operator} operator */
const counters = ({ counters }) =>
  Object.entries(counters)
    .map(([name, value]) => `${name} ${count(value)}`)
    .join(", ") || UNKNOWN;

/** @type {(status: Status, part: Part) => Column<{ name: string }>} */
const nameColumn = (status, part) => [
  "Name",
  "name",
  ({ name }) => [name, ...findingsOn(status, part, name).map((finding) => tag(titleOf(finding), "warn"))],
];

/** @type {(status: Status, part: Part) => Column<{ name: string, busy: number }>} */
const busyColumn = (status, part) => [
  "Busy",
  "number",
  ({ name, busy }) =>
    meter(busy, findingsOn(status, part, name).some(({ kind }) => kind === "bottleneck") ? "warn" : ""),
];

/** @param {Status} status */
const sources = (status) =>
  table(status.sources, "There are no sources.", [
    nameColumn(status, "source"),
    ["Rate", "number", (source) => rate(source.rate)],
    ["Read", "number", (source) => count(source.read)],
    ["Lag", "number", exactLag],
    ["Partitions", "number", (source) => count(source.partitions)],
    ["Late", "number", (source) => mishaps(source.late, "warn")],
    ["Dead", "number", (source) => mishaps(source.dead, "bad")],
    ["Watermark", "number", ({ watermark }) => (watermark === null ? UNKNOWN : dateTime(watermark))],
  ]);

/** @param {Status} status */
const holdingPartitions = ({ sources }) =>
  sources
    .flatMap(({ name, holding = [] }) => holding.map((partition) => ({ ...partition, source: name })))
    .sort((a, b) => (a.watermark ?? -Number.MAX_VALUE) - (b.watermark ?? -Number.MAX_VALUE));

/** @param {Status} status */
const holding = (status) =>
  table(holdingPartitions(status), "", [
    ["Source", "name", (row) => row.source],
    ["Partition", "code wrap", (row) => row.partition],
    ["Watermark", "number", ({ watermark }) => (watermark === null ? UNKNOWN : dateTime(watermark))],
    ["Cause", "wrap", (row) => prose(row.cause)],
  ]);

/** @param {Status} status */
const operators = (status) =>
  table(status.operators, "This pipeline has no operators.", [
    nameColumn(status, "operator"),
    ["Rate", "number", (operator) => rate(operator.rate)],
    busyColumn(status, "operator"),
    ["In", "number", (operator) => count(operator.records)],
    ["Out", "number", (operator) => count(operator.emitted)],
    ["Late", "number", (operator) => mishaps(operator.late, "warn")],
    ["Dead", "number", (operator) => mishaps(operator.dead, "bad")],
    ["Entries", "number", (operator) => roughly(operator.states, count(operator.state_entries))],
    ["State", "number", (operator) => roughly(operator.states, bytes(operator.state_bytes))],
    ["Timers", "number", (operator) => count(operator.timers)],
    ["Cache hits", "number", ({ cache_hit_rate: hits }) => (hits === null ? UNKNOWN : percent(hits))],
    ["Module", "code faint", (operator) => operator.module],
    ["Counters", "faint", counters],
  ]);

/** @param {Status} status */
const sinks = (status) =>
  table(status.sinks, "This pipeline has no sinks.", [
    nameColumn(status, "sink"),
    ["Rate", "number", (sink) => rate(sink.rate)],
    busyColumn(status, "sink"),
    ["Written", "number", (sink) => count(sink.written)],
    ["Dead", "number", (sink) => mishaps(sink.dead, "bad")],
    ["Target", "code faint wrap", (sink) => sink.target],
  ]);

/** @param {Status} status */
function states({ operators }) {
  const all = operators.flatMap(({ name, states }) =>
    states.map((state) => ({ ...state, name: `${name}.${state.name}` })),
  );
  return table(all, "No operator keeps state.", [
    ["Name", "name", (state) => state.name],
    ["Entries", "number", (state) => roughly([state], count(state.entries))],
    ["Size", "number", (state) => roughly([state], bytes(state.bytes))],
    ["Version", "number", (state) => String(state.version)],
    ["TTL", "number", (state) => (state.has_ttl ? "yes" : html("span", { class: "faint" }, "none"))],
  ]);
}

/** @param {Status} status */
export function showParts(status) {
  byId("holding-card").hidden = holdingPartitions(status).length === 0;
  const views = { sources, holding, operators, sinks, states };
  for (const [id, view] of Object.entries(views)) refresh(byId(id), view(status));
}
