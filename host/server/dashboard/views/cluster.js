// The cluster's part of the page: which host serves it, how current it is, and the hosts.

import { hasProblem } from "../cluster/problems.js";
import { byId, refresh } from "../dom.js";
import { UNKNOWN, count, counted, exactLag, moment, ranges, taskList } from "../format.js";
import { table, tag } from "../widgets.js";
import { showTasks } from "./tasks.js";

/** @import { Cluster } from "../cluster/watch.js" */
/** @import { Host, Status } from "../types.js" */

/** @type {(status: Status, ownName: string) => HTMLElement} */
function hostTable({ hosts = [], tasks = [] }, ownName) {
  const rows = hosts
    .map((host) => ({ ...host, tasks: tasks.filter((task) => task.host === host.name) }))
    .sort((a, b) => Number(b.name === ownName) - Number(a.name === ownName));
  /** @param {(typeof rows)[number]} host */
  const name = ({ name, tasks }) => {
    const troubled = tasks.filter(hasProblem).length;
    return [name, name === ownName && tag("this host"), troubled > 0 && tag(`${count(troubled)} not running`, "warn")];
  };
  /** @param {(typeof rows)[number]} host */
  const copies = ({ standby_for: ready }) => (ready === null ? UNKNOWN : count(ready.length));
  return table(rows, "No host has reported to the object store lately.", [
    ["Host", "name", name],
    ["Tasks", "number", (host) => count(host.tasks.length)],
    ["Workers", "number", (host) => count(host.workers)],
    ["Standby copies", "number", copies],
    [
      "Task numbers",
      "wrap faint task-numbers",
      (host) => ranges(host.tasks.map(({ task }) => task)) || "none, so it is a spare",
    ],
  ]);
}

/** @param {Cluster} cluster */
function summary({ whole, isStale, failure }) {
  if (whole === null) return `Only this host is listed: the others are ${failure ? "unavailable" : "being read"}`;
  const { hosts = [], tasks = [], sources } = whole;
  const running = tasks.filter((task) => !hasProblem(task)).length;
  // A task that is not running does not know its lag.
  const partly = running < tasks.length ? " or more" : "";
  return [
    counted(hosts.length, "host"),
    `${count(running)} of ${counted(tasks.length, "task")} running`,
    ...sources.filter(({ lag }) => lag !== null).map((source) => `lag of ${source.name}: ${exactLag(source)}${partly}`),
    !isStale && `as of ${moment(whole.at)}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

/** @type {(host: Host, own: Status) => void} */
function showScope({ name }, { tasks = [] }) {
  refresh(byId("scope-host"), name);
  refresh(
    byId("scope-tasks"),
    tasks.length
      ? `Everything below covers only its ${taskList(tasks.map(({ task }) => task))}`
      : "Everything below covers only its tasks, and it has none",
  );
}

/** @type {(own: Status, cluster: Cluster | null) => void} */
export function showCluster(own, cluster) {
  const cards = [byId("hosts-card"), byId("tasks-card")];
  for (const element of [...cards, byId("scope")]) element.hidden = cluster === null;
  if (cluster === null || !own.hosts) return;
  const [host] = own.hosts;
  const { whole, isStale } = cluster;
  for (const card of cards) card.toggleAttribute("data-stale", isStale);
  for (const id of ["hosts-age", "tasks-age"]) {
    refresh(byId(id), whole !== null && isStale && tag(`Out of date: from ${moment(whole.at)}`, "bad"));
  }
  refresh(byId("cluster-summary"), summary(cluster));
  refresh(byId("hosts"), hostTable(whole ?? own, host.name));
  showTasks((whole ?? own).tasks ?? [], host.name);
  showScope(host, own);
}
