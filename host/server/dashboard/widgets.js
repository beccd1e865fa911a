// The small pieces that several views are made of.

import { html, svg } from "./dom.js";
import { percent } from "./format.js";

/** @import { Child } from "./dom.js" */

/**
 * A heading, its cells' classes, and what a row shows there.
 * @template Row
 * @typedef {[heading: string, classes: string, cell: (row: Row) => Child | Child[]]} Column
 */

/** @param {...Child} words */
export const note = (...words) => html("p", { class: "note" }, ...words);

/** @type {(text: string, tone?: string) => HTMLElement} */
export const tag = (text, tone = "") => html("span", { class: `tag ${tone}` }, text);

const FOLDED_CHARS = 200;
const FOLDED_LINES = 3;

/**
 * Shows only the start of a long text until the reader opens it. It stays open while its text stays in that place.
 * @param {string} text
 */
export function fold(text) {
  const start = text.slice(0, FOLDED_CHARS).split("\n").slice(0, FOLDED_LINES).join("\n");
  if (start === text) return text;
  return html("details", { class: "fold" }, html("summary", {}, html("span", {}, `${start}… `)), text);
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {string} ifEmpty
 * @param {Column<Row>[]} columns
 */
export function table(rows, ifEmpty, columns) {
  if (rows.length === 0) return note(ifEmpty);
  const headings = columns.map(([heading, classes]) => html("th", { class: classes, scope: "col" }, heading));
  /** @type {(row: Row, column: Column<Row>) => HTMLElement} */
  const cellOf = (row, [heading, classes, cell]) =>
    html("td", { class: classes, "data-heading": heading }, ...[cell(row)].flat());
  const lines = rows.map((row) => html("tr", {}, ...columns.map((column) => cellOf(row, column))));
  return html("table", {}, html("thead", {}, html("tr", {}, ...headings)), html("tbody", {}, ...lines));
}

/** @type {(share: number, tone: string) => HTMLElement} */
export function meter(share, tone) {
  const bar = svg("rect", { class: "level", width: percent(share), height: "100%" });
  return html("span", { class: `meter ${tone}` }, svg("svg", { "aria-hidden": "true" }, bar), percent(share));
}

/**
 * Sets the `names` in one of the server's messages as code. What it quotes is users' data, and stays as it is.
 * @param {string} message
 * @returns {Child[]}
 */
export function prose(message) {
  const pieces = message.split(/("(?:[^"\\]|\\.)*"|`[^`]+`)/);
  return pieces.map((piece, index) => (index % 2 && piece[0] === "`" ? html("code", {}, piece.slice(1, -1)) : piece));
}
