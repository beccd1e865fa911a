// Keeps a count and a sum for each key, and emits both after every record. Its state is that of the
// Rust `running-total`, so either can take over from the other.

import { Decimal, defineOperator, t } from "tidemill-sdk";

export default defineOperator((op) => {
  const { field } = op.config({ field: t.text });
  const totals = op.value("totals", { count: t.integer, total: t.decimal });
  const rows = op.output();

  op.onRecord({ [field]: t.decimal }, (record) => {
    const before = totals.get() ?? { count: 0, total: Decimal.ZERO };
    const count = before.count + 1;
    const total = before.total.plus(record.value[field]);
    totals.put({ count, total });
    rows.emit({ key: record.key, count, total });
  });
});
