// Adds the rest of the cluster's problems to a host's own, so that no page looks healthy while the job is not.

import { count, moment, taskList } from "../format.js";
import { mixedVersions } from "./versions.js";

/** @import { Finding, Outage, Status, Task } from "../types.js" */
/** @import { Cluster } from "./watch.js" */

/** @param {Task} task */
export const hasProblem = ({ phase, problem }) => phase !== "running" || problem !== null;

/** @type {(kind: string, message: string) => Finding} */
const finding = (kind, message) => ({ kind, part: "job", name: "", message });

/** @type {(cluster: Cluster) => Finding[]} */
function staleness({ whole, isStale, failure }) {
  const shown = whole ? `The hosts and tasks below are from ${moment(whole.at)}.` : "Only this host is listed below.";
  if (failure) {
    const since = `It has not been readable from the object store since ${moment(failure.since)}.`;
    return [finding("cluster-unavailable", `${since} ${shown} The cause: ${failure.cause}`)];
  }
  return isStale ? [finding("cluster-stale", shown)] : [];
}

/** @type {(tasks: Task[]) => Finding[]} */
function taskProblems(tasks) {
  const troubled = tasks.filter(hasProblem);
  if (troubled.length === 0) return [];
  const share = `${count(troubled.length)} of ${count(tasks.length)} ${troubled.length === 1 ? "is" : "are"} not running`;
  const explained = troubled.find(({ problem }) => problem !== null);
  const example = explained ? ` Task ${explained.task}: ${explained.problem}` : "";
  return [finding("tasks", `${share}: ${taskList(troubled.map(({ task }) => task))}.${example}`)];
}

/** @type {(tasks: Task[]) => Finding[]} */
function versionDifferences(tasks) {
  const sentences = [...mixedVersions(tasks)].map(([operator, variants]) => {
    const places = variants.map(({ label, tasks }) => `\`${label}\` in ${taskList([...tasks])}`);
    return `Operator \`${operator}\` is ${places.join("; ")}.`;
  });
  return sentences.length ? [finding("mixed-versions", sentences.join(" "))] : [];
}

/** @type {(own: Status, whole: Status) => Outage[]} */
const otherOutages = (own, whole) =>
  whole.outages
    .filter(({ place }) => !own.outages.some((outage) => outage.place === place))
    .map((outage) => ({ ...outage, seconds: outage.seconds + (own.at - whole.at) / 1000, isElsewhere: true }));

/**
 * The host's status, with the findings and outages of the whole cluster as far as they are known.
 * @type {(own: Status, cluster: Cluster) => Status}
 */
export function withClusterProblems(own, cluster) {
  const whole = cluster.isStale ? null : cluster.whole;
  // The cluster's findings include this host's, unless its report has not reached the store.
  const isIncluded = whole?.hosts?.some(({ name }) => name === own.hosts?.[0].name);
  const { tasks = [] } = whole ?? own;
  return {
    ...own,
    outages: [...own.outages, ...(whole ? otherOutages(own, whole) : [])],
    findings: [
      ...staleness(cluster),
      ...taskProblems(tasks),
      ...versionDifferences(tasks),
      ...(isIncluded ? [] : own.findings),
      ...(whole?.findings ?? []),
    ],
  };
}
