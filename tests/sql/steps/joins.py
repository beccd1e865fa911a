"""Steps that join two inputs: regular, interval, temporal and lookup joins."""

from builder import Builder, Input, Need, Relation, Select
from terms import Term, either

JOINS = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL OUTER JOIN"]
# These keep a time from their left side in every row.
LEFT_JOINS = ["JOIN", "LEFT JOIN"]


def matching(builder: Builder, left: list[Term], right: list[Term]) -> str:
    """One or two equalities, and sometimes a further test."""
    pairs = [builder.equality(left, right) for _ in range(builder.random.choice([1, 1, 2]))]
    condition = " AND ".join(f"{one.sql} = {other.sql}" for one, other in pairs)
    return condition + _further_test(builder, left, right)


def regular_join(builder: Builder, need: Need) -> Relation:
    left = builder.read(builder.below(need))
    right = builder.read(builder.below(need))
    join = builder.random.choice(JOINS)
    condition = matching(builder, left.columns, right.columns)
    relation = _joined(builder, left, right.columns, f"{join} {right.sql} ON {condition}", False)
    relation.is_updating = left.is_updating or right.is_updating or join != "JOIN"
    return relation


def interval_join(builder: Builder, need: Need) -> Relation:
    random = builder.random
    left = builder.read(builder.below(need, is_timed=True))
    right = builder.read(builder.below(need, is_timed=True))
    join = random.choice(LEFT_JOINS if need.is_timed else JOINS)
    one, other = random.sample([left.event_time.sql, right.event_time.sql], 2)
    start = random.randint(-8, 2)
    low = _shifted(builder, other, start)
    high = _shifted(builder, other, start + random.randint(0, 12))
    if builder.chance(0.5):
        bounds = f"{one} BETWEEN {low} AND {high}"
    else:
        above = random.choice([">", ">="])
        bounds = f"{one} {above} {low} AND {high} {random.choice(['>', '>='])} {one}"
    condition = f"{matching(builder, left.columns, right.columns)} AND {bounds}"
    if join == "JOIN" and builder.chance(0.3):
        clause = f", {right.sql} WHERE {condition}"
    else:
        clause = f"{join} {right.sql} ON {condition}"
    return _joined(builder, left, right.columns, clause, join in LEFT_JOINS)


def temporal_join(builder: Builder, need: Need) -> Relation:
    left = builder.read(builder.below(need, is_timed=True))
    versions = builder.below(need, is_timed=True)
    if not versions.arrival:
        versions = builder.scan(builder.random.choice(builder.events))
    assert versions.time and versions.arrival
    name = builder.named(versions)
    alias = builder.name("t")
    columns = [column.of(alias) for column in versions.columns]
    key, version_key = builder.equality(left.columns, columns)
    time = left.event_time.sql
    since = versions.time.of(alias).sql
    successor = f"PARTITION BY {version_key.sql} ORDER BY {since}, {versions.arrival.sql}"
    periods = f"(SELECT *, lead({since}) OVER ({successor}) AS until FROM {name} AS {alias})"
    table = either(f"{name} FOR SYSTEM_TIME AS OF {time}", periods)
    is_current = f" AND {since} <= {time} AND {time} < coalesce({alias}.until, 'infinity')"
    condition = f"{key.sql} = {version_key.sql}{either('', is_current)}"
    if builder.chance(0.3):
        # An equality here would become part of the key.
        condition += f" AND {builder.values(left.columns + columns).condition()} IS NOT FALSE"
    clause = f"{builder.random.choice(LEFT_JOINS)} {table} AS {alias} ON {condition}"
    return _joined(builder, left, columns, clause, True)


def lookup_join(builder: Builder, need: Need) -> Relation:
    assert builder.lookup
    left = builder.read(builder.below(need))
    alias = builder.name("t")
    columns = [column.of(alias) for column in builder.lookup.columns]
    table = builder.lookup.name + either(" FOR SYSTEM_TIME AS OF PROCTIME()", "")
    key, lookup_key = builder.equality(left.columns, [columns[2]])
    condition = f"{key.sql} = {lookup_key.sql}{_further_test(builder, left.columns, columns)}"
    clause = f"{builder.random.choice(LEFT_JOINS)} {table} AS {alias} ON {condition}"
    relation = _joined(builder, left, columns, clause, True)
    relation.is_updating = left.is_updating
    return relation


def _further_test(builder: Builder, left: list[Term], right: list[Term]) -> str:
    if builder.chance(0.65):
        return ""
    scope = builder.random.choice([left, right, left + right])
    return f" AND {builder.values(scope).condition()}"


def _shifted(builder: Builder, time: str, units: int) -> str:
    if units == 0:
        return time
    return f"{time} {'+' if units > 0 else '-'} {builder.calendar.span(abs(units))}"


def _joined(
    builder: Builder, left: Input, right: list[Term], clause: str, keeps_time: bool
) -> Relation:
    scope = left.columns + right
    select = Select(builder)
    select.add_some(left.columns, computed=0)
    select.add_some(right, computed=0)
    select.add(builder.values(scope).any())
    time = select.carry(left.time) if keeps_time else None
    where = "" if clause.startswith(",") else builder.where(scope, 0.25)
    return Relation(f"SELECT {select} FROM {left.sql}\n{clause}{where}", select.columns, time=time)
