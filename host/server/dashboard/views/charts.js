// Charts the last minutes of throughput, lag, state size and checkpoint time.

import { byId, html, refresh } from "../dom.js";
import { UNKNOWN, bytes, clock, compact, duration, moment, rate } from "../format.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";

/** @import { Point } from "../types.js" */

/** @typedef {{ write: (value: number) => string, steps: number[] }} Unit */
/** @typedef {{ label: string, field: keyof Point, unit: keyof typeof UNITS, colour: string }} Line */

const HEIGHT = 132;
const SPAN_MIN_SECONDS = 30;

/** @type {(from: number, to: number) => number[]} */
const decimalSteps = (from, to) =>
  Array.from({ length: to - from }, (_, power) => [1, 2, 5].map((step) => step * 10 ** (from + power))).flat();

/** Each axis has ticks only at steps that are round in its unit. */
const UNITS = /** @satisfies {Record<string, Unit>} */ ({
  rate: { write: rate, steps: decimalSteps(0, 12) },
  records: { write: compact, steps: decimalSteps(0, 16) },
  bytes: { write: bytes, steps: Array.from({ length: 60 }, (_, power) => 2 ** power) },
  seconds: { write: duration, steps: decimalSteps(-3, 6) },
});

class Chart {
  /** @type {Point[]} */
  #points = [];
  /** @type {Line[]} */
  #drawn = [];
  /** @type {uPlot | null} */
  #plot = null;
  #legend = html("div", { class: "legend" });
  #frame = html("div", { class: "plot" });
  #lines;

  /**
   * @param {string} title
   * @param {Line[]} lines
   */
  constructor(title, lines) {
    this.#lines = lines;
    byId("charts").append(html("section", { class: "card chart" }, html("h2", {}, title), this.#legend, this.#frame));
    new ResizeObserver(() => this.#plot?.setSize(this.#size())).observe(this.#frame);
    // A canvas does not follow the style sheet.
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#rebuild());
  }

  /** @param {Point[]} points */
  show(points) {
    const known = this.#lines.filter(({ field }) => points.some((point) => point[field] !== null));
    const isSame = known.length === this.#drawn.length && known.every((line) => this.#drawn.includes(line));
    [this.#points, this.#drawn] = [points, known];
    if (isSame) this.#plot?.setData(this.#data());
    else this.#rebuild();
    this.#showLegend();
  }

  #size() {
    return { width: this.#frame.clientWidth, height: HEIGHT };
  }

  /** @returns {uPlot.AlignedData} */
  #data() {
    const values = this.#drawn.map(({ field }) => this.#points.map((point) => point[field]));
    return [this.#points.map(({ at }) => at / 1000), ...values];
  }

  /** Gives the values under the pointer, or else the latest. */
  #showLegend() {
    const pointed = this.#points[this.#plot?.cursor.idx ?? -1];
    const point = pointed ?? this.#points.at(-1);
    const keys = this.#drawn.map(({ label, field, unit, colour }) => {
      const value = point[field] === null ? UNKNOWN : UNITS[unit].write(point[field]);
      return html("span", { class: `key ${colour}` }, html("b", {}, value), ` ${label}`);
    });
    refresh(
      this.#legend,
      ...keys,
      keys.length === 0 && "Not known",
      pointed ? html("time", {}, moment(pointed.at)) : null,
    );
  }

  #rebuild() {
    this.#plot?.destroy();
    this.#plot = null;
    if (this.#drawn.length === 0) return;
    const options = { ...this.#size(), ...appearance(this.#drawn), hooks: { setCursor: [() => this.#showLegend()] } };
    this.#plot = new uPlot(options, this.#data(), this.#frame);
  }
}

/** @type {(lines: Line[]) => Omit<uPlot.Options, "width" | "height">} */
function appearance(lines) {
  const page = getComputedStyle(document.body);
  const paint = (/** @type {string} */ name) => page.getPropertyValue(`--${name}`).trim();
  const axis = { stroke: paint("muted"), font: `11px ${page.fontFamily}`, ticks: { show: false }, gap: 6 };
  const units = [...new Set(lines.map(({ unit }) => unit))];

  // As a time scale, it would put its ticks at times that are round in the reader's zone.
  /** @type {uPlot.Scales} */
  const scales = { x: { time: false, range: (_, first, last) => [Math.min(first, last - SPAN_MIN_SECONDS), last] } };
  /** @type {uPlot.Axis[]} */
  const axes = [
    {
      ...axis,
      size: 24,
      space: 72,
      incrs: [10, 15, 30, 60, 120, 300, 600, 1800, 3600, 6 * 3600, 86400],
      grid: { show: false },
      values: (_, ticks, _axis, _space, step) => ticks.map((tick) => clock(tick * 1000).slice(0, step < 60 ? 8 : 5)),
    },
  ];
  units.forEach((unit, index) => {
    const { write, steps } = UNITS[unit];
    scales[unit] = { range: (_, _least, most) => [0, Math.max(most * 1.15, steps[1])] };
    axes.push({
      ...axis,
      scale: unit,
      side: index === 0 ? 3 : 1,
      size: 58,
      space: 24,
      incrs: steps,
      grid: { show: index === 0, stroke: paint("line"), width: 1 },
      values: (_, ticks) => ticks.map((tick) => (tick === 0 ? "0" : write(tick))),
    });
  });
  const series = lines.map(({ unit, colour }) => {
    const stroke = paint(colour);
    return { scale: unit, stroke, fill: `${stroke}1a`, width: 1.5, points: { show: false } };
  });
  return {
    scales,
    axes,
    series: [{}, ...series],
    padding: [8, units.length > 1 ? 0 : 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, sync: { key: "time" } },
  };
}

const charts = [
  new Chart("Throughput", [
    { label: "read", field: "read_rate", unit: "rate", colour: "accent" },
    { label: "written", field: "written_rate", unit: "rate", colour: "second" },
  ]),
  new Chart("Lag", [
    { label: "unread", field: "lag_bytes", unit: "bytes", colour: "accent" },
    { label: "records", field: "lag_records", unit: "records", colour: "second" },
  ]),
  new Chart("State size", [{ label: "stored", field: "state_bytes", unit: "bytes", colour: "accent" }]),
  new Chart("Checkpoint time", [{ label: "taken", field: "checkpoint_seconds", unit: "seconds", colour: "accent" }]),
];

/** @param {Point[]} points */
export function showCharts(points) {
  for (const chart of charts) chart.show(points);
}
