"""Steps with TUMBLE, HOP, CUMULATE or SESSION."""

from builder import Builder, Need, Relation, Select
from terms import Kind, Term, either, exact, listed
from windowing import FIXED, Window, draw_window

from .grouping import add_aggregates, having
from .joins import JOINS, matching
from .ranking import first_rows, total_order

START = Term("window_start", Kind.TIMESTAMP)
END = Term("window_end", Kind.TIMESTAMP)
TIME = Term("window_time", Kind.TIMESTAMP)


def window_rows(builder: Builder, need: Need) -> Relation:
    """A window function's own rows, with no aggregate."""
    source = builder.below(need, is_timed=True)
    table = _table_function(builder, source, _window(builder, FIXED), [])
    select = Select(builder)
    select.add_some(source.columns)
    select.add(START)
    select.add(END)
    time = select.add(TIME)
    where = builder.where([*source.columns, START, END])
    return Relation(f"SELECT {select} FROM {table}{where}", select.columns, time=time)


def window_aggregate(builder: Builder, need: Need) -> Relation:
    source = builder.below(need, is_timed=True)
    return _aggregate(builder, source, _window(builder, [*FIXED, "SESSION"]), need, False)


def cascaded_windows(builder: Builder, need: Need) -> Relation:
    first = builder.random.choice([window_aggregate, group_window])
    source = builder.draw(first, Need(max(need.depth - 1, 0), is_timed=True))
    return _aggregate(builder, source, _window(builder, [*FIXED, "SESSION"]), need, False)


def group_window(builder: Builder, need: Need) -> Relation:
    """The older form, as in `GROUP BY TUMBLE(ts, INTERVAL '1' HOUR)`."""
    source = builder.below(need, is_timed=True)
    assert source.time
    function = builder.random.choice(["TUMBLE", "HOP", "SESSION"])
    window = draw_window(builder.random, builder.calendar, function, may_shift=False)
    arguments = f"({source.time.sql}, {window.arguments})"
    keys = _keys(builder, source)
    select = Select(builder)
    series = [select.add(key) for key in keys]
    select.add(Term(either(f"{function}_START{arguments}", START.sql), Kind.TIMESTAMP))
    select.add(Term(either(f"{function}_END{arguments}", END.sql), Kind.TIMESTAMP))
    time = select.add(Term(either(f"{function}_ROWTIME{arguments}", TIME.sql), Kind.TIMESTAMP))
    add_aggregates(select, source.columns, _event_order(source), need)
    # Here WHERE comes before the window, so a row that it drops cannot extend a session.
    rows = builder.named(source) + builder.where(source.columns)
    table = either(rows, window.in_duckdb(f"(FROM {rows})", source.time, keys))
    groups = [key.sql for key in keys] + [either(function + arguments, listed([START, END, TIME]))]
    builder.random.shuffle(groups)
    sql = f"SELECT {select} FROM {table}\nGROUP BY {', '.join(groups)}"
    return Relation(sql + having(builder, source.columns), select.columns, time=time, series=series)


def window_top_n(builder: Builder, need: Need) -> Relation:
    rows = _windowed(builder, need, _window(builder, FIXED))
    source = builder.read(rows)
    bounds = [START.of(source.alias), END.of(source.alias)]
    others = [column for column in exact(source.columns) if column not in bounds]
    keys = bounds + builder.keys(others, builder.random.randint(0, 1))
    sorted_by = builder.random.sample(others, min(3, len(others)))
    select = Select(builder)
    for column in keys + sorted_by:
        select.add(column)
    window = f"PARTITION BY {listed(keys)} ORDER BY {total_order(builder, sorted_by)}"
    return first_rows(select, source.sql, window, builder.random.randint(1, 3))


def window_join(builder: Builder, need: Need) -> Relation:
    window = _window(builder, FIXED)
    left = builder.read(_windowed(builder, need, window))
    right = builder.read(_windowed(builder, need, window))
    tests = [f"{left.alias}.{bound.sql} = {right.alias}.{bound.sql}" for bound in (START, END)]
    if builder.chance(0.8):
        tests.append(matching(builder, left.columns, right.columns))
    builder.random.shuffle(tests)
    select = Select(builder)
    select.add_some(left.columns)
    select.add_some(right.columns)
    select.add(START.of(left.alias))
    select.add(END.of(right.alias))
    join = f"{builder.random.choice(JOINS)} {right.sql} ON {' AND '.join(tests)}"
    return Relation(f"SELECT {select} FROM {left.sql}\n{join}", select.columns)


def _window(builder: Builder, functions: list[str]) -> Window:
    function = builder.random.choice(functions)
    return draw_window(builder.random, builder.calendar, function, may_shift=True)


def _keys(builder: Builder, source: Relation) -> list[Term]:
    return builder.keys(source.columns, builder.random.choice([0, 1, 1, 2]))


def _event_order(source: Relation) -> str | None:
    return listed([source.time, source.arrival]) if source.time and source.arrival else None


def _table_function(builder: Builder, source: Relation, window: Window, keys: list[Term]) -> str:
    assert source.time
    return window.table_function(builder.named(source), source.time, keys)


def _windowed(builder: Builder, need: Need, window: Window) -> Relation:
    """A window's rows or its aggregates, which keep the names `window_start` and `window_end`."""
    source = builder.below(need, is_timed=True)
    if builder.chance(0.5):
        return _aggregate(builder, source, window, Need(0), True)
    select = Select(builder)
    select.add_some(source.columns)
    select.add(START, START.sql)
    select.add(END, END.sql)
    table = _table_function(builder, source, window, [])
    return Relation(f"SELECT {select} FROM {table}{builder.where(source.columns)}", select.columns)


def _aggregate(
    builder: Builder, source: Relation, window: Window, need: Need, keeps_names: bool
) -> Relation:
    keys = _keys(builder, source)
    select = Select(builder)
    series = [select.add(key) for key in keys]
    select.add(START, START.sql if keeps_names else None)
    select.add(END, END.sql if keeps_names else None)
    groups = [*keys, START, END]
    time = None
    if need.is_timed or builder.chance(0.3):
        groups.append(TIME)
        time = select.add(TIME)
    builder.random.shuffle(groups)
    add_aggregates(select, source.columns, _event_order(source), need)
    table = _table_function(builder, source, window, keys)
    sql = f"SELECT {select} FROM {table}{builder.where(source.columns)}\nGROUP BY {listed(groups)}"
    return Relation(sql + having(builder, source.columns), select.columns, time=time, series=series)
