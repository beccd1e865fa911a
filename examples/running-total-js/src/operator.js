// Keeps a count and a sum for each key, and emits both after every record. Its state is that of the
// Rust `running-total`, so either can take over from the other.

import { defineOperator, t } from "tidemill-sdk";

export default defineOperator((op) => {
  const { field } = op.config({ field: t.text });
  const totals = op.value("totals", { count: t.integer, total: t.numeric });
  const rows = op.output();

  op.onRecord({ [field]: t.numeric }, (record) => {
    const before = totals.get() ?? { count: 0, total: 0 };
    const count = before.count + 1;
    const total = plus(before.total, record.value[field]);
    totals.put({ count, total });
    rows.emit({ key: record.key, count, total });
  });
});

/** @param {number | bigint} value */
const isWhole = (value) => typeof value === "bigint" || Number.isSafeInteger(value);

/**
 * Whole numbers stay exact past 2^53.
 * @param {number | bigint} a
 * @param {number | bigint} b
 */
function plus(a, b) {
  if (typeof a === "number" && typeof b === "number" && Number.isSafeInteger(a + b)) return a + b;
  return isWhole(a) && isWhole(b) ? BigInt(a) + BigInt(b) : Number(a) + Number(b);
}
