"""Steps that aggregate without a window, and the parts that windows share with them."""

from aggregates import Aggregates
from builder import Builder, Input, Need, Relation, Select
from terms import EXACT, Kind, Term, either, exact, listed


def add_aggregates(select: Select, scope: list[Term], order: str | None, need: Need) -> None:
    builder = select.builder
    aggregates = Aggregates(builder.random, builder.values(scope))
    select.add(aggregates.exact())
    for _ in range(builder.random.randint(1, 4)):
        select.add(aggregates.any(order))
    if builder.chance(0.3):
        select.add(builder.values([aggregates.exact(), aggregates.exact()]).any(depth=1))
    if need.is_result and builder.chance(0.5):
        select.add(aggregates.estimate())


def having(builder: Builder, scope: list[Term]) -> str:
    if builder.chance(0.7):
        return ""
    total = Aggregates(builder.random, builder.values(scope)).exact()
    test = builder.values([total, Term("COUNT(*)", Kind.INTEGER)]).condition()
    return f" HAVING {test} OR COUNT(*) > 2"


def group_by(builder: Builder, need: Need) -> Relation:
    return _aggregate(builder, builder.read(builder.below(need)), need)


def group_by_over_updates(builder: Builder, need: Need) -> Relation:
    updates = builder.draw(group_by, Need(max(need.depth - 1, 0)))
    return _aggregate(builder, builder.read(updates), need)


def distinct(builder: Builder, need: Need) -> Relation:
    source = builder.read(builder.below(need))
    select = Select(builder)
    for key in builder.keys(source.columns, 2):
        select.add(key)
    select.add(builder.values(exact(source.columns)).any(EXACT, 1))
    sql = f"SELECT DISTINCT {select} FROM {source.sql}{builder.where(source.columns)}"
    return Relation(sql, select.columns, is_updating=True)


def _aggregate(builder: Builder, source: Input, need: Need) -> Relation:
    keys = builder.keys(source.columns, builder.random.choice([0, 1, 1, 2, 2]))
    if keys and builder.chance(0.25):
        column = builder.random.choice(exact(source.columns))
        keys.append(Term(f"({column.sql} IS NULL)", Kind.BOOLEAN))
    select = Select(builder)
    for key in keys:
        select.add(key)
    add_aggregates(select, source.columns, source.arrival.sql if source.arrival else None, need)
    sql = f"SELECT {select} FROM {source.sql}{builder.where(source.columns)}"
    if keys:
        sql += f" GROUP BY {listed(keys)}{having(builder, source.columns)}"
    else:
        # With no input, SQL has a row for such an aggregate, and a stream has none.
        some_input = " HAVING COUNT(*) > 0"
        sql += some_input if builder.is_command else either("", some_input)
    return Relation(sql, select.columns, is_updating=True)
