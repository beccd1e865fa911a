// Adds up each customer's orders, and emits the sum whenever the customer goes quiet.

import { Decimal, defineOperator, t } from "tidemill-sdk";

export default defineOperator((op) => {
  const { quiet } = op.config({ quiet: t.duration });
  const summaries = op.output();

  // One value for each key. A customer with no order for a day starts again from nothing.
  const spending = op.value("spending", { orders: t.integer, total: t.decimal, due: t.integer }, { ttl: "24h" });

  const silence = op.timer("silence", (fired) => {
    const sum = spending.get();
    if (sum) summaries.emit({ customer: fired.key, orders: sum.orders, total: sum.total });
  });

  // `t.decimal` adds up exactly, and also reads `amount` from text, which is how CSV cells arrive.
  op.onRecord({ amount: t.decimal }, (record) => {
    const before = spending.get() ?? { orders: 0, total: Decimal.ZERO, due: record.time };
    const due = Math.max(before.due, record.time + quiet);
    spending.put({ orders: before.orders + 1, total: before.total.plus(record.value.amount), due });
    silence.cancel(before.due);
    silence.set(due);
  });
});
