"""Keeps a count and a sum for each key. Its state is that of `running-total`, so the two swap."""

from dataclasses import dataclass
from typing import Any

from tidemill import Number, Operator, Record, Setup


@dataclass
class Config:
    field: str
    """The dotted path of the number to add up."""


@dataclass
class Totals:
    count: int
    total: Number


class RunningTotal(Operator):
    def __init__(self, config: Config, setup: Setup) -> None:
        self.amount = setup.select(config.field, Number)
        self.totals = setup.value("totals", Totals)
        self.rows = setup.output()

    def on_record(self, record: Record[Any]) -> None:
        totals = self.totals.get() or Totals(count=0, total=0)
        totals.count += 1
        totals.total += self.amount.read(record.value)
        self.totals.put(totals)
        self.rows.emit({"key": record.key, "count": totals.count, "total": totals.total})
