// Places a pipeline's parts and the lines between them, so that they suit the width that there is.

import { Graph, layout } from "./vendor/dagre/dagre.esm.js";

/** @typedef {{ x: number, y: number }} Spot */
/** @typedef {{ width: number, height: number }} Size */
/** @typedef {Size & { id: string }} Box */
/** @typedef {{ from: string, to: string, label: Size | null }} Link */
/** @typedef {{ path: string, label: Spot }} Route */
/**
 * `corners` and `routes` are in the order of the boxes and links.
 * @typedef {Size & { scale: number, corners: Spot[], routes: Route[] }} Layout
 */

/** Below this the text is hard to read, so the graph scrolls instead. */
const SCALE_MIN = 0.72;
const MARGIN = 14;

/**
 * Runs left to right if that fits, and else whichever way is narrower.
 * @type {(boxes: Box[], links: Link[], room: number) => Layout}
 */
export function arrange(boxes, links, room) {
  let best = tidiest(boxes, links, true);
  if (best.width * SCALE_MIN > room) {
    const down = tidiest(boxes, links, false);
    if (down.width < best.width) best = down;
  }
  return { ...best, scale: Math.max(SCALE_MIN, Math.min(1, room / best.width)) };
}

/**
 * Dagre's crossings depend on the order of the links, so this tries both and keeps the straighter.
 * @type {(boxes: Box[], links: Link[], isAcross: boolean) => Omit<Layout, "scale">}
 */
function tidiest(boxes, links, isAcross) {
  const [forward, backward] = [place(boxes, links, isAcross), place(boxes, links.toReversed(), isAcross)];
  return forward.slant <= backward.slant ? forward : { ...backward, routes: backward.routes.toReversed() };
}

/** @type {(boxes: Box[], links: Link[], isAcross: boolean) => Omit<Layout, "scale"> & { slant: number }} */
function place(boxes, links, isAcross) {
  const graph = new Graph({ multigraph: true });
  const spacing = isAcross ? { rankdir: "LR", ranksep: 64, nodesep: 20 } : { rankdir: "TB", ranksep: 40, nodesep: 12 };
  graph.setGraph({ ...spacing, edgesep: 14, marginx: MARGIN, marginy: MARGIN });
  for (const { id, width, height } of boxes) graph.setNode(id, { width, height });
  links.forEach(({ from, to, label }, index) => graph.setEdge(from, to, { ...label, labelpos: "c" }, `${index}`));
  layout(graph);

  /** @type {(id: string, side: 1 | -1) => Spot} */
  const port = (id, side) => {
    const { x, y, width, height } = graph.node(id);
    return isAcross ? { x: x + (side * width) / 2, y } : { x, y: y + (side * height) / 2 };
  };
  const middles = links.map(({ from, to }) => halfway(port(from, 1), port(to, -1)));
  const routes = links.map(({ from, to, label }, index) => {
    const { points, x, y } = graph.edge(from, to, `${index}`);
    const middle = middles[index];
    const isCrowded = label !== null && middles.some((other) => other !== middle && isNear(other, middle, label));
    // Dagre ends a line anywhere on a box, and bends even one that has nothing to avoid.
    const bends = isCrowded || points.length > 3 ? points.slice(1, -1) : [];
    return { path: curve([port(from, 1), ...bends, port(to, -1)], isAcross), label: bends.length ? { x, y } : middle };
  });
  const corners = boxes.map(({ id, width, height }) => ({
    x: graph.node(id).x - width / 2,
    y: graph.node(id).y - height / 2,
  }));
  const sideways = isAcross ? "y" : "x";
  const slant = links.reduce(
    (sum, { from, to }) => sum + (graph.node(from)[sideways] - graph.node(to)[sideways]) ** 2,
    0,
  );
  return { width: graph.graph().width, height: graph.graph().height, corners, routes, slant };
}

/** @type {(a: Spot, b: Spot) => Spot} */
const halfway = (a, b) => ({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });

/** @type {(a: Spot, b: Spot, within: Size) => boolean} */
const isNear = (a, b, { width, height }) => Math.abs(a.x - b.x) < width && Math.abs(a.y - b.y) < height;

/**
 * An SVG path that passes each spot in the direction of flow.
 * @type {(spots: Spot[], isAcross: boolean) => string}
 */
function curve(spots, isAcross) {
  const stretches = spots.slice(1).map((to, index) => {
    const from = spots[index];
    const { x, y } = halfway(from, to);
    return `C${isAcross ? [x, from.y, x, to.y] : [from.x, y, to.x, y]},${to.x},${to.y}`;
  });
  return `M${spots[0].x},${spots[0].y}${stretches.join("")}`;
}
