"""Draws random expressions over the columns that are in scope."""

import re
from datetime import timedelta
from random import Random

from calendars import Calendar
from functions import BY_RESULT, Entry
from tables import KEYS, WORDS
from terms import EXACT, SCALAR, Kind, Term, either

PLACEHOLDER = re.compile(r"\{(([a-z]+)\d?)\}")
KINDS = {
    "i": Kind.INTEGER,
    "n": Kind.DECIMAL,
    "d": Kind.DOUBLE,
    "s": Kind.STRING,
    "b": Kind.BOOLEAN,
    "t": Kind.TIMESTAMP,
    "day": Kind.DATE,
}
# These kinds have no literals, so an entry that needs one must find a column.
COLUMN_KINDS = {"json": Kind.JSON_TEXT, "words": Kind.WORDS, "items": Kind.ITEMS}


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def spellings(entry: Entry) -> tuple[str, str]:
    return (entry, entry) if isinstance(entry, str) else entry


class Expressions:
    def __init__(self, random: Random, calendar: Calendar, scope: list[Term]) -> None:
        self._random = random
        self._calendar = calendar
        self._scope = scope

    def any(self, kinds: tuple[Kind, ...] = SCALAR, depth: int = 2) -> Term:
        return self.of(self._random.choice(kinds), depth)

    def of(self, kind: Kind, depth: int = 2) -> Term:
        if depth == 0 or self._random.random() < 0.2:
            return self._leaf(kind)
        entries = [entry for entry in BY_RESULT[kind] if self._has_columns_for(entry)]
        return self.fill(self._random.choice(entries), kind, depth)

    def condition(self) -> str:
        """A test that is true of a fair share of rows more often than a random boolean is."""
        first = self.of(Kind.BOOLEAN).sql
        if self._random.random() < 0.5:
            return first
        return f"({first} OR {self.of(Kind.BOOLEAN, 1).sql})"

    def fill(self, entry: Entry, kind: Kind, depth: int) -> Term:
        in_flink, in_duckdb = spellings(entry)
        kinds = KINDS | {"x": kind, "y": self._random.choice(EXACT)}
        arguments = {
            name: self.of(kinds[stem], depth - 1).sql if stem in kinds else self._special(stem)
            for name, stem in PLACEHOLDER.findall(in_flink)
        }
        sql = either(in_flink.format(**arguments), in_duckdb.format(**arguments))
        return Term(sql, kind)

    def _has_columns_for(self, entry: Entry) -> bool:
        stems = [stem for _, stem in PLACEHOLDER.findall(spellings(entry)[0])]
        return all(self._columns(COLUMN_KINDS[stem]) for stem in stems if stem in COLUMN_KINDS)

    def _columns(self, kind: Kind) -> list[Term]:
        return [column for column in self._scope if column.kind == kind]

    def _special(self, stem: str) -> str:
        random = self._random
        match stem:
            case "small":
                return str(random.randint(1, 4))
            case "word":
                return quoted(random.choice([*KEYS, "a", "n"]))
            case "span":
                return str(self._calendar.span(random.randint(1, 30)))
            case "compare":
                return random.choice(["=", "<>", "<", "<=", ">", ">="])
            case _:
                return random.choice(self._columns(COLUMN_KINDS[stem])).sql

    def _leaf(self, kind: Kind) -> Term:
        random = self._random
        columns = self._columns(kind)
        if columns and random.random() < 0.85:
            return random.choice(columns)
        if random.random() < 0.05:
            type_in_duckdb = "TIMESTAMP" if kind == Kind.TIMESTAMP else kind.value
            return Term(f"CAST(NULL AS {either(kind.value, type_in_duckdb)})", kind)
        if kind == Kind.DATE and self._columns(Kind.TIMESTAMP) and random.random() < 0.7:
            return self.fill(BY_RESULT[kind][0], kind, 1)
        return Term(self._literal(kind), kind)

    def _literal(self, kind: Kind) -> str:
        random = self._random
        time = self._calendar.start + timedelta(milliseconds=self._calendar.span(12).ms)
        match kind:
            case Kind.INTEGER:
                return str(random.randint(-3, 9))
            case Kind.DECIMAL:
                return f"{random.randint(-300, 900) / 100:.2f}"
            case Kind.DOUBLE:
                return f"{random.randint(-30, 90)}e-1"
            case Kind.STRING:
                return quoted(random.choice(WORDS))
            case Kind.BOOLEAN:
                return random.choice(["TRUE", "FALSE"])
            case Kind.DATE:
                return f"DATE '{time.date()}'"
            case _:
                return either(f"TIMESTAMP '{time}'", f"from_wall(TIMESTAMP '{time}')")
