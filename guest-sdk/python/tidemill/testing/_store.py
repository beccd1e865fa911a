"""The harness's state, with expiry and an undo log. Knows nothing of items."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from .._time import Clock, Ttl


@dataclass(frozen=True)
class Cell:
    value: bytes
    expiry: tuple[Clock, int] | None

    def is_live(self, now: Mapping[Clock, int]) -> bool:
        return self.expiry is None or now[self.expiry[0]] < self.expiry[1]


# One state of one key, by part: a map's key, a list element's number, or nothing for a value.
Table = dict[bytes, Cell]


class Store:
    def __init__(self) -> None:
        self.tables: defaultdict[tuple[str, bytes], Table] = defaultdict(dict)
        self.appended = 0
        self._undo: list[tuple[Table, bytes, Cell | None]] = []

    def change(self, table: Table, part: bytes, cell: Cell | None) -> None:
        self._undo.append((table, part, table.pop(part, None)))
        if cell:
            table[part] = cell

    def commit(self) -> None:
        self._undo.clear()

    def roll_back(self) -> None:
        for table, part, before in self._undo[::-1]:
            self.change(table, part, before)
        self.commit()


@dataclass
class View:
    """One state of one key, at one moment."""

    store: Store
    table: Table
    ttl: Ttl | None
    now: Mapping[Clock, int]

    def get(self, part: bytes) -> bytes | None:
        cell = self.table.get(part)
        if not cell or not cell.is_live(self.now):
            return None
        if self.ttl and self.ttl.refresh_on_read:
            self.put(part, cell.value)
        return cell.value

    def put(self, part: bytes, value: bytes) -> None:
        expiry = None
        if self.ttl:
            until = self.now[self.ttl.clock] + self.ttl.millis
            if (stored := self.table.get(part)) and stored.expiry:
                until = max(until, stored.expiry[1])
            expiry = self.ttl.clock, until
        self.store.change(self.table, part, Cell(value, expiry))

    def append(self, value: bytes) -> None:
        self.store.appended += 1
        self.put(self.store.appended.to_bytes(8, "big"), value)

    def remove(self, part: bytes) -> None:
        self.store.change(self.table, part, None)

    def clear(self) -> None:
        for part in list(self.table):
            self.remove(part)

    def page(
        self, start: bytes | None, end: bytes | None, reverse: bool, limit: int
    ) -> tuple[list[tuple[bytes, bytes]], bool]:
        entries = []
        for part in sorted(self.table, reverse=reverse):
            within = (start or b"") <= part and (end is None or part < end)
            if within and (value := self.get(part)) is not None:
                entries.append((part, value))
                if len(entries) >= limit:
                    return entries, True
        return entries, False
