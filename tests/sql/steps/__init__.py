"""The steps that queries are composed of, and which of them suit which case."""

from builder import Step

from . import grouping, joins, ranking, rows, subqueries, windows

# These can give a result that has a time, and so can feed a window or a join by time.
TIMED: list[Step] = [
    rows.projection,
    rows.unnest,
    rows.union_all,
    windows.window_rows,
    windows.window_aggregate,
    windows.group_window,
    windows.cascaded_windows,
    ranking.over,
    joins.interval_join,
    joins.temporal_join,
    joins.lookup_join,
]

# The work of these grows in line with their input, so they suit large tables.
LINEAR: list[Step] = [
    *TIMED,
    grouping.group_by,
    grouping.distinct,
    ranking.top_n,
    ranking.deduplication,
    windows.window_top_n,
    windows.window_join,
]

ALL: list[Step] = [
    *LINEAR,
    grouping.group_by_over_updates,
    joins.regular_join,
    subqueries.in_subquery,
    subqueries.exists,
    subqueries.scalar_subquery,
]
