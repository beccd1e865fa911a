"""Draws random tables, each with the text of its file and the rows that this text stands for."""

import csv
import io
import json
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from random import Random
from typing import Any

from calendars import EPOCH, MILLISECOND, Calendar, spelt
from terms import Kind, Term

Row = dict[str, Any]

# No letter here changes its length with its case, and none combines with its neighbour: Flink and
# DuckDB treat those differently.
KEYS = ["ann", "Ann", "bo", "zoë", "東京", "a b", "ann,bo"]
WORDS = [
    *KEYS,
    *["", " padded ", "it's", 'a "quote"', "back\\slash", "50%_off", "two\nlines", "007", "42"],
    *["NA", "null", "Émile Zola", "привет мир", "🌊 tide", "banana", "a-b-c"],
]
DOCUMENTS = ['{"a": "x", "b": {"c": 7}}', '{"a": "é", "list": [1, 2]}', '{"b": {"c": -1}}', "{}"]

FLAT_TYPES = {
    "id": "BIGINT",
    "ts": "TIMESTAMP",
    "k": "VARCHAR",
    "g": "BIGINT",
    "n": "DECIMAL(38, 3)",
    "amount": "DECIMAL(38, 3)",
    "price": "DECIMAL(38, 3)",
    "ratio": "DOUBLE",
    "note": "VARCHAR",
    "ok": "BOOLEAN",
    "seen": "TIMESTAMP",
    "doc": "VARCHAR",
}
NESTED_TYPES = {
    "info": "STRUCT(city VARCHAR, geo STRUCT(height DECIMAL(38, 3)))",
    "tags": "VARCHAR[]",
    "items": "STRUCT(sku VARCHAR, qty DECIMAL(38, 3))[]",
}
SCHEMA = {"id": "BIGINT", "g": "BIGINT", "price": "DECIMAL(10,2)", "ratio": "DOUBLE"}


@dataclass
class Table:
    name: str
    file: str
    # The file's records, each with its line break. The first includes any header.
    records: list[str]
    # What the source's table in the pipeline file has besides `path`.
    settings: dict[str, Any]
    columns: list[Term]
    # The rows and their types, for DuckDB. For a changelog, these are the rows that remain.
    rows: list[Row]
    types: dict[str, str]


class Tables:
    """Draws the tables of one case. In each, `id` counts the rows in the order of the file."""

    def __init__(self, random: Random, calendar: Calendar, size: int, has_schema: bool) -> None:
        self._random = random
        self._calendar = calendar
        self._size = size
        self._has_schema = has_schema
        self._keys = KEYS + [f"key {number}" for number in range(size // 200 * 20)]

    def events(self, name: str, extension: str) -> Table:
        is_csv = extension == "csv"
        times, max_delay = self._times()
        rows = [self._row(index, time, is_csv) for index, time in enumerate(times)]
        records = self._csv(rows) if is_csv else self._json_lines(rows)
        # A file that has stopped growing must keep holding the watermark, or later rows are late.
        time = {"field": "ts", "max_delay": max_delay, "idle_after": "1d"}
        return self._table(name, extension, records, rows, {"time": time})

    def lookup(self, name: str) -> Table:
        keys = self._random.sample(self._keys, len(self._keys) * 2 // 3)
        rows = [self._row(index, self._calendar.start, False) for index in range(len(keys))]
        for row, key in zip(rows, keys, strict=True):
            row["k"] = key
        # With no `time` setting, a time in milliseconds would be read as a number.
        records = [self._json(row) + "\n" for row in rows]
        return self._table(name, "jsonl", records, rows, {"preload": True})

    def changelog(self, name: str) -> Table:
        random = self._random
        is_wrapped = random.random() < 0.5
        rows: list[Row] = []
        records = []
        for index, time in enumerate(sorted(self._times()[0])):
            op = random.choice("ccruuud") if rows else "r"
            before = rows.pop(random.randrange(len(rows))) if op in "ud" else None
            after = None if op == "d" else self._row(index, time, False)
            if before and after:
                changed = random.sample(sorted(set(after) - {"id"}), random.choice([0, 2, 6]))
                after = before | {column: after[column] for column in changed}
            if after:
                rows.append(after)
            change = {"op": op, "before": before, "after": after}
            records.append(self._json({"payload": change} if is_wrapped else change) + "\n")
        return self._table(name, "jsonl", records, rows, {"format": "debezium-json"})

    def _table(
        self, name: str, extension: str, records: list[str], rows: list[Row], settings: Row
    ) -> Table:
        integer = Kind.INTEGER if self._has_schema else Kind.DECIMAL
        columns = [
            Term("id", integer),
            Term("ts", Kind.TIMESTAMP),
            Term("k", Kind.STRING, is_key=True),
            Term("g", integer, is_key=True),
            Term("n", Kind.DECIMAL, is_key=True),
            Term("amount", Kind.DECIMAL),
            Term("price", Kind.DECIMAL),
            Term("note", Kind.STRING),
            Term("ok", Kind.BOOLEAN),
            Term("seen", Kind.TIMESTAMP),
            Term("doc", Kind.JSON_TEXT),
        ]
        types = FLAT_TYPES
        if self._has_schema:
            settings = settings | {"schema": SCHEMA}
            columns.append(Term("ratio", Kind.DOUBLE))
        if extension != "csv":
            types = FLAT_TYPES | NESTED_TYPES
            columns += [
                Term("info.city", Kind.STRING, is_key=True),
                Term("info.geo.height", Kind.DECIMAL),
                Term("tags", Kind.WORDS),
                Term("items", Kind.ITEMS),
            ]
        return Table(name, f"{name}.{extension}", records, settings, columns, rows, types)

    def _times(self) -> tuple[list[datetime], str]:
        """Times in the order of the file, and a `max_delay` under which none is late."""
        random = self._random
        unit_ms = self._calendar.span(1).ms
        offsets = []
        units = 0
        for _ in range(random.randint(self._size * 2 // 3, self._size)):
            units += random.choice([0, 0, 0, 1, 1, 1, 2, 3, 7])
            offsets.append(units * unit_ms + random.choice([0] * 7 + [-1, 1, unit_ms // 2]))
        delay = random.choice([0, 2, 5, 20, None])
        if delay is None:
            random.shuffle(offsets)
        else:
            offsets.sort(key=lambda ms: (ms + random.randint(0, delay) * unit_ms, -ms))
        max_delay = "all" if delay is None else f"{delay * unit_ms}ms"
        return [self._calendar.start + ms * MILLISECOND for ms in offsets], max_delay

    def _row(self, index: int, time: datetime, is_csv: bool) -> Row:
        random = self._random
        # Types are inferred from the start of a file, which may be only its first row.
        is_first = index == 0

        def or_null(value: object) -> object:
            return None if not is_first and random.random() < 0.12 else value

        def decimal(limit: int, places: int) -> Decimal:
            return Decimal(random.randint(-limit // 4, limit)).scaleb(-places)

        def length() -> int:
            return random.randint(is_first, 3)

        note = "banana" if is_first else random.choice(WORDS)
        row = {
            "id": index,
            "ts": time,
            "k": or_null(random.choice(self._keys)),
            "g": or_null(random.randint(-1, 3)),
            # 2 and 2.0 are one number, so they must be one key.
            "n": or_null(Decimal(f"{random.randint(-1, 5)}{random.choice(['', '', '.0'])}")),
            "amount": or_null(decimal(2000, random.randint(0, 3))),
            "price": or_null(decimal(9999, 2)),
            "ratio": or_null(random.randint(-5000, 5000) / 100),
            # An empty cell is NULL.
            "note": or_null(None if is_csv and not note else note),
            "ok": or_null(random.random() < 0.6),
            "seen": or_null(time + random.randint(-(10**10), 10**10) * MILLISECOND),
            "doc": or_null(random.choice(DOCUMENTS)),
        }
        if is_csv:
            return row
        geo = or_null({"height": or_null(decimal(500, 1))})
        items = [
            {"sku": or_null(random.choice(KEYS)), "qty": or_null(decimal(9, 0))}
            for _ in range(length())
        ]
        return row | {
            "info": or_null({"city": or_null(random.choice(KEYS)), "geo": geo}),
            "tags": or_null([or_null(random.choice(KEYS)) for _ in range(length())]),
            "items": or_null(items),
        }

    def _json_lines(self, rows: list[Row]) -> list[str]:
        if self._has_schema and self._random.random() < 0.3:
            rows = [row | {"ts": (row["ts"] - EPOCH) // MILLISECOND} for row in rows]
        return [self._json(row) + "\n" for row in rows]

    def _json(self, value: object) -> str:
        """Spells a value in one of the ways that mean the same: a null field may be left out."""
        if isinstance(value, dict):
            members = [
                f'"{name}":{self._json(member)}'
                for name, member in value.items()
                if member is not None or self._random.random() < 0.7
            ]
            return "{" + ",".join(members) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._json, value)) + "]"
        if isinstance(value, Decimal):
            return str(value)
        if isinstance(value, datetime):
            return f'"{spelt(value)}"'
        return json.dumps(value, ensure_ascii=self._random.random() < 0.2)

    def _csv(self, rows: list[Row]) -> list[str]:
        records = [
            _csv_line([self._cell(name, value) for name, value in row.items()]) for row in rows
        ]
        records[0] = _csv_line(list(rows[0])) + records[0]
        return records

    def _cell(self, name: str, value: object) -> str:
        if value is None:
            is_text = FLAT_TYPES[name] in ("VARCHAR", "BOOLEAN")
            return "" if is_text else self._random.choice(["", "", "NA", "N/A", "NULL", "\\N"])
        if isinstance(value, datetime):
            return spelt(value)
        return json.dumps(value) if isinstance(value, bool) else str(value)


def _csv_line(cells: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue()
