// Runs the operator in plain Node, with virtual time.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Harness } from "tidemill-sdk/testing";

import operator from "./operator.js";

const MINUTE = 60_000;

test("the sum is emitted once the customer has gone quiet", () => {
  const job = new Harness(operator, { config: { quiet: "5m" } });
  job.record("ada", 0, { amount: 19.99 });
  job.record("ada", 2 * MINUTE, { amount: "4.99" });
  job.advanceWatermark(6 * MINUTE);
  assert.deepEqual(job.takeOutput(), []);
  job.advanceWatermark(7 * MINUTE);
  assert.deepEqual(job.takeOutput(), [{ customer: "ada", orders: 2, total: 24.98 }]);
});

test("a customer is forgotten after a day", () => {
  const job = new Harness(operator, { config: { quiet: "5m" } });
  job.record("ada", 0, { amount: 30 });
  job.record("ada", 24 * 60 * MINUTE, { amount: 1 });
  job.finish();
  assert.deepEqual(job.takeOutput().at(-1), { customer: "ada", orders: 1, total: 1 });
});

test("an order with no amount is a dead letter", () => {
  const job = new Harness(operator, { config: { quiet: "5m" } });
  job.record("ada", 0, { item: "tea" });
  assert.match(job.takeDeadLetters()[0].error, /field `amount`: expected a number/);
});
