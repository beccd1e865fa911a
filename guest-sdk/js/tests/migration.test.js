// Tests that an upgrade carries state over whole, or is refused with nothing changed.

import assert from "node:assert/strict";
import { test } from "node:test";
import { defineOperator, DROP, t } from "tidemill-sdk";
import { Harness } from "tidemill-sdk/testing";

/** A job whose map `prices` holds 1 → 5 euros and 2 → 0 euros for an hour, with a timer set. */
function filled() {
  const job = new Harness(
    defineOperator((op) => {
      const prices = op.map("prices", t.integer, { euros: t.integer, note: t.text }, { ttl: "1h" });
      const alarm = op.timer("alarm", () => {});
      op.onRecord({}, () => {
        prices.put(1, { euros: 5, note: "a" });
        prices.put(2, { euros: 0, note: "b" });
        alarm.set(10);
      });
    }),
  );
  job.record("k", 0, {});
  return job;
}

const successor = (declare, timer = "alarm", clock = "event-time") =>
  defineOperator((op) => {
    declare(op);
    op.timer(timer, () => {}, { clock });
    op.onRecord({}, () => {});
  });

function prices(shape, options, key = t.integer) {
  return (op) => op.map("prices", key, shape, options);
}

test("a migration converts or drops each entry, and keeps its expiry", () => {
  const job = filled();
  const migrate = { 1: ({ euros }) => (euros ? { cents: euros * 100 } : DROP) };
  job.upgrade(successor(prices({ cents: t.integer }, { version: 2, migrate, ttl: "9h" })));
  assert.deepEqual(job.map("prices", "k"), [[1, { cents: 500 }]]);
  job.advanceWatermark(3_600_000);
  assert.deepEqual(job.map("prices", "k"), []);
});

test("a value that still fits is left as stored", () => {
  const job = filled();
  job.upgrade(successor(prices({ euros: t.integer, added: t.optional(t.text) })));
  assert.deepEqual(job.map("prices", "k")[0], [1, { euros: 5, note: "a" }]);
});

test("an upgrade that would lose anything is refused", () => {
  const job = filled();
  const before = job.map("prices", "k");
  const failsOnSecond = { 1: ({ euros }) => euros || assert.fail("it is free") };
  for (const [operator, cause] of [
    [successor(prices({ cents: t.integer })), /version 1: field `cents`.*raise the state's version and add `migrate/],
    [successor(prices({ cents: t.integer }, { version: 2 })), /found nothing; add `migrate: { 1:/],
    [successor(prices(t.json, { version: 2, migrate: { 1: () => {} } })), /expected a value, found nothing/],
    [successor(prices(t.json, { version: 2, migrate: failsOnSecond })), /state `prices` version 1: it is free/],
    [successor(prices(t.json, {}, t.text)), /a key of state `prices`: expected text/],
    [successor(prices(t.json, { version: 0 })), /from version 1 to 0/],
    [successor(prices(t.json, { ttl: { after: "1h", clock: "processing-time" } })), /`prices` changes its clock/],
    [successor((op) => op.list("prices", t.json)), /changes its kind/],
    [successor(() => {}), /state `prices` holds values/],
    [successor(prices(t.json), "other"), /timer `alarm` is set/],
    [successor(prices(t.json), "alarm", "processing-time"), /timer `alarm` changes its clock/],
  ]) {
    assert.throws(() => job.upgrade(operator), cause);
    assert.deepEqual(job.map("prices", "k"), before);
  }
});
