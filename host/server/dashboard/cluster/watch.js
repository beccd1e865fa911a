// Keeps the last status of the whole cluster, which a host reads from the object store, and says if it is out of date.

import { poll } from "../api.js";

/** @import { Status } from "../types.js" */

/**
 * @typedef {object} Cluster
 * @property {Status | null} whole The last status that could be read
 * @property {boolean} isStale Whether `whole` may no longer be true
 * @property {{ since: number, cause: string } | null} failure Why there is no newer one
 */

/** Each request reads every host's report from the store. */
const PAUSE_MS = 2000;
/** Longer than a pause and the slowest answer together. */
const AGE_MAX_MS = 10_000;

/** @type {Status | null} */
let own = null;
/** @type {Cluster["whole"]} */
let whole = null;
/** @type {Cluster["failure"]} */
let failure = null;
let isPolling = false;

function startPolling() {
  isPolling = true;
  poll(
    "cluster",
    PAUSE_MS,
    (answer) => {
      whole = answer;
      failure = null;
    },
    ({ failure: cause, needsToken }) => {
      if (own && !needsToken) failure = { since: failure?.since ?? own.at, cause };
    },
    () => own !== null,
  );
}

/**
 * What is known of the cluster around the host that gave `status`, or null if the job is not a cluster. It never waits.
 * @type {(status: Status) => Cluster | null}
 */
export function clusterOf(status) {
  if (!status.hosts) {
    own = whole = failure = null;
    return null;
  }
  own = status;
  if (!isPolling) startPolling();
  // Both times are from the host's clock, which the reader's may not match.
  return { whole, failure, isStale: whole !== null && (failure !== null || status.at - whole.at > AGE_MAX_MS) };
}
