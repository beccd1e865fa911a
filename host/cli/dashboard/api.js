// Asks the job's server for JSON, once or over and over.

/** @import { Routes } from "./types.js" */

const POLL_PATIENCE_MS = 5000;

/**
 * Gives the answer, or says in words why there is none.
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {number} patienceMs
 * @param {Record<string, string>} [query]
 * @returns {Promise<{ answer: Routes[Route] } | { failure: string }>}
 */
export async function ask(route, patienceMs, query = {}) {
  // Not the document's own URL, which may hold a password: `fetch` refuses those.
  const url = new URL(`api/${route}`, location.origin + location.pathname);
  url.search = new URLSearchParams(query).toString();
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(patienceMs) });
    if (response.ok) return { answer: await response.json() };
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
 * @param {(failure: string) => void} [onFailure]
 */
export async function poll(route, pauseMs, onAnswer, onFailure) {
  try {
    const outcome = await ask(route, POLL_PATIENCE_MS);
    if ("answer" in outcome) onAnswer(outcome.answer);
    else onFailure?.(outcome.failure);
  } finally {
    const again = () => poll(route, pauseMs, onAnswer, onFailure);
    setTimeout(() => {
      if (document.hidden) document.addEventListener("visibilitychange", again, { once: true });
      else again();
    }, pauseMs);
  }
}
