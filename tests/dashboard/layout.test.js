// A large pipeline stays legible, on a desk and on a phone.

import assert from "node:assert/strict";
import { test } from "node:test";

import { launch, open } from "./browser.js";
import { Job } from "./job.js";
import { until } from "./until.js";

const OPERATORS = 30;

/** Three chains of ten, which meet in one sink. */
function pipeline() {
  const name = (n) => (n === 4 ? "an-operator-with-a-name-too-long-for-any-box" : `step-${n}`);
  const operators = Array.from(
    { length: OPERATORS },
    (_, n) => `[operators.${name(n)}]
      module = "probe.wasm"
      inputs = ["${n < 3 ? "events" : name(n - 3)}"]
      key = []`,
  );
  return `name = "large"
    sources.events = { path = "events.jsonl", follow = true }
    sinks.out = { path = "out.jsonl", inputs = ["step-27", "step-28", "step-29", "step-0.side"] }
    ${operators.join("\n")}`;
}

function measure(root) {
  const boxes = [...root.querySelectorAll(".stage")].map((stage) => ({
    name: stage.dataset.name,
    box: stage.querySelector(".box").getBoundingClientRect(),
    text: stage.querySelector(".name").getBoundingClientRect(),
  }));
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const names = (isWrong) => boxes.filter(isWrong).map(({ name }) => name);
  return {
    parts: boxes.length,
    overlapping: names(({ box }) => boxes.some((other) => other.box !== box && meet(box, other.box))),
    spilling: names(({ box, text }) => text.right > box.right),
    tiny: names(({ text }) => text.height < 10),
    pageScrollsSideways: root.scrollWidth > root.clientWidth,
  };
}

test("thirty operators fit the page at any width", async (context) => {
  const job = new Job({ "pipeline.toml": pipeline(), "events.jsonl": "{}\n" });
  context.after(() => job.remove());
  const browser = await launch();
  context.after(() => browser.close());
  await job.start();
  const { page, faults } = await open(browser, job.link);
  await page.locator(".stage").first().waitFor();

  for (const width of [2200, 1024, 375]) {
    await page.setViewportSize({ width, height: 800 });
    const uptime = await page.locator("#facts").textContent();
    await until("a refresh", async () => (await page.locator("#facts").textContent()) !== uptime);
    const sound = { parts: OPERATORS + 2, overlapping: [], spilling: [], tiny: [], pageScrollsSideways: false };
    assert.deepEqual(await page.locator("html").evaluate(measure), sound, `at ${width} pixels`);
  }
  const { width, height } = await page.locator("#graph svg").boundingBox();
  assert.ok(height > width, "on a phone the graph runs downwards");
  assert.equal(await page.locator("#operators tbody tr").count(), OPERATORS);
  assert.deepEqual(faults, []);
});
