"""Compares Tidemill's output with DuckDB's rows."""

import json
import math
from collections import Counter, defaultdict
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from calendars import spelt
from terms import Kind, Term

Row = dict[str, Any]
Values = tuple[Any, ...]
INEXACT = (Kind.DOUBLE, Kind.ESTIMATE)


def is_changelog(output: list[Row]) -> bool:
    return bool(output) and set(output[0]) == {"op", "before", "after"}


def replay(changes: list[Row]) -> list[Row]:
    """The rows that remain after changes in Debezium's form. Each must take back a present row."""
    counts: Counter[Any] = Counter()
    rows = {}
    for line, change in enumerate(changes, 1):
        before = change["before"]
        after = change["after"]
        op = {(False, True): "c", (True, True): "u", (True, False): "d"}
        assert change["op"] == op.get((bool(before), bool(after))), f"line {line} is {change}"
        if before:
            assert counts[_frozen(before)] > 0, f"line {line} takes back an absent row: {before}"
            counts[_frozen(before)] -= 1
        if after:
            counts[_frozen(after)] += 1
            rows[_frozen(after)] = after
    return [rows[key] for key in counts.elements()]


def assert_same_order(output: list[Row], expected: list[Values], columns: list[Term]) -> None:
    assert_same_rows(output, expected, columns)
    for line, (row, wanted) in enumerate(zip(output, expected, strict=True), 1):
        assert _fits(tuple(row.values()), wanted, columns), f"line {line} is out of order: {row}"


def assert_same_rows(output: list[Row], expected: list[Values], columns: list[Term]) -> None:
    names = [column.sql for column in columns]
    unmatched = defaultdict(list)
    for wanted in expected:
        unmatched[_exact_part(wanted, columns)].append(wanted)
    surplus = []
    for row in output:
        assert list(row) == names, f"the columns should be {names}, but a row is {row}"
        values = tuple(row.values())
        candidates = unmatched[_exact_part(values, columns)]
        match = next((wanted for wanted in candidates if _fits(values, wanted, columns)), None)
        if match is None:
            surplus.append(values)
        else:
            candidates.remove(match)
    missing = [wanted for candidates in unmatched.values() for wanted in candidates]
    if surplus or missing:
        raise AssertionError(
            f"Of {len(expected)} rows, {len(missing)} are missing and {len(surplus)} are wrong.\n"
            f"Only in DuckDB:\n{_sample(missing, columns)}\n"
            f"Only in Tidemill:\n{_sample(surplus, columns)}"
        )


def _frozen(value: Any) -> Any:
    """A form that can be hashed, and is the same for a value from JSON and from DuckDB."""
    if isinstance(value, dict):
        members = [(name, _frozen(member)) for name, member in value.items() if member is not None]
        return tuple(sorted(members))
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    if isinstance(value, datetime):
        return spelt(value)
    if isinstance(value, date):
        return value.isoformat()
    # In Python, True equals 1.
    return (value, "boolean") if isinstance(value, bool) else value


def _exact_part(values: Values, columns: list[Term]) -> Values:
    pairs = zip(values, columns, strict=True)
    return tuple(_frozen(value) for value, column in pairs if column.kind not in INEXACT)


def _fits(values: Values, expected: Values, columns: list[Term]) -> bool:
    kinds = [column.kind for column in columns]
    return all(map(_value_fits, values, expected, kinds))


def _value_fits(value: Any, wanted: Any, kind: Kind) -> bool:
    if kind not in INEXACT:
        return bool(_frozen(value) == _frozen(wanted))
    if wanted is None or wanted == [None, None]:
        return value is None
    if not isinstance(value, int | Decimal):
        return False
    if kind == Kind.ESTIMATE:
        return float(wanted[0]) <= float(value) <= float(wanted[1])
    return math.isclose(value, wanted, rel_tol=1e-9, abs_tol=1e-7)


def _sample(rows: list[Values], columns: list[Term]) -> str:
    def show(value: object) -> object:
        return float(value) if isinstance(value, Decimal) else _frozen(value)

    names = [column.sql for column in columns]
    objects = [dict(zip(names, row, strict=True)) for row in rows]
    lines = [json.dumps(row, default=show, ensure_ascii=False) for row in objects]
    return "\n".join(f"  {line}" for line in sorted(lines)[:4])
