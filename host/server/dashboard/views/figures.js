// The row of headline figures.

import { byId, html, refresh } from "../dom.js";
import { UNKNOWN, bytes, count, dateTime, duration, rate } from "../format.js";

/** @import { Status } from "../types.js" */

/** @type {(label: string, value: string, detail: string) => HTMLElement} */
const figure = (label, value, detail) =>
  html("div", {}, html("dt", {}, label), html("dd", { class: "value" }, value), html("dd", {}, detail));

/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {Status} status */
function watermark({ watermark, at }) {
  if (watermark === null) return figure("Watermark", UNKNOWN, "there is none now");
  const distance = duration(Math.abs(at - watermark) / 1000);
  return figure(watermark > at ? "Watermark ahead by" : "Watermark behind by", distance, dateTime(watermark));
}

/** @param {Status} status */
export function showFigures(status) {
  const { totals, checkpoint, checkpoint_interval_seconds: interval, disk_free_bytes: free } = status;
  refresh(
    byId("figures"),
    figure("Read", rate(sum(status.sources.map((source) => source.rate))), `${count(totals.read)} in all`),
    figure("Written", rate(sum(status.sinks.map((sink) => sink.rate))), `${count(totals.written)} in all`),
    watermark(status),
    figure(
      "State",
      bytes(sum(status.operators.map((operator) => operator.state_bytes))),
      free === null ? "" : `${bytes(free)} of disk free`,
    ),
    figure(
      "Last checkpoint",
      checkpoint ? `${duration(checkpoint.age_seconds)} ago` : UNKNOWN,
      interval > 0 ? `the interval is ${duration(interval)}` : "",
    ),
    figure("Dead letters", count(totals.dead), `and ${count(totals.late)} late`),
  );
}
