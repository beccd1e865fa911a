// Writes the README's picture of the dashboard to the path given: a job on made-up payments, during a rush.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

import { launch, open } from "./browser.js";
import { Job } from "./job.js";
import { until } from "./until.js";

const [CALM_SECONDS, RUSH_SECONDS] = [50, 20];
const CALM_PER_SECOND = 4000;
const JOURNAL = ".tidemill/payments/journal.jsonl";
const [CARDS, SHOPS] = [80_000, 400];

const pipeline = (limit) => `
name = "payments"
checkpoints.interval = "2s"

[sources.online]
path = "online.jsonl"
follow = true
time = { field = "ts", max_delay = "2s" }

[sources.in-store]
path = "in-store.jsonl"
follow = true
time = { field = "ts", max_delay = "2s" }

[operators.once]
module = "dedup.wasm"
inputs = ["online", "in-store"]
key = "id"
config = { within = "30s" }

[operators.velocity]
module = "fraud.wasm"
inputs = ["once"]
key = "card"
order = "event-time"
config = { limit = ${limit}, within = "2m" }

[operators.per-shop]
module = "window.wasm"
inputs = ["once"]
key = "shop"
config = { kind = "tumbling", size = "5s", aggregates = { n = "count", cents = "sum(cents)" } }

[operators.first-alert]
module = "dedup.wasm"
inputs = ["velocity"]
key = "key"
config = { within = "5s" }

[sinks]
alerts = { inputs = ["first-alert"], path = "out/alerts.jsonl" }
takings = { inputs = ["per-shop"], path = "out/takings.jsonl" }
stragglers = { inputs = ["per-shop.late", "velocity.late"], path = "out/stragglers.jsonl" }
`;

const job = new Job({ "pipeline.toml": pipeline(30), "online.jsonl": "", "in-store.jsonl": "" });
const below = (limit) => Math.floor(Math.random() * limit);
let sent = 0;

/** A few are sent twice, and a few are late. */
function payment() {
  sent++;
  return {
    ts: Date.now() - (below(2000) ? below(500) : 20_000),
    id: `p-${below(50) ? sent : sent - 1}`,
    card: `c-${below(1 + below(CARDS))}`,
    shop: `s-${below(SHOPS)}`,
    cents: 100 + below(9000),
  };
}

function pay(amount) {
  job.append("online.jsonl", Array.from({ length: amount * 0.7 }, payment));
  job.append("in-store.jsonl", Array.from({ length: amount * 0.3 }, payment));
}

async function calm(seconds) {
  for (const end = Date.now() + seconds * 1000; Date.now() < end; await sleep(100)) {
    pay((CALM_PER_SECOND / 10) * (1 + 0.25 * Math.sin(Date.now() / 4000)));
  }
}

/** Keeps a few seconds' work unread, however fast the machine is, for as long as `goesOn`. */
async function rush(goesOn) {
  for (const began = Date.now(); goesOn(); await sleep(100)) {
    const { totals, sources } = await job.status();
    const rate = Math.max(CALM_PER_SECOND, sources[0].rate + sources[1].rate);
    const backlog = rate * (1 + (Date.now() - began) / 10_000);
    pay(Math.max(10, Math.min(rate / 3, backlog - (sent - totals.read))));
  }
}

async function photograph(browser, path) {
  const options = { viewport: { width: 1400, height: 900 }, deviceScaleFactor: 1.5 };
  const { page, faults } = await open(browser, job.link, options);
  await sleep(RUSH_SECONDS * 1000);
  await page.getByLabel("Key", { exact: true }).fill("s-42");
  await page.getByRole("button", { name: "Look up" }).click();
  for (const selector of ["#entries table", "#journal table", ".chart canvas", ".stage.bottleneck"]) {
    await page.locator(selector).first().waitFor();
  }
  await page.mouse.move(0, 0);
  await page.evaluate("document.activeElement.blur(), scrollTo(0, 0)");
  await page.screenshot({ path, fullPage: true });
  if (faults.length) throw new Error(faults.join("\n"));
}

const browser = await launch();
try {
  await job.start();
  await until("the job to run", async () => (await job.status()).phase === "running");
  await calm(CALM_SECONDS * 0.3);
  job.append("online.jsonl", [{ ...payment(), ts: "yesterday" }]);
  await Promise.all([job.command("savepoint", "--to", "savepoints/nightly"), calm(CALM_SECONDS * 0.3)]);
  job.write("pipeline.toml", pipeline(20));
  await Promise.all([job.command("swap", "--savepoint", "savepoints/limit-30"), calm(CALM_SECONDS * 0.4)]);
  // A swap notes its savepoint's whole path, and the temporary folder is no part of the picture.
  job.write(JOURNAL, readFileSync(join(job.folder, JOURNAL), "utf8").replaceAll(`${job.folder}/`, ""));
  job.append("in-store.jsonl", [
    { ...payment(), cents: "12,50" },
    { ...payment(), card: null },
  ]);
  let isTaken = false;
  await Promise.all([photograph(browser, process.argv[2]).finally(() => (isTaken = true)), rush(() => !isTaken)]);
} finally {
  await browser.close();
  await job.remove();
}
