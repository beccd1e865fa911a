// Asks the job's server for JSON, once or over and over.

import { credentials } from "./token.js";

/** @import { Routes } from "./types.js" */

/** @typedef {{ failure: string, needsToken?: boolean }} Failure */

const POLL_PATIENCE_MS = 5000;
/** The server holds this request for a few seconds, and it may first wait for a free connection. */
const ENDING_PATIENCE_MS = 30_000;
const RETRY_PAUSE_MS = 1000;

/**
 * Gives the answer, or says in words why there is none.
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {number} patienceMs
 * @param {Record<string, string>} [query]
 * @returns {Promise<{ answer: Routes[Route] } | Failure>}
 */
export async function ask(route, patienceMs, query = {}) {
  // Not the document's own URL, which may hold a password: `fetch` refuses those.
  const url = new URL(`api/${route}`, location.origin + location.pathname);
  url.search = new URLSearchParams(query).toString();
  try {
    const response = await fetch(url, { headers: credentials(), signal: AbortSignal.timeout(patienceMs) });
    if (response.ok) return { answer: await response.json() };
    if (response.status === 401) return { failure: "it needs the job's token", needsToken: true };
    const refusal = await response.json().catch(() => null);
    return { failure: refusal?.error ?? `the server answered with status ${response.status}` };
  } catch (error) {
    const isSlow = error instanceof DOMException && error.name === "TimeoutError";
    return { failure: isSlow ? `no answer came in ${patienceMs / 1000} s` : "the connection failed" };
  }
}

/**
 * Asks for as long as the page is open, resting while it is hidden.
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {number} pauseMs
 * @param {(answer: Routes[Route]) => void} onAnswer
 * @param {(failure: Failure) => void} [onFailure]
 * @param {() => boolean} [isWanted] Whether to ask this time.
 */
export async function poll(route, pauseMs, onAnswer, onFailure, isWanted = () => true) {
  try {
    if (!isWanted()) return;
    const outcome = await ask(route, POLL_PATIENCE_MS);
    if ("answer" in outcome) onAnswer(outcome.answer);
    else onFailure?.(outcome);
  } finally {
    const again = () => poll(route, pauseMs, onAnswer, onFailure, isWanted);
    setTimeout(() => {
      if (document.hidden) document.addEventListener("visibilitychange", again, { once: true });
      else again();
    }, pauseMs);
  }
}

/**
 * Always has a request waiting, even while the page is hidden, since the process exits right after its job ends.
 * @param {(ending: NonNullable<Routes["ending"]>) => void} onEnding
 */
export async function watchForEnding(onEnding) {
  for (;;) {
    const outcome = await ask("ending", ENDING_PATIENCE_MS);
    if ("answer" in outcome) {
      if (outcome.answer === null) continue;
      onEnding(outcome.answer);
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_PAUSE_MS));
  }
}
