"""Lays out the queries' results. A query has a ratio only if both engines gave the same table."""

from collections.abc import Iterator
from statistics import geometric_mean, median

from ..report import ratio_text
from ..results import Results, Run, median_seconds
from .flink import FlinkSql
from .queries import QUERIES, Query
from .summary import difference
from .tidemill import TidemillSql

HEADER = """\
| Query | Tidemill, s | Flink, s | Times as fast | Tidemill, CPU s | Flink, CPU s \
| Tidemill, rows written | Flink, rows written |
|---|--:|--:|--:|--:|--:|--:|--:|"""


def table(results: Results) -> str:
    """Empty if no query has run."""
    queries = [query for query in QUERIES.values() if any(_runs(results, query))]
    if not queries:
        return ""
    rows = [_row(results, query) for query in queries]
    if ratios := [ratio for query in queries if (ratio := _speedup(results, query))]:
        title = f"Geometric mean of {len(ratios)} of the {len(QUERIES)} queries"
        rows.append(f"| {title} | | | {ratio_text(geometric_mean(ratios))} | | | | |")
    return "\n".join([HEADER, *rows, "", *_setups(results, queries)])


def disagreement(results: Results, query: Query) -> str | None:
    """Compares every run that has the same workload as another, on either engine."""
    ours, theirs = _runs(results, query)
    for group in [ours + theirs] if results.speedup(query.job, FlinkSql.name) else [ours, theirs]:
        summaries = [run.summary for run in group if run.summary]
        for other in summaries[1:]:
            if found := difference(summaries[0], other):
                return found
    return None


def _runs(results: Results, query: Query) -> tuple[list[Run], list[Run]]:
    ours = results.runs.get((query.job, TidemillSql.name), [])
    theirs = results.runs.get((query.job, FlinkSql.name), [])
    return ours, theirs


def _speedup(results: Results, query: Query) -> float | None:
    return None if disagreement(results, query) else results.speedup(query.job, FlinkSql.name)


def _row(results: Results, query: Query) -> str:
    both = _runs(results, query)
    if ratio := _speedup(results, query):
        verdict = ratio_text(ratio)
    else:
        verdict = "Outputs differ" if disagreement(results, query) else "Not compared"
    cells = (
        f"{query.name}, {query.title}",
        *(f"{median_seconds(runs):.2f}" if runs else "" for runs in both),
        verdict,
        *(f"{median(run.cost.cpu_seconds for run in runs):.1f}" if runs else "" for runs in both),
        *(f"{_median_written(runs):,.0f}" if runs else "" for runs in both),
    )
    return f"| {' | '.join(cells)} |"


def _median_written(runs: list[Run]) -> float:
    return median(run.summary.written for run in runs if run.summary)


def _setups(results: Results, queries: list[Query]) -> Iterator[str]:
    queries_by_setup: dict[str, list[str]] = {}
    for query in queries:
        for runs in filter(None, _runs(results, query)):
            load = runs[0].workload
            engine = "Flink" if runs[0].engine == FlinkSql.name else "Tidemill"
            setup = (
                f"{engine} with {load.records:,} events, {load.cores} cores and "
                f"{load.state_mib} MiB for state, the median of {len(runs)}"
            )
            setup += "".join(f", `{key}={value}`" for key, value in runs[0].overrides.items())
            queries_by_setup.setdefault(setup, []).append(query.name)
    return (f"- {setup}: {', '.join(names)}." for setup, names in queries_by_setup.items())
