// Tests that paths have the syntax of the WIT, also once the harness has cut a record down.

import assert from "node:assert/strict";
import { test } from "node:test";

import { defineOperator, t } from "../src/index.js";
import { Harness } from "../src/testing/harness.js";

const pick = (path) =>
  defineOperator((op) => {
    const rows = op.output();
    op.expect([path], "Check its spelling");
    op.onRecord({ [path]: t.optional(t.json, null) }, ({ value }) => rows.emit([value[path]]));
  });

test("the shortest name that leads to a value is taken", () => {
  for (const [path, record, found] of [
    ["labels.app.kubernetes.io/name", { labels: { app: 1, "app.kubernetes.io/name": 2 } }, 2],
    ["items.0.sku", { items: [{ sku: 1 }] }, 1],
    ["items.01.a.b", { items: [0, { "a.b": 1 }] }, 1],
    ["items.length", { items: [1] }, null],
    ["a.b.c", { "a.b.c": 1, "a.b": { c: 2 }, a: { "b.c": 3 } }, 3],
    ["a.b.c", { "a.b.c": 1, "a.b": { c: 2 }, a: { b: {} } }, 2],
    ["a.b", { "a.b": 1, a: { b: null } }, null],
    ["No.", { No: 0, "No.": 1 }, 1],
  ]) {
    const job = new Harness(pick(path));
    job.record("k", 0, record);
    assert.deepEqual(job.takeOutput(), [[found]], path);
  }
});

test("expected fields reach the host", () => {
  assert.deepEqual(new Harness(pick("a.b")).expectedFields(), ["a.b"]);
});
