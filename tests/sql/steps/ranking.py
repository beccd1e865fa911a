"""Steps with an OVER clause: running aggregates, LAG, Top-N and deduplication."""

from aggregates import Aggregates
from builder import Builder, Need, Relation, Select
from terms import SCALAR, Kind, Term, either, exact, listed


def partition_by(keys: list[Term]) -> str:
    return f"PARTITION BY {listed(keys)} " if keys else ""


def total_order(builder: Builder, columns: list[Term]) -> str:
    """Sorts by all the columns, so that rows which tie cannot be told apart."""
    items = []
    for column in builder.random.sample(columns, len(columns)):
        direction = builder.random.choice(["", " ASC", " DESC", " DESC"])
        # In Flink, NULL is the lowest value.
        nulls = either("", " NULLS LAST" if direction == " DESC" else " NULLS FIRST")
        if builder.chance(0.2):
            nulls = builder.random.choice([" NULLS FIRST", " NULLS LAST"])
        items.append(column.sql + direction + nulls)
    return ", ".join(items)


def first_rows(select: Select, source: str, window: str, count: int) -> Relation:
    """The first `count` rows of each partition of `window`, with or without their numbers."""
    builder = select.builder
    rank = builder.name("c")
    ranked = f"SELECT {select}, ROW_NUMBER() OVER ({window}) AS {rank} FROM {source}"
    tests = [f"{rank} <= {count}", f"{rank} < {count + 1}"]
    test = f"{rank} = 1" if count == 1 else builder.random.choice(tests)
    if builder.chance(0.5):
        columns = [*select.columns, Term(rank, Kind.INTEGER, is_key=True)]
        return Relation(f"SELECT * FROM (\n{ranked}\n) WHERE {test}", columns)
    sql = f"SELECT {listed(select.columns)} FROM (\n{ranked}\n) WHERE {test}"
    return Relation(sql, select.columns)


def top_n(builder: Builder, need: Need) -> Relation:
    source = builder.read(builder.below(need))
    keys = builder.keys(source.columns, builder.random.choice([0, 1, 1, 2]))
    candidates = exact(source.columns)
    sorted_by = builder.random.sample(candidates, min(3, len(candidates)))
    select = Select(builder)
    for column in keys + sorted_by:
        select.add(column)
    window = f"{partition_by(keys)}ORDER BY {total_order(builder, sorted_by)}"
    rows = source.sql + builder.where(source.columns)
    relation = first_rows(select, rows, window, builder.random.randint(1, 5))
    relation.is_updating = True
    return relation


def deduplication(builder: Builder, need: Need) -> Relation:
    source = builder.read(builder.below(need, is_timed=True))
    keys = builder.keys(source.columns, builder.random.choice([1, 2]))
    direction = builder.random.choice(["ASC", "DESC"])
    select = Select(builder)
    for column in [*keys, source.event_time]:
        select.add(column)
    order = f"{source.event_time.sql} {direction}"
    if source.arrival:
        select.add_some(source.columns)
        order += either("", f", {source.arrival.sql} {direction}")
    relation = first_rows(select, source.sql, f"{partition_by(keys)}ORDER BY {order}", 1)
    relation.is_updating = direction == "DESC"
    return relation


def over(builder: Builder, need: Need) -> Relation:
    random = builder.random
    relation = builder.below(need, is_timed=True)
    source = builder.read(relation)
    order = source.event_time.sql
    if relation.series is not None:
        keys = [column.of(source.alias) for column in relation.series]
    else:
        keys = builder.keys(source.columns, random.choice([0, 1, 1, 2]))
    # Counting rows needs a known order among equal times.
    counts_rows = (source.arrival or relation.series is not None) and builder.chance(0.65)
    if counts_rows:
        order += either("", f", {source.arrival.sql}") if source.arrival else ""
        start = "UNBOUNDED" if builder.chance(0.5) else str(random.choice([0, 1, 2, 5]))
        frame = f" ROWS BETWEEN {start} PRECEDING AND CURRENT ROW"
    else:
        span = builder.calendar.span(random.randint(1, 9))
        start = "UNBOUNDED" if builder.chance(0.5) else str(span)
        frame = f" RANGE BETWEEN {start} PRECEDING AND CURRENT ROW" if builder.chance(0.85) else ""
    ordered = f"{partition_by(keys)}ORDER BY {order}"
    name = builder.name("w") if builder.chance(0.3) else None
    values = builder.values(source.columns)
    aggregates = Aggregates(random, values, f" OVER {name or f'({ordered}{frame})'}")
    select = Select(builder)
    select.add_some(source.columns, computed=0)
    time = select.add(source.event_time)
    for _ in range(random.randint(1, 3)):
        select.add(aggregates.any(order if counts_rows else None))
    if counts_rows and builder.chance(0.7):
        value = values.any(SCALAR, 0)
        rest = random.choice(["", ", 2", f", 1, {values.of(value.kind, 0).sql}"])
        select.add(Term(f"LAG({value.sql}{rest}) OVER ({ordered})", value.kind))
    sql = f"SELECT {select} FROM {source.sql}{builder.where(source.columns)}"
    if name:
        sql += f" WINDOW {name} AS ({ordered}{frame})"
    return Relation(sql, select.columns, time=time)
