// The page says when its job is starting, gone or only part of a cluster, and comes back with it.

import assert from "node:assert/strict";
import { test } from "node:test";

import { launch, open } from "./browser.js";
import { Job } from "./job.js";

const PIPELINE = `
name = "phoenix"
sources.events = { path = "events.jsonl", follow = true }
operators.sum = { module = "probe.wasm", inputs = ["events"], key = "k" }
sinks.out = { path = "out.jsonl", inputs = ["sum"] }
`;

async function watch(context) {
  const job = new Job({ "pipeline.toml": PIPELINE, "events.jsonl": '{"k":"a"}\n' });
  context.after(() => job.remove());
  const browser = await launch();
  context.after(() => browser.close());
  await job.start();
  return { job, ...(await open(browser, job.url)) };
}

test("a job that is killed is called unreachable until it runs again", async (context) => {
  const { job, page, faults } = await watch(context);
  await page.locator("#phase", { hasText: "Running" }).waitFor();
  await job.kill();
  await page.locator("#notice", { hasText: /^The job cannot be reached.*What is shown is from \d\d:/ }).waitFor();
  assert.equal(await page.locator(".stage").count(), 3);
  await page.getByRole("button", { name: "Look up" }).click();
  await page.locator("#entries", { hasText: "The lookup failed: the connection failed" }).waitFor();

  job.append("events.jsonl", [{ k: "b" }]);
  await job.start();
  await page.locator("#figures > div", { hasText: /^Read.*\/s2 in all$/ }).waitFor();
  assert.equal(await page.locator("#phase").textContent(), "Running");
  assert.equal(await page.locator("#notice").textContent(), "");
  // The browser itself logs each request that found no server.
  assert.deepEqual(
    faults.filter((fault) => !fault.includes("Failed to load resource: net::ERR_")),
    [],
  );
});

test("a job that is starting is called so, with no empty tables", async (context) => {
  const { page, faults } = await watch(context);
  // A small job starts too fast to be seen at it, so its answer is changed to the one it gave then.
  await page.route("**/api/status", async (route) => {
    const status = await (await route.fetch()).json();
    const blank = { workers: 0, sources: [], operators: [], sinks: [], checkpoint: null, findings: [] };
    await route.fulfill({ json: { ...status, ...blank, phase: "starting" } });
  });
  await page.locator("#notice", { hasText: "The job is starting" }).waitFor();
  assert.equal(await page.locator("main").innerText(), "");

  await page.unrouteAll({ behavior: "wait" });
  await page.locator(".stage", { hasText: "sum" }).waitFor();
  assert.equal(await page.locator("#notice").textContent(), "");
  assert.deepEqual(faults, []);
});

test("only a host of a cluster lists its tasks, even while it runs none", async (context) => {
  const { page, faults } = await watch(context);
  await page.locator(".stage", { hasText: "sum" }).waitFor();
  assert.equal(await page.locator("#tasks-card").isVisible(), false);

  const problem = "state `<b>sum</b>` is newer";
  const tasks = [{ task: 7, phase: "refused", problem, versions: { sum: { module: "ab12" } }, read: 0, lag: null }];
  await page.route("**/api/status", async (route) => {
    const status = await (await route.fetch()).json();
    await route.fulfill({ json: { ...status, sources: [], operators: [], sinks: [], hosts: [{ name: "a" }], tasks } });
  });
  await page.locator("#tasks tr", { hasText: /^7refused.*ab12 state <b>sum<\/b> is newer$/ }).waitFor();
  await page.unrouteAll({ behavior: "wait" });
  assert.deepEqual(faults, []);
});
