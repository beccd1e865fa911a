// Draws the pipeline: its parts with their live rates, what reads what, and where the trouble is.

import { byId, refresh, svg } from "../dom.js";
import { lag, percent, rate } from "../format.js";
import { arrange } from "../layout.js";
import { note } from "../widgets.js";
import { findingsOn, titleOf } from "./findings.js";

/** @import { Layout, Route, Spot } from "../layout.js" */
/** @import { Finding, Part, Status } from "../types.js" */

/**
 * @typedef {object} Stage
 * @property {string} id
 * @property {Part} part
 * @property {string} name
 * @property {string} caption What kind of stage it is, shown above the label
 * @property {string} label
 * @property {string[]} inputs
 * @property {number} rate
 * @property {number | null} busy
 * @property {string} detail
 * @property {Finding[]} findings
 */
/** @typedef {{ from: Stage, to: Stage, output: string }} Edge */

const [WIDTH_MIN, HEIGHT, PADDING, PILL_HEIGHT] = [156, 74, 12, 18];
const NAME_CHARS_MAX = 26;
/** Names are set in a fixed-width font, so their length gives their width. */
const [NAME_CHAR_WIDTH, PILL_CHAR_WIDTH] = [7.9, 6.7];

/** @type {{ shape: string, layout: Layout } | null} */
let arranged = null;
/** The part that was last scrolled to, so that the reader can scroll away from it. */
let revealed = "";

/** @param {string} name */
const shorten = (name) => (name.length > NAME_CHARS_MAX ? `${name.slice(0, NAME_CHARS_MAX - 1)}…` : name);

/** @param {Stage} stage */
const widthOf = ({ caption, label }) => {
  const chars = Math.max(shorten(caption).length, shorten(label).length);
  return Math.max(WIDTH_MIN, Math.ceil(chars * NAME_CHAR_WIDTH) + 2 * PADDING);
};

/** @param {string} text */
const pillSize = (text) => ({ width: Math.ceil(shorten(text).length * PILL_CHAR_WIDTH) + 14, height: PILL_HEIGHT });

/** @param {Stage} stage */
const isBottleneck = ({ findings }) => findings.some(({ kind }) => kind === "bottleneck");

/** @type {(status: Status) => Stage[]} */
function stagesOf(status) {
  /** @type {(part: Part, of: { name: string, query?: string, rate: number, inputs?: string[], busy?: number }, detail: string) => Stage} */
  const stage = (part, { name, query, rate, inputs = [], busy }, detail) => {
    const findings = findingsOn(status, part, name);
    // The parts of a query differ only at the end of their names, which `shorten` would cut off.
    const [caption, label] = query ? [`query ${query}`, name.replace(`${query}--`, "")] : [part, name];
    return { id: `${part} ${name}`, part, name, caption, label, inputs, rate, busy: busy ?? null, detail, findings };
  };
  return [
    ...status.sources.map((source) => stage("source", source, source.lag === null ? "" : `lag ${lag(source)}`)),
    ...status.operators.map((operator) => stage("operator", operator, `${percent(operator.busy)} busy`)),
    ...status.sinks.map((sink) => stage("sink", sink, `${percent(sink.busy)} busy`)),
  ];
}

/** @type {(stages: Stage[]) => Edge[]} */
function edgesOf(stages) {
  const producers = new Map(stages.filter(({ part }) => part !== "sink").map((stage) => [stage.name, stage]));
  return stages.flatMap((to) =>
    to.inputs.flatMap((input) => {
      const [name, ...rest] = producers.has(input) ? [input] : input.split(".");
      const [from, output] = [producers.get(name), rest.join(".")];
      return from ? [{ from, to, output: output === "main" ? "" : output }] : [];
    }),
  );
}

/** @type {(text: string, classes: string, centre: Spot) => SVGElement} */
function pill(text, classes, { x, y }) {
  const { width, height } = pillSize(text);
  return svg(
    "g",
    { class: `pill ${classes}`, transform: `translate(${x},${y})` },
    svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: height / 2 }),
    svg("text", { y: 3.5 }, shorten(text)),
  );
}

/** @type {(stage: Stage, corner: Spot) => SVGElement} */
function drawStage(stage, { x, y }) {
  const { part, name, busy, findings } = stage;
  const width = widthOf(stage);
  const track = { x: PADDING, y: HEIGHT - 13, width: width - 2 * PADDING, height: 4, rx: 2 };
  const flag = findings.length ? titleOf(findings[0]) + (findings.length > 1 ? ` +${findings.length - 1}` : "") : null;
  const classes = `stage ${part}${flag ? " warn" : ""}${isBottleneck(stage) ? " bottleneck" : ""}`;
  // With no bar below it, a source's text sits lower.
  const drop = busy === null ? 4 : 0;
  return svg(
    "g",
    { class: classes, transform: `translate(${x},${y})`, "data-name": name },
    svg("title", {}, [stage.id, ...findings.map(({ message }) => message)].join("\n")),
    svg("rect", { class: "box", width, height: HEIGHT, rx: 8 }),
    svg("text", { class: "part", x: PADDING, y: 17 + drop }, shorten(stage.caption)),
    svg("text", { class: "name", x: PADDING, y: 34 + drop }, shorten(stage.label)),
    svg("text", { class: "rate", x: PADDING, y: 53 + drop }, rate(stage.rate)),
    svg("text", { class: "detail", x: width - PADDING, y: 53 + drop }, stage.detail),
    busy !== null && svg("rect", { ...track, class: "track" }),
    busy !== null && svg("rect", { ...track, class: "level", width: track.width * busy }),
    flag !== null && pill(flag, "flag", { x: width - 8 - pillSize(flag).width / 2, y: 0 }),
  );
}

/** @type {(edge: Edge, route: Route) => SVGElement} */
function drawEdge({ from, to, output }, { path, label }) {
  return svg(
    "g",
    { class: from.rate > 0 && to.rate > 0 ? "edge" : "edge idle" },
    svg("path", { d: path, "marker-end": "url(#arrow)" }),
    output !== "" && pill(output, "output", label),
  );
}

function arrowhead() {
  const size = { markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", refX: 7.5, refY: 4, orient: "auto" };
  return svg("marker", { id: "arrow", ...size }, svg("path", { d: "M0,0.5L8,4L0,7.5z" }));
}

/** @param {Status} status */
export function showGraph(status) {
  const [frame, stages] = [byId("graph"), stagesOf(status)];
  if (stages.length === 0) return refresh(frame, note("Nothing is running here."));
  const edges = edgesOf(stages);
  const boxes = stages.map((stage) => ({ id: stage.id, width: widthOf(stage), height: HEIGHT }));
  const links = edges.map(({ from, to, output }) => ({
    from: from.id,
    to: to.id,
    label: output ? pillSize(output) : null,
  }));
  // Not the inner width, which a scroll bar changes: two layouts could then take turns for ever.
  const shape = JSON.stringify([boxes, links, frame.offsetWidth]);
  if (arranged?.shape !== shape) arranged = { shape, layout: arrange(boxes, links, frame.clientWidth) };
  const { width, height, scale, corners, routes } = arranged.layout;

  const size = {
    viewBox: `0 0 ${width} ${height}`,
    width: Math.floor(width * scale),
    height: Math.ceil(height * scale),
  };
  const lines = edges.map((edge, index) => drawEdge(edge, routes[index]));
  const parts = stages.map((stage, index) => drawStage(stage, corners[index]));
  refresh(frame, svg("svg", { ...size, role: "group", "aria-label": "The pipeline" }, arrowhead(), ...lines, ...parts));

  const bottleneck = stages.findIndex(isBottleneck);
  const focus = bottleneck < 0 && revealed === "" ? 0 : bottleneck;
  if (focus < 0 || revealed === stages[focus].id) return;
  revealed = stages[focus].id;
  frame.scrollTo(
    (corners[focus].x + boxes[focus].width / 2) * scale - frame.clientWidth / 2,
    (corners[focus].y + HEIGHT / 2) * scale - frame.clientHeight / 2,
  );
}
