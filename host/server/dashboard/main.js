// Starts the dashboard: hands each answer of the server to the views that draw it.

import { poll, watchForEnding } from "./api.js";
import { withClusterProblems } from "./cluster/problems.js";
import { clusterOf } from "./cluster/watch.js";
import { showActivity } from "./views/activity.js";
import { showCharts } from "./views/charts.js";
import { showCluster } from "./views/cluster.js";
import { showFigures } from "./views/figures.js";
import { showFindings } from "./views/findings.js";
import { showGraph } from "./views/graph.js";
import { showEnded, showHeader, showLocked, showUnreachable } from "./views/header.js";
import { offerStates, startLookup } from "./views/lookup.js";
import { showOutages } from "./views/outages.js";
import { showParts } from "./views/parts.js";
import { startTasks } from "./views/tasks.js";
import { startUnlock } from "./views/unlock.js";

/** @import { Failure } from "./api.js" */
/** @import { Ending, Status } from "./types.js" */

const PROBLEM_VIEWS = [showHeader, showOutages, showFindings];
/** In a cluster, these cover only this host's tasks. */
const OWN_VIEWS = [showFigures, showGraph, showParts, offerStates];

/**
 * When the job ended, until a new process answers. Meanwhile it is no news that nothing does.
 * @type {number | null}
 */
let endedAt = null;

/** @param {Status} status */
function onStatus(status) {
  if (endedAt !== null && status.at <= endedAt) return;
  endedAt = null;
  const cluster = clusterOf(status);
  const overall = cluster ? withClusterProblems(status, cluster) : status;
  // The header comes first: it reveals the page, which the graph then measures.
  for (const view of PROBLEM_VIEWS) view(overall);
  showCluster(status, cluster);
  for (const view of OWN_VIEWS) view(status);
}

/** @param {Failure} failure */
function onFailure({ failure, needsToken }) {
  if (needsToken) {
    endedAt = null;
    showLocked();
  } else if (endedAt === null) {
    showUnreachable(failure);
  }
}

/** @param {Ending} ending */
function onEnding(ending) {
  onStatus(ending.status);
  endedAt = ending.status.at;
  showEnded(ending);
}

startLookup();
startTasks();
startUnlock();
poll("status", 1000, onStatus, onFailure);
poll("history", 2000, showCharts);
poll("activity", 2000, showActivity);
watchForEnding(onEnding);
