// Holds the SDK's harness to the conformance cases.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { Harness } from "tidemill-sdk/testing";

import probe from "./operator.js";

const folder = new URL("../../../conformance/", import.meta.url);
const files = readdirSync(folder).filter((file) => file.endsWith(".json"));
assert.notEqual(files.length, 0);

for (const file of files) {
  const expected = JSON.parse(readFileSync(new URL(file, folder), "utf8"));
  test(`${file}: ${expected.about}`, () => {
    const job = new Harness(probe, { config: expected.config, maxDelay: expected.max_delay, order: expected.order });
    for (const record of expected.input) job.record(record.k, record.ts, record);
    job.finish();

    const errors = job.takeDeadLetters().map(({ error }) => error);
    assert.equal(errors.length, expected.dead.length, errors.join("\n"));
    errors.forEach((error, index) => assert.ok(error.includes(expected.dead[index]), error));
    for (const output of ["main", "side", "late"]) assert.deepEqual(job.takeOutput(output), expected[output], output);
  });
}
