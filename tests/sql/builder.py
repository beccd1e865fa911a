"""Composes a query from steps. Each step makes one relation out of the inputs that it asks for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random

from calendars import Calendar
from expressions import Expressions
from oracle import Oracle
from tables import Table
from terms import Kind, Term, duck, either, exact

# A step whose result is empty or huge is drawn again, at most this often.
ATTEMPTS_MAX = 30


@dataclass
class Relation:
    # A SELECT, or the name of a table.
    sql: str
    columns: list[Term]
    # Whether rows may be taken back.
    is_updating: bool = False
    # The column that follows the watermark. Only a relation that is not updating has one.
    time: Term | None = None
    # A column that rises in the order in which rows arrive, which is how Tidemill breaks ties.
    arrival: Term | None = None
    # Columns within which no two rows have the same `time`.
    series: list[Term] | None = None
    is_table: bool = False
    # The name of the step that made it.
    step: str = ""


@dataclass(frozen=True)
class Need:
    """What a step is asked for."""

    # How many more levels of steps there may be below it.
    depth: int
    # Whether the result must have a `time`.
    is_timed: bool = False
    # Whether the result is the query's own, so that nothing computes with its columns.
    is_result: bool = False


Step = Callable[["Builder", Need], Relation]


@dataclass
class Input:
    """A relation in a FROM clause, with its columns under its alias."""

    sql: str
    alias: str
    columns: list[Term]
    is_updating: bool
    time: Term | None
    arrival: Term | None

    @property
    def event_time(self) -> Term:
        assert self.time, "the step did not ask for a timed input"
        return self.time


@dataclass
class Select:
    """A select list in the making."""

    builder: "Builder"
    items: list[str] = field(default_factory=list)
    columns: list[Term] = field(default_factory=list)

    def add(self, term: Term, name: str | None = None) -> Term:
        column = replace(term, sql=name or self.builder.name("c"))
        self.items.append(f"{term.sql} AS {column.sql}")
        self.columns.append(column)
        return column

    def carry(self, term: Term | None) -> Term | None:
        return self.add(term) if term else None

    def add_some(self, scope: list[Term], computed: int = 1) -> None:
        """Adds a key, a few other columns, and up to `computed` expressions."""
        random = self.builder.random
        for term in self.builder.keys(scope, 1) + random.sample(scope, min(len(scope), 3)):
            self.add(term)
        for _ in range(random.randint(0, computed)):
            self.add(self.builder.values(scope).any())

    def __str__(self) -> str:
        return ", ".join(self.items)


@dataclass
class Builder:
    random: Random
    calendar: Calendar
    oracle: Oracle
    events: list[Table]
    changelog: Table | None
    lookup: Table | None
    # The steps that can give a timed relation, and all steps.
    timed_steps: list[Step]
    steps: list[Step]
    rows_max: int
    # Whether the query is for `tidemill sql`, which names files in place of sources.
    is_command: bool = False
    # Every relation that a step has made, each after its inputs.
    parts: list[Relation] = field(default_factory=list)
    _ctes: dict[str, str] = field(default_factory=dict)
    _names: int = 0

    def name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def values(self, scope: list[Term]) -> Expressions:
        return Expressions(self.random, self.calendar, scope)

    def where(self, scope: list[Term], probability: float = 0.3) -> str:
        return f" WHERE {self.values(scope).condition()}" if self.chance(probability) else ""

    def keys(self, scope: list[Term], count: int) -> list[Term]:
        """Up to `count` columns to group or partition by."""
        keys = [column for column in scope if column.is_key]
        if not keys or self.chance(0.1):
            keys = exact(scope)
        return self.random.sample(keys, min(count, len(keys)))

    def equality(self, left: list[Term], right: list[Term]) -> tuple[Term, Term]:
        """A column or an expression from each side, which can be compared and often match."""
        numbers = {Kind.INTEGER, Kind.DECIMAL}
        pairs = [
            (one, other)
            for one in exact(left)
            for other in exact(right)
            if one.kind == other.kind or {one.kind, other.kind} == numbers
        ]
        keys = [(one, other) for one, other in pairs if one.is_key and other.is_key]
        if keys or pairs:
            return self.random.choice(keys or pairs)
        return self._as_text(left), self._as_text(right)

    def _as_text(self, scope: list[Term]) -> Term:
        column = self.random.choice(exact(scope))
        return Term(f"CASE WHEN {column.sql} IS NULL THEN 'none' ELSE 'some' END", Kind.STRING)

    def draw(self, step: Step, need: Need) -> Relation:
        """Runs a step until DuckDB finds its result of a useful size. A few may be empty."""
        known = len(self.parts)
        for _ in range(ATTEMPTS_MAX):
            relation = step(self, need)
            if self._is_useful(relation):
                relation.step = step.__name__
                self.parts.append(relation)
                return relation
            del self.parts[known:]
        raise AssertionError(f"{step.__name__} found no result of a useful size")

    def _is_useful(self, relation: Relation) -> bool:
        count = self.oracle.count(duck(self.query(relation)), self.rows_max)
        if count is None or not exact(relation.columns):
            return False
        return count < self.rows_max and (count > 0 or self.chance(0.05))

    def below(self, need: Need, is_timed: bool = False) -> Relation:
        """An input for a step: a table, a relation that the query already has, or a new one."""
        is_timed = is_timed or need.is_timed
        known = [part for part in self.parts if part.time or not is_timed]
        if known and self.chance(0.15):
            return self.random.choice(known)
        if need.depth == 0 or self.chance(0.25):
            if self.changelog and not is_timed and self.chance(0.4):
                return self.scan(self.changelog)
            return self.scan(self.random.choice(self.events))
        step = self.random.choice(self.timed_steps if is_timed else self.steps)
        return self.draw(step, Need(need.depth - 1, is_timed))

    def scan(self, table: Table) -> Relation:
        name = either(f"'{table.file}'", table.name) if self.is_command else table.name
        relation = Relation(name, table.columns, table is self.changelog, is_table=True)
        if table in self.events:
            relation.arrival = table.columns[0]
            relation.time = table.columns[1]
        return relation

    def named(self, relation: Relation) -> str:
        """The name of a table, or of a CTE that holds the relation."""
        if relation.is_table:
            return relation.sql
        if relation.sql not in self._ctes:
            self._ctes[relation.sql] = self.name("q")
        return self._ctes[relation.sql]

    def read(self, relation: Relation) -> Input:
        is_named = relation.is_table or relation.sql in self._ctes or self.chance(0.4)
        source = self.named(relation) if is_named else f"(\n{relation.sql}\n)"
        alias = self.name("t")
        return Input(
            f"{source} AS {alias}",
            alias,
            [column.of(alias) for column in relation.columns],
            relation.is_updating,
            relation.time.of(alias) if relation.time else None,
            relation.arrival.of(alias) if relation.arrival else None,
        )

    def query(self, relation: Relation) -> str:
        """The relation as a whole query, with the CTEs that it reads."""
        definitions: list[str] = []
        for body, name in reversed(self._ctes.items()):
            if any(re.search(rf"\b{name}\b", sql) for sql in [relation.sql, *definitions]):
                definitions.insert(0, f"{name} AS (\n{body}\n)")
        return f"WITH {', '.join(definitions)}\n{relation.sql}" if definitions else relation.sql
