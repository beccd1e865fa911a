// What the dashboard shows of a running job. The tests share one job, and each has a page of its own.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { after, before, test } from "node:test";

import { launch, linePixels, open } from "./browser.js";
import { Job } from "./job.js";
import { until } from "./until.js";

const MARKUP = `<img src="nowhere" onerror="alert(1)"><script>alert(2)</script><u>&amp;</u>`;
const INJECTED = "main :is(img, script, u)";

const pipeline = (versions = "{}") => `
name = "shop"

[sources.orders]
path = "orders.jsonl"
follow = true

[operators.work]
module = "probe.wasm"
inputs = ["orders"]
key = "k"
config = { versions = ${versions} }

[operators.tally]
module = "probe.wasm"
inputs = ["work"]
key = "key"
config = { on_record = [{ add = 1 }] }

[sinks.reports]
inputs = ["tally"]
path = "reports.jsonl"

[sinks.extras]
inputs = ["work.side", "tally.side"]
path = "<u>extras.jsonl"
`;

let browser, job;

before(async () => {
  // JavaScript cannot hold this number, so the record is written out.
  const first = `{"k":"big","do":[{"put":{"n":9007199254740993,"s":"a\\"},:["}},{"map_put":["m",[1,2]]}]}\n`;
  job = new Job({ "pipeline.toml": pipeline(), "orders.jsonl": first });
  browser = await launch();
  await job.start();
  await until("the first record to be checkpointed", async () => {
    const status = await job.status();
    return status.totals.written > 0 && status.checkpoint;
  });
});

after(() => Promise.all([browser?.close(), job?.remove()]));

/** A test that also fails if its page logs an error or asks for anything from elsewhere. */
function pageTest(name, body) {
  test(name, async (context) => {
    // At this scale even a flat line in a chart covers whole pixels.
    const { page, faults } = await open(browser, job.link, { deviceScaleFactor: 2 });
    context.after(() => page.close());
    await page.locator("#phase", { hasText: "Running" }).waitFor();
    await body(page);
    assert.deepEqual(faults, []);
  });
}

const row = (page, id, text) => page.locator(`#${id} tbody tr`, { hasText: text }).first();
const cells = (line) => line.locator("td").allTextContents();

async function send(records) {
  const { totals } = await job.status();
  job.append("orders.jsonl", records);
  await until("the records to be read", async () => (await job.status()).totals.read >= totals.read + records.length);
}

async function lookUp(page, key, only = "") {
  await page.getByLabel("Key", { exact: true }).fill(key);
  await page.getByLabel("Where to look").selectOption(only);
  await page.getByRole("button", { name: "Look up" }).click();
  await page.locator('#lookup-submit[aria-disabled="false"]').waitFor();
  const rows = await page.locator("#entries tbody tr").all();
  return Promise.all(rows.map(cells));
}

pageTest("the graph joins each part to what it reads, and labels a named output", async (page) => {
  const joins = await page.locator("#graph svg").evaluate((graph) => {
    const stageAt = ({ x, y }) =>
      [...graph.querySelectorAll(".stage")].find((stage) => {
        const [{ e, f }, box] = [stage.transform.baseVal[0].matrix, stage.querySelector(".box").getBBox()];
        return x > e - 1 && x < e + box.width + 1 && y > f - 1 && y < f + box.height + 1;
      })?.dataset.name;
    return [...graph.querySelectorAll(".edge")].map((edge) => {
      const path = edge.querySelector("path");
      const [from, to] = [0, path.getTotalLength()].map((length) => stageAt(path.getPointAtLength(length)));
      return `${from} -${edge.textContent}-> ${to}`;
    });
  });
  assert.deepEqual(joins.sort(), [
    "orders --> work",
    "tally --> reports",
    "tally -side-> extras",
    "work --> tally",
    "work -side-> extras",
  ]);
  await page.locator(".finding", { hasText: "Healthy" }).waitFor();
  assert.equal(await page.locator(".stage.bottleneck").count(), 0);
});

pageTest("the tables follow the job's counts", async (page) => {
  await send([1, 2, 3].map((n) => ({ k: `counted-${n}`, do: [{ append: n }, { count: 2 }] })));
  const read = (await job.status()).sources[0].read.toLocaleString("en");
  await until("the source's count", async () => (await cells(row(page, "sources", "orders")))[2] === read);
  await until("the operator's count", async () => (await cells(row(page, "operators", "work")))[3] === read);
  await until("the state's size", async () => (await cells(row(page, "states", "work.list")))[1] === "3");
  await row(page, "operators", "probed 6").waitFor();
  assert.match((await cells(row(page, "checkpoints", ""))).join("|"), /\d\d:\d\d:\d\d UTC\|\d+\|.* m?s\|.*B\|.*B$/);
});

pageTest("four charts are drawn, and drawn again in dark colours", async (page) => {
  const titles = await page.locator(".chart h2").allTextContents();
  assert.deepEqual(titles, ["Throughput", "Lag", "State size", "Checkpoint time"]);
  const areDrawn = async () => (await linePixels(page)).filter((pixels) => pixels > 10).length === 4;
  const background = () => page.locator("body").evaluate((body) => globalThis.getComputedStyle(body).backgroundColor);
  await until("four lines", areDrawn);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await until("four lines in the dark colours", areDrawn);
});

pageTest("a lookup shows one key's state exactly, in all operators or in one place", async (page) => {
  const value = ["work.value", "–", String.raw`{"n":9007199254740993,"s":"a\"},:["}`, "never"];
  const [map, tally] = [
    ["work.map", '"m"', "[1,2]", "never"],
    ["tally.value", "–", "1", "never"],
  ];
  assert.deepEqual((await lookUp(page, "big")).sort(), [tally, map, value]);
  assert.deepEqual(await lookUp(page, "big", "tally"), [tally]);
  assert.deepEqual(await lookUp(page, "big", "work.map"), [map]);
  assert.deepEqual(await lookUp(page, "nobody"), []);
  assert.match(await page.locator("#entries").textContent(), /^The key nobody had no state/);
});

pageTest("a lookup finds a composite key however it is spelt, and a key that has only a timer", async (page) => {
  const timer = { set: { timer: "pa", at: Date.UTC(2200, 0, 1) } };
  await send([
    { k: '["north","7"]', do: [{ put: 1 }] },
    { k: "waiting", do: [timer] },
  ]);
  assert.deepEqual(await lookUp(page, '["north", 7]', "work"), [["work.value", "–", "1", "never"]]);
  assert.deepEqual(await lookUp(page, "waiting", "work"), [["work.pa", "timer for 2200-01-01 00:00:00 UTC", "–", "–"]]);
});

pageTest("a lookup says when it shows only some entries", async (page) => {
  await send([{ k: "long", do: [{ map_fill: 600 }] }]);
  await page.getByLabel("Key", { exact: true }).fill("long");
  await page.keyboard.press("Enter");
  await page.locator("#entries", { hasText: /had 601 entries .* The first 500 are shown/ }).waitFor();
  assert.equal(await page.locator("#entries tbody tr").count(), 500);
});

pageTest("markup in keys, values, errors, records and paths stays text", async (page) => {
  const failing = { k: MARKUP, do: [{ fail: MARKUP }] };
  await send([{ k: MARKUP, do: [{ put: MARKUP }] }, failing]);
  const letter = row(page, "dead-letters", MARKUP);
  await letter.waitFor();
  const [, where, error, record] = await cells(letter);
  assert.match(where, /^operator work.*orders\.jsonl/);
  assert.ok(error.includes(MARKUP), error);
  assert.deepEqual(JSON.parse(record), failing);
  assert.equal(JSON.parse((await lookUp(page, MARKUP, "work.value"))[0][2]), MARKUP);
  assert.equal(await page.locator("#entries .note code").textContent(), MARKUP);
  await row(page, "sinks", "<u>extras.jsonl").waitFor();
  assert.equal(await page.locator(INJECTED).count(), 0);
});

pageTest("dead letters are counted, their file is named, and a long one folds", async (page) => {
  const total = (await job.status()).totals.dead + 25;
  const failing = (padding) => ({ k: "failing", do: [{ fail: "no" }], padding });
  await send([...Array.from({ length: 24 }, () => failing("")), failing("x".repeat(5000))]);
  const count = page.locator("#dead-letter-count", { hasText: `20 of ${total}` });
  const file = await count.locator("code").textContent();
  await until("all to be in that file", () => readFileSync(file, "utf8").split("\n").length - 1 === total);

  const long = row(page, "dead-letters", "xxx");
  const height = async () => (await long.boundingBox()).height;
  const folded = await height();
  assert.ok(folded < 120, `${folded} pixels`);
  await long.locator("summary").click();
  for (let refresh = 0; refresh < 2; refresh++) await page.waitForResponse("**/api/activity");
  assert.ok((await height()) > 2 * folded);
});

test("every time is in UTC and says so, whatever the reader's zone", async (context) => {
  const { page } = await open(browser, job.link, { timezoneId: "Asia/Kathmandu" });
  context.after(() => page.close());
  await row(page, "checkpoints", "").waitFor();
  await lookUp(page, "waiting");
  const times = (await page.locator("body").innerText()).match(/\d\d:\d\d:\d\d.{0,4}/g);
  assert.deepEqual(
    times.filter((time) => !time.endsWith(" UTC")),
    [],
  );
  const [shown, id] = await cells(row(page, "checkpoints", ""));
  const headers = { authorization: `Bearer ${job.token}` };
  const { checkpoints } = await (await fetch(`${job.url}api/activity`, { headers })).json();
  const taken = new Date(checkpoints.find((checkpoint) => checkpoint.id === Number(id)).taken_at);
  assert.ok(shown.endsWith(`${taken.toISOString().slice(11, 19)} UTC`), shown);
});

pageTest("a savepoint, a swap and a refused swap are listed, newest first", async (page) => {
  await job.command("savepoint", "--to", "<u>kept");
  job.write("pipeline.toml", pipeline("{ value = 2 }"));
  await job.command("swap");
  job.write("pipeline.toml", pipeline("{ value = 1 }"));
  await assert.rejects(job.command("swap"));
  await row(page, "journal", "Refused swap").waitFor();
  const text = await page.locator("#journal tbody").textContent();
  assert.match(text, /Refused swap.*version.*Swapoperator work .* migrated.*Savepoint.*<u>kept/s);
  await until("the new version", async () => (await cells(row(page, "states", "work.value")))[3] === "2");
  assert.equal(await page.locator(INJECTED).count(), 0);
});

pageTest("a refresh keeps the lookup, and a selection until it is let go", async (page) => {
  await lookUp(page, "big", "work.map");
  const answer = await page.locator("#entries").textContent();
  await page.getByLabel("Key", { exact: true }).fill("half typed");
  const count = row(page, "sources", "orders").locator("td").nth(2);
  await count.selectText();
  const selected = await count.textContent();

  await send([{ k: "more", do: [] }]);
  const read = (await job.status()).sources[0].read.toLocaleString("en");
  await until("another table to refresh", async () => (await cells(row(page, "operators", "work")))[3] === read);
  assert.notEqual(selected, read);
  assert.equal(await page.evaluate("getSelection().toString().trim()"), selected);
  assert.ok(await page.getByText("Selected text is not refreshed").isVisible());
  assert.equal(await page.locator("#entries").textContent(), answer);
  assert.equal(await page.getByLabel("Key", { exact: true }).inputValue(), "half typed");
  assert.equal(await page.getByLabel("Where to look").inputValue(), "work.map");

  await page.evaluate("getSelection().removeAllRanges()");
  await until("the held table to catch up", async () => (await count.textContent()) === read);
});

test("it works behind a path prefix", async (context) => {
  const proxy = createServer((asked, reply) => {
    const onward = request(
      new URL(asked.url.replace("/jobs/shop/", "/"), job.url),
      { headers: asked.headers },
      (answer) => {
        answer.pipe(reply.writeHead(answer.statusCode, answer.headers));
      },
    );
    onward.on("error", () => reply.destroy()).end();
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  context.after(() => proxy.close().closeAllConnections());
  const { page, faults } = await open(
    browser,
    `http://127.0.0.1:${proxy.address().port}/jobs/shop/#token=${job.token}`,
  );
  context.after(() => page.close());
  await row(page, "checkpoints", "").waitFor();
  await page.locator(".chart canvas").first().waitFor();
  assert.equal((await lookUp(page, "big", "tally")).length, 1);
  assert.deepEqual(faults, []);
});

pageTest("a slow operator is marked as the bottleneck until it catches up, and its hot key is text", async (page) => {
  const toil = [{ repeat: [50_000, ["quiet"]] }];
  const lot = Array.from({ length: 100 }, (_, n) => ({ k: n % 5 ? MARKUP : `cold-${n}`, do: toil }));
  let sent = (await job.status()).totals.read;
  await until("the bottleneck and the hot key", async () => {
    // Some seconds' work is always waiting, however fast the machine is.
    const { totals, sources } = await job.status();
    for (; sent - totals.read < 2 * lot.length + 3 * sources[0].rate; sent += lot.length) {
      job.append("orders.jsonl", lot);
    }
    const [marked, findings] = await Promise.all(
      [".stage.bottleneck text", ".finding"].map((selector) => page.locator(selector).allTextContents()),
    );
    const says = (words) => findings.some((finding) => finding.includes(words));
    const isMarked = /^operator,work,[1-9][\d.]*[KM]?\/s,[1-9]\d+% busy,Bottleneck/.test(marked.join());
    return isMarked && says("Operator work is the bottleneck") && says("<script>alert(2)</script>");
  });
  assert.equal(await page.locator(INJECTED).count(), 0);
  await page.locator(".stage.bottleneck").waitFor({ state: "detached" });
});
