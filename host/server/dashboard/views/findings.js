// What the job says is wrong with it, and which parts that is about.

import { byId, html, refresh } from "../dom.js";
import { prose } from "../widgets.js";

/** @import { Finding, Part, Status } from "../types.js" */

/** @type {Record<string, string>} */
const TITLES = {
  bottleneck: "Bottleneck",
  "held-watermark": "Watermark held",
  "hot-key": "Hot key",
  "growing-state": "Growing state",
  "slow-checkpoints": "Slow checkpoints",
  "failing-records": "Failing records",
  "quiet-input": "Quiet input",
  warning: "Warning",
  trial: "Swap on trial",
  // The page finds these itself, in cluster/problems.js.
  "cluster-unavailable": "Cluster status unavailable",
  "cluster-stale": "Cluster status out of date",
  tasks: "Tasks",
  "mixed-versions": "Mixed versions",
};

/** @type {Record<string, string>} */
const TONES = { "cluster-unavailable": "bad", trial: "accent" };

/** @param {Finding} finding */
export const isProblem = ({ kind }) => kind !== "trial";

/** @param {Finding} finding */
export const titleOf = ({ kind }) => TITLES[kind] ?? kind;

/**
 * A bottleneck comes first, since the graph has room to name only one.
 * @type {(status: Status, part: Part, name: string) => Finding[]}
 */
export const findingsOn = (status, part, name) =>
  status.findings
    .filter((finding) => isProblem(finding) && finding.part === part && finding.name === name)
    .sort((a, b) => Number(b.kind === "bottleneck") - Number(a.kind === "bottleneck"));

/** @type {(tone: string, title: string, message: string) => HTMLElement} */
const banner = (tone, title, message) =>
  html("div", { class: `finding ${tone}` }, html("strong", {}, title), html("p", {}, ...prose(message)));

/**
 * Outages have banners of their own.
 * @param {Status} status
 */
export const besidesOutages = ({ findings }) => findings.filter(({ kind }) => kind !== "outage");

/** @param {Status} status */
export function showFindings(status) {
  const { outages, phase, trial } = status;
  const banners = besidesOutages(status).map((finding) => {
    const sentence = finding.message.replace(
      /^(source|operator|sink|state|task|the|a|all|no|nothing|checkpoints) /,
      (word) => word[0].toUpperCase() + word.slice(1),
    );
    return banner(TONES[finding.kind] ?? "warn", titleOf(finding), sentence);
  });
  const isHealthy = phase === "running" && banners.length === 0 && outages.length === 0 && !trial;
  const allClear = "The job finds nothing wrong. It watches for bottlenecks, hot keys, growing state and the like.";
  refresh(byId("findings"), ...banners, isHealthy && banner("good", "Healthy", allClear));
}
