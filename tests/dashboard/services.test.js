// What the dashboard shows of a job on a real broker and a real store: lag, and an outage of either.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { launch, linePixels, open, rowsOf } from "./browser.js";
import { Job } from "./job.js";
import { FaultProxy } from "./proxy.js";
import { BROKER_PORT, STORE_PORT, newFolder, newTopic, produce } from "./services.js";
import { until } from "./until.js";

let browser;
before(async () => (browser = await launch()));
after(() => browser?.close());

/** `sources` has each source's line by its name. */
function newJob(context, sources, more = "") {
  const job = new Job({
    "pipeline.toml": `
      name = "shop"
      ${Object.entries(sources)
        .map(([name, line]) => `sources.${name} = { ${line} }`)
        .join("\n")}
      sinks.out = { inputs = ${JSON.stringify(Object.keys(sources))}, path = "out.jsonl" }
      ${more}`,
  });
  context.after(() => job.remove());
  return job;
}

async function watch(context, job) {
  await job.start();
  const opened = await open(browser, job.link, { deviceScaleFactor: 2 });
  context.after(() => opened.page.close());
  return opened;
}

const through = (proxy, topic) => `kafka = { brokers = "${proxy.address}", topic = "${topic}" }`;
const healthy = (page) => page.locator(".finding", { hasText: "Healthy" });
const hasRead = (page, count) => page.locator("#figures > div", { hasText: RegExp(`^Read.*/s${count} in all$`) });

/** Waits for the outage's banner, and checks that nothing on the page denies it. */
async function expectOutage(page, place) {
  const banner = page.locator(".outage", { hasText: place });
  await banner.waitFor();
  assert.equal(await banner.locator("h2").textContent(), `Outage: ${place} is unavailable`);
  assert.match(await banner.locator(".cause").textContent(), /^The cause: \S/);
  assert.equal(await page.locator("#phase").textContent(), "Running, in an outage");
  assert.match(await page.title(), /^\(\d\) Outage · shop · Tidemill$/);
  assert.equal(await healthy(page).count(), 0);
  assert.equal(await page.locator(".finding", { hasText: "has been unavailable" }).count(), 0);

  const times = async () => (await banner.locator(".since").textContent()).match(/^Since (.*\d\d UTC), for (.*? s)\./);
  const [, since, length] = await times();
  await until("the outage to grow longer", async () => (await times())[2] !== length);
  assert.equal((await times())[1], since);
}

async function expectRecovery(page) {
  await page.locator(".outage").waitFor({ state: "detached" });
  assert.equal(await page.locator("#phase").textContent(), "Running");
  assert.doesNotMatch(await page.title(), /Outage/);
}

test("each source's lag is shown in records and charted, until it drains", async (context) => {
  const [orders, refunds] = await Promise.all([newTopic(2), newTopic(1)]);
  await Promise.all([produce(orders, 1234), produce(refunds, 56)]);
  const proxy = await FaultProxy.start(context, "kafka", BROKER_PORT);
  proxy.holdsFetches = true;
  const job = newJob(context, { orders: through(proxy, orders), refunds: through(proxy, refunds) });
  const { page, faults } = await watch(context, job);
  const lags = async () => (await rowsOf(page, "sources")).map((source) => source.Lag).join(" and ");
  const chart = page.locator(".chart", { hasText: "Lag" });

  await until("the backlog", async () => (await lags()) === "1,234 records and 56 records");
  await page.locator('.stage[data-name="refunds"]', { hasText: "lag 56 records" }).waitFor();
  await chart.locator(".legend", { hasText: /^1\.29K records$/ }).waitFor();

  proxy.holdsFetches = false;
  await until("the backlog to drain", async () => (await lags()) === "0 records and 0 records");
  await chart.locator(".legend", { hasText: /^0 records$/ }).waitFor();
  await until("a line", async () => (await linePixels(chart))[0] > 10);
  await hasRead(page, "1,290").waitFor();
  assert.deepEqual(faults, []);
});

test("a broker's outage is shown until the broker is back", async (context) => {
  const topic = await newTopic(1);
  const proxy = await FaultProxy.start(context, "kafka", BROKER_PORT);
  const { page, faults } = await watch(context, newJob(context, { orders: through(proxy, topic) }));
  await healthy(page).waitFor();

  proxy.cut();
  await produce(topic, 3);
  await expectOutage(page, `topic ${topic} at ${proxy.address}`);

  proxy.fix();
  await expectRecovery(page);
  await hasRead(page, 3).waitFor();
  assert.deepEqual(faults, []);
});

test("a store's outage is shown until the store is back", async (context) => {
  const folder = newFolder();
  const proxy = await FaultProxy.start(context, "http", STORE_PORT);
  const job = newJob(context, { orders: 'path = "orders.jsonl", follow = true' }, `checkpoints.url = "${folder}"`);
  job.variables = { AWS_ENDPOINT_URL: `http://${proxy.address}` };
  job.write("orders.jsonl", "");
  const { page, faults } = await watch(context, job);
  await healthy(page).waitFor();

  proxy.cut();
  // An idle job takes no checkpoint, and so would not miss the store.
  job.append("orders.jsonl", [{ k: "a" }]);
  await expectOutage(page, folder);

  proxy.fix();
  await expectRecovery(page);
  assert.deepEqual(faults, []);
});
