"""Steps with a subquery in an expression: IN, EXISTS, and a single value."""

from aggregates import Aggregates
from builder import Builder, Input, Need, Relation, Select
from terms import Term

from .joins import matching


def in_subquery(builder: Builder, need: Need) -> Relation:
    outer = builder.read(builder.below(need))
    inner = builder.read(builder.below(need))
    value, member = builder.equality(outer.columns, inner.columns)
    condition = builder.values(inner.columns).condition()
    # NOT IN is never true once the subquery has a NULL.
    if builder.chance(0.3):
        condition += f" AND {member.sql} IS NOT NULL"
    members = f"SELECT {member.sql} FROM {inner.sql} WHERE {condition}"
    operator = builder.random.choice(["IN", "NOT IN"])
    return _filtered(builder, outer, f"{value.sql} {operator} ({members})")


def exists(builder: Builder, need: Need) -> Relation:
    outer = builder.read(builder.below(need))
    inner = builder.read(builder.below(need))
    condition = matching(builder, outer.columns, inner.columns)
    operator = builder.random.choice(["EXISTS", "NOT EXISTS"])
    return _filtered(builder, outer, f"{operator} (SELECT 1 FROM {inner.sql} WHERE {condition})")


def _filtered(builder: Builder, outer: Input, test: str) -> Relation:
    if builder.chance(0.3):
        test += f" AND {builder.values(outer.columns).condition()}"
    select = Select(builder)
    select.add_some(outer.columns)
    sql = f"SELECT {select} FROM {outer.sql}\nWHERE {test}"
    return Relation(sql, select.columns, is_updating=True)


def scalar_subquery(builder: Builder, need: Need) -> Relation:
    outer = builder.read(builder.below(need))
    value = _single_value(builder, outer, builder.read(builder.below(need)))
    select = Select(builder)
    select.add_some(outer.columns)
    where = ""
    if builder.chance(0.5):
        select.add(value)
    else:
        other = builder.values(outer.columns).of(value.kind, 0)
        where = f"\nWHERE {other.sql} {builder.random.choice(['<', '=', '>='])} {value.sql}"
    return Relation(f"SELECT {select} FROM {outer.sql}{where}", select.columns, is_updating=True)


def _single_value(builder: Builder, outer: Input, inner: Input) -> Term:
    total = Aggregates(builder.random, builder.values(inner.columns)).exact()
    where = builder.where(inner.columns)
    if builder.chance(0.5):
        one, other = builder.equality(outer.columns, inner.columns)
        where += f" {'AND' if where else 'WHERE'} {other.sql} = {one.sql}"
    return Term(f"(SELECT {total.sql} FROM {inner.sql}{where})", total.kind)
