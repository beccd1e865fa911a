"""Steps that hold no state: projections, UNNEST and UNION ALL."""

from builder import Builder, Need, Relation, Select
from terms import SCALAR, Kind, Term, either


def projection(builder: Builder, need: Need) -> Relation:
    source = builder.read(builder.below(need))
    select = Select(builder)
    select.add_some(source.columns, computed=5)
    time = select.carry(source.time)
    arrival = select.carry(source.arrival) if builder.chance(0.7) else None
    sql = f"SELECT {select} FROM {source.sql}{builder.where(source.columns, 0.6)}"
    return Relation(sql, select.columns, source.is_updating, time, arrival)


def unnest(builder: Builder, need: Need) -> Relation:
    arrays = (Kind.WORDS, Kind.ITEMS)
    relation = builder.below(need)
    scope = [column for column in relation.columns if column.kind in arrays]
    source = builder.read(relation)
    alias = builder.name("u")
    if scope:
        array = builder.random.choice(scope).of(source.alias)
    else:
        values = builder.values(source.columns)
        pair = f"{values.of(Kind.STRING, 1).sql}, {values.of(Kind.STRING, 0).sql}"
        array = Term(f"ARRAY[{pair}]", Kind.WORDS)
    if array.kind == Kind.WORDS:
        elements = [Term(f"{alias}.word", Kind.STRING, is_key=True)]
        table = f"UNNEST({array.sql}) AS {alias}(word)"
    else:
        elements = [Term(f"{alias}.sku", Kind.STRING, True), Term(f"{alias}.qty", Kind.DECIMAL)]
        fields = f"(SELECT unnest({array.sql}, recursive := true))"
        table = f"{either(f'UNNEST({array.sql})', fields)} AS {alias}(sku, qty)"
    join = f"LEFT JOIN {table} ON TRUE" if builder.chance(0.25) else f"CROSS JOIN {table}"
    select = Select(builder)
    for element in elements:
        select.add(element)
    select.add_some(source.columns)
    time = select.carry(source.time)
    sql = f"SELECT {select} FROM {source.sql} {join}{builder.where(source.columns + elements)}"
    return Relation(sql, select.columns, source.is_updating, time)


def union_all(builder: Builder, need: Need) -> Relation:
    sources = [builder.read(builder.below(need)) for _ in range(builder.random.choice([2, 2, 3]))]
    kinds = [Kind.STRING, Kind.DECIMAL, *builder.random.sample(SCALAR, 2)]
    is_timed = all(source.time for source in sources)
    branches = []
    selects = []
    for source in sources:
        select = Select(builder)
        values = builder.values(source.columns)
        for kind in kinds:
            keys = [column for column in source.columns if column.is_key and column.kind == kind]
            select.add(keys[0] if keys else values.of(kind, 1))
        if is_timed:
            select.add(source.event_time)
        branches.append(f"SELECT {select} FROM {source.sql}{builder.where(source.columns)}")
        selects.append(select)
    columns = selects[0].columns
    is_updating = any(source.is_updating for source in sources)
    time = columns[-1] if is_timed else None
    return Relation("\nUNION ALL\n".join(branches), columns, is_updating, time)
