// What a host's dashboard shows of its cluster. The tests follow one cluster, on a real broker and a real store.

import assert from "node:assert/strict";
import { test } from "node:test";

import { launch, open, rowsOf } from "./browser.js";
import { Job } from "./job.js";
import { FaultProxy } from "./proxy.js";
import { BROKERS, STORE_PORT, newFolder, newTopic, produce } from "./services.js";
import { until } from "./until.js";

const TASKS = 4;
const RECORDS = 500;

const pipeline = (topic, folder, version) => `
name = "fleet"
checkpoints.url = "${folder}/checkpoints"
cluster.failover_after = "6s"
sources.orders.kafka = { brokers = "${BROKERS}", topic = "${topic}" }
sinks.out = { inputs = ["sum", "sum.side"], path = "${folder}/out/" }

[operators.sum]
module = "probe.wasm"
inputs = ["orders"]
key = "k"
config = { on_record = [{ add = 1 }], versions.value = ${version} }
`;

const finding = (page, text) => page.locator(".finding", { hasText: text });
const column = async (page, id, heading) => (await rowsOf(page, id)).map((row) => row[heading]);

/** Waits until these hosts, and no others, run equal shares of the tasks. Returns the tasks' rows. */
function sharedBy(page, ...hosts) {
  return until("the tasks to be shared out", async () => {
    const tasks = await rowsOf(page, "tasks");
    const share = ({ name }) => tasks.filter((task) => task.Host === name && task.Phase === "running").length;
    const isShared = hosts.every((host) => share(host) === TASKS / hosts.length);
    return isShared && (await rowsOf(page, "hosts")).length === hosts.length && tasks;
  });
}

test("a cluster", async (context) => {
  const [topic, folder] = [await newTopic(TASKS), newFolder()];
  await produce(topic, RECORDS);
  const store = await FaultProxy.start(context, "http", STORE_PORT);

  async function startHost(version, ...flags) {
    const job = new Job({ "pipeline.toml": pipeline(topic, folder, version) });
    context.after(() => job.remove());
    job.flags = ["--cluster", "--workers", "1", "--memory", "256MiB", ...flags];
    job.variables = { AWS_ENDPOINT_URL: `http://${store.address}` };
    await job.start();
    return { job, name: (await job.status()).hosts[0].name };
  }

  const first = await startHost(1, "--standby");
  const second = await startHost(1);
  const browser = await launch();
  context.after(() => browser.close());
  const { page, faults } = await open(browser, first.job.link);

  await context.test("both hosts and all tasks are shown, and which host serves the page", async () => {
    await sharedBy(page, first, second);
    await until("every figure", async () => {
      const tasks = await rowsOf(page, "tasks");
      const isKnown = (task) =>
        task.Lag === "0" && task["Repartition lag"] === "0" && /^\d/.test(task["Checkpoint age"]);
      return tasks.every(isKnown) && tasks.reduce((sum, task) => sum + Number(task.Read), 0) === RECORDS;
    });
    await until("the standby's copies", async () => (await column(page, "hosts", "Standby copies"))[0] === "2");
    const hosts = (await rowsOf(page, "hosts")).map((host) => Object.values(host).slice(0, 4));
    assert.deepEqual(hosts, [
      [`${first.name}this host`, "2", "1", "2"],
      [second.name, "2", "1", "–"],
    ]);
    const { operators, tasks: own } = await first.job.status();
    assert.deepEqual(await column(page, "tasks", "Task"), ["0", "1", "2", "3"]);
    assert.deepEqual(await column(page, "tasks", "Versions"), Array(TASKS).fill(`sum ${operators[0].module}`));
    assert.match(await page.locator("#cluster-summary").textContent(), /^2 hosts · 4 of 4 .* orders: 0 records · as/);

    assert.ok((await page.locator("#facts").textContent()).startsWith(`Served by host ${first.name} · `));
    assert.equal(await page.locator("#scope-host").textContent(), first.name);
    const scope = RegExp(`only its tasks ${own[0].task}(–|, )${own[1].task}$`);
    assert.match(await page.locator("#scope-tasks").textContent(), scope);
  });

  await context.test("the tasks can be filtered", async () => {
    const filter = page.getByLabel("Filter the tasks");
    await filter.fill(second.name);
    assert.deepEqual(await column(page, "tasks", "Host"), [second.name, second.name]);
    await filter.fill("3");
    assert.deepEqual(await column(page, "tasks", "Task"), ["3"]);
    await filter.fill("no such thing");
    assert.equal(await page.locator("#tasks").textContent(), "No task matches the filter.");
    await filter.fill("");
  });

  await context.test("the tasks of a host that is killed move", async () => {
    await second.job.kill();
    await sharedBy(page, first);
    await page.locator("#scope-tasks", { hasText: "only its tasks 0–3" }).waitFor();
    assert.deepEqual(faults, []);
  });

  await context.test("without the store, the cluster is marked as out of date and this host stays live", async () => {
    store.cut();
    await finding(page, /^Cluster status unavailable.* since .*\d\d UTC\..* The cause: \S/s).waitFor();
    assert.equal(await page.getByText(/^Out of date: from .*\d\d UTC$/).count(), 2);
    assert.equal(await finding(page, "Healthy").count(), 0);
    assert.equal((await rowsOf(page, "tasks")).length, TASKS);
    const figures = await page.locator("#figures").textContent();
    await until("the figures to change", async () => (await page.locator("#figures").textContent()) !== figures);

    store.fix();
    await finding(page, "Cluster status").waitFor({ state: "detached" });
    await sharedBy(page, first);
    assert.equal(await page.getByText("Out of date").count(), 0);
  });

  await context.test("mixed versions are noted, and refused tasks come first with their problem", async () => {
    const upgraded = await startHost(2);
    const tasks = await sharedBy(page, first, upgraded);
    const moved = tasks.filter((task) => task.Host === upgraded.name).map((task) => task.Task);
    await finding(page, /^Mixed versionsOperator sum is (?=.*value:v1 in tasks)(?=.*value:v2 in tasks)/).waitFor();
    for (const task of await rowsOf(page, "tasks")) {
      assert.ok(task.Versions.endsWith(moved.includes(task.Task) ? "value:v2" : "value:v1"), task.Versions);
    }

    // Its tasks return to a host that has only the older version.
    await upgraded.job.command("stop");
    const phases = async () => (await column(page, "tasks", "Phase")).join();
    await until("the refusals", async () => (await phases()) === "refused,refused,running,running");
    const refused = (await rowsOf(page, "tasks")).slice(0, 2);
    assert.deepEqual(
      refused.map((task) => task.Task),
      moved,
    );
    for (const task of refused) assert.match(task.Problem, /version/);
    await finding(page, /^Tasks2 of 4 are not running/).waitFor();
    assert.equal(await finding(page, "Healthy").count(), 0);
  });

  await context.test("it fits a phone, and the page has made no error", async () => {
    await page.setViewportSize({ width: 375, height: 800 });
    assert.ok(await page.locator("html").evaluate((root) => root.scrollWidth <= root.clientWidth));
    // The browser itself logs each refusal during the store's outage.
    assert.deepEqual(
      faults.filter((fault) => !fault.includes("status of 503")),
      [],
    );
  });
});
