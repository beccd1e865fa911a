// Waits for a condition, however slow the machine is.

import { setTimeout as sleep } from "node:timers/promises";

export const PATIENCE_MS = 120_000;

/** Calls `check` until it gives something truthy, and returns that. */
export async function until(what, check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const found = await check();
    if (found) return found;
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(100);
  }
}
