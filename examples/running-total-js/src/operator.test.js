// Tests the running total on numbers of every kind.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Harness } from "tidemill-sdk/testing";

import operator from "./operator.js";

test("each key has its own total, and whole numbers stay exact", () => {
  const job = new Harness(operator, { config: { field: "a.b" } });
  job.record("x", 1, { a: { b: Number.MAX_SAFE_INTEGER } });
  job.record("y", 2, { "a.b": "0.5" });
  job.record("x", 3, { a: { b: "2" } });
  job.record("x", 4, { a: { b: 2n ** 64n } });
  job.record("x", 5, { a: { b: -(2n ** 64n) } });
  assert.deepEqual(job.takeOutput(), [
    { key: "x", count: 1, total: Number.MAX_SAFE_INTEGER },
    { key: "y", count: 1, total: 0.5 },
    { key: "x", count: 2, total: 2n ** 53n + 1n },
    { key: "x", count: 3, total: 2n ** 64n + 2n ** 53n + 1n },
    { key: "x", count: 4, total: 2n ** 53n + 1n },
  ]);
});

test("a record with no number costs only itself", () => {
  const job = new Harness(operator, { config: { field: "v" } });
  for (const record of [{}, { v: null }, { v: "many" }, { v: true }]) {
    job.record("x", 0, record);
    assert.match(job.takeDeadLetters()[0].error, /field `v`: expected a number/);
  }
  job.record("x", 0, { v: 1 });
  assert.deepEqual(job.takeOutput(), [{ key: "x", count: 1, total: 1 }]);
});

test("money adds up exactly", () => {
  const job = new Harness(operator, { config: { field: "v" } });
  for (const v of [19.99, "4.99", 0.99]) job.record("x", 0, { v });
  assert.deepEqual(job.takeOutput().at(-1), { key: "x", count: 3, total: 25.97 });
});
