// The page says when its job is starting, on trial, stopped, gone or only part of a cluster, and comes back with it.

import assert from "node:assert/strict";
import { test } from "node:test";

import { launch, open } from "./browser.js";
import { Job } from "./job.js";
import { until } from "./until.js";

const TOKEN = "0123456789abcdef";

const PIPELINE = `
name = "phoenix"
sources.events = { path = "events.jsonl", follow = true }
operators.sum = { module = "probe.wasm", inputs = ["events"], key = "k" }
sinks.out = { path = "out.jsonl", inputs = ["sum", "sum.side"] }
`;

async function watch(context, token = TOKEN, pipeline = PIPELINE, files = {}) {
  const job = new Job({ "pipeline.toml": pipeline, "events.jsonl": '{"k":"a"}\n', ...files });
  context.after(() => job.remove());
  const browser = await launch();
  context.after(() => browser.close());
  await job.start(token);
  return { job, browser, ...(await open(browser, `${job.url}#token=${job.token}`)) };
}

const phase = (page, label) => page.locator("#phase", { hasText: label }).waitFor();
const saysHealthy = (page) => page.locator(".finding", { hasText: "Healthy" }).isVisible();

test("without its token the page shows no data, and takes the token or a new link", async (context) => {
  const { job, browser, page: linked } = await watch(context, "");
  await phase(linked, "Running");
  assert.equal(linked.url(), job.url);
  await linked.reload();
  await phase(linked, "Running");

  const { page } = await open(browser, job.url);
  await phase(page, "Token needed");
  assert.doesNotMatch(await page.locator("body").textContent(), /phoenix/);
  await page.getByLabel("Token").fill(job.token);
  await page.keyboard.press("Enter");
  await phase(page, "Running");
  assert.equal(await page.getByLabel("Token").isVisible(), false);

  await job.kill();
  await job.start();
  await phase(page, "Token needed");
  await page.goto(job.link);
  await phase(page, "Running");
});

test("a job that is stopped is called so, in the tab's title too, until it runs again", async (context) => {
  const { job, page } = await watch(context);
  await phase(page, "Running");
  await job.command("stop");
  for (let poll = 0; poll < 2; poll++) await page.waitForEvent("requestfailed", (asked) => /status$/.test(asked.url()));
  assert.equal(await page.locator("#phase").textContent(), "Stopped");
  assert.match(await page.locator("#notice").textContent(), /^The job stopped cleanly at .*\d\d UTC/);
  assert.equal(await page.title(), "Stopped · phoenix · Tidemill");
  assert.equal(await saysHealthy(page), false);

  await job.start(TOKEN);
  await phase(page, "Running");
  assert.equal(await page.title(), "phoenix · Tidemill");
});

test("a job that fails is not called stopped, and the page gives the cause", async (context) => {
  const { job, page } = await watch(context, TOKEN, `${PIPELINE}errors.policy = "stop"`);
  await phase(page, "Running");
  job.append("events.jsonl", [{ k: "a", do: [{ fail: "<b>out of cheese</b>" }] }]);
  await page.locator("#notice", { hasText: /^The job failed at .*<b>out of cheese<\/b>/s }).waitFor();
  assert.equal(await page.title(), "Failed · phoenix · Tidemill");
});

test("a swap on trial is shown as information, and a lookup gives its refusal", async (context) => {
  const { job, page } = await watch(context);
  await until("a checkpoint", async () => (await job.status()).totals.written > 0);
  job.write("pipeline.toml", PIPELINE.replace('key = "k"', 'key = "k", config.versions.value = 2'));
  const swap = assert.rejects(job.command("swap", "--trial", "1h"));
  await page.locator(".finding.accent", { hasText: "Swap on trial" }).waitFor();
  await phase(page, /^Running, with a swap on trial for/);
  assert.equal(await page.locator(".finding:not(.accent), .stage.warn").count(), 0);
  assert.equal(await page.title(), "phoenix · Tidemill");
  await page.getByRole("button", { name: "Look up" }).click();
  await page.locator("#entries .note:not(.bad)", { hasText: /a swap is on trial for another \d+ s/ }).waitFor();
  await job.kill();
  await swap;
});

test("a partition that holds the watermark is listed with its cause", async (context) => {
  const timed = 'sources.late = { path = "<b>late.jsonl", follow = true, time.field = "ts" }';
  const pipeline = PIPELINE.replace('["events"]', '["events", "late"]') + timed;
  const { page } = await watch(context, TOKEN, pipeline, { "<b>late.jsonl": '{"k":"half a li' });
  await page.locator("#holding tbody tr", { hasText: /^late.*<b>late\.jsonl.*line 1 is half written/ }).waitFor();
});

test("a job with a warning is not called healthy", async (context) => {
  const { page } = await watch(context, TOKEN, PIPELINE.replace(', "sum.side"', ""));
  await page.locator(".finding.warn", { hasText: /^WarningNothing reads sum\.side/ }).waitFor();
  assert.equal(await saysHealthy(page), false);
  assert.equal(await page.title(), "(1) phoenix · Tidemill");
});

test("a job that is killed is called unreachable until it runs again", async (context) => {
  const { job, page, faults } = await watch(context);
  await page.locator("#phase", { hasText: "Running" }).waitFor();
  await job.kill();
  await page.locator("#notice", { hasText: /^The job cannot be reached.*What is shown is from .*\d\d UTC/ }).waitFor();
  assert.equal(await page.locator(".stage").count(), 3);
  assert.equal(await page.title(), "Unreachable · phoenix · Tidemill");
  assert.equal(await saysHealthy(page), false);
  await page.getByRole("button", { name: "Look up" }).click();
  await page.locator("#entries", { hasText: "The lookup failed: the connection failed" }).waitFor();

  job.append("events.jsonl", [{ k: "b" }]);
  await job.start(TOKEN);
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
  assert.equal(await page.locator(":is(#hosts-card, #tasks-card, #scope):visible").count(), 0);
  const asked = await page.evaluate("performance.getEntriesByType('resource').map(({ name }) => name).join()");
  assert.doesNotMatch(asked, /api\/cluster/);

  const problem = "state `<b>sum</b>` is newer";
  const hosts = [{ name: "<b>a</b>", workers: 1, standby_for: null }];
  const unknown = { lag: null, repartition_lag: null, checkpoint_age_seconds: null };
  const versions = { sum: { module: "ab12", states: { value: 2 } } };
  const tasks = [{ task: 7, host: hosts[0].name, phase: "refused", problem, versions, read: 0, ...unknown }];
  await page.route("**/api/status", async (route) => {
    const status = await (await route.fetch()).json();
    await route.fulfill({ json: { ...status, sources: [], operators: [], sinks: [], hosts, tasks } });
  });
  const row = /^7<b>a<\/b>refusedstate <b>sum<\/b> is newer0–––sum ab12 value:v2$/;
  await page.locator("#tasks tr", { hasText: row }).waitFor();
  assert.equal(await page.locator("b:not(.legend b)").count(), 0);
  await page.unrouteAll({ behavior: "wait" });
  assert.deepEqual(faults, []);
});
