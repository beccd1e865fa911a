"""Runs the queries on each engine, records what they cost, and compares the engines' outputs."""

import os
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from .. import flink, options, results
from ..compare import progress
from ..expected import WrongOutput
from ..measure import Resources, RunFailed
from . import report, tables
from .flink import FlinkSql
from .queries import QUERIES, Query
from .summary import summarise
from .tables import Inputs
from .tidemill import TidemillSql

# Flink warms up on this share of the events.
WARM_UP_DIVISOR = 10

Engine = TidemillSql | FlinkSql


def run_queries(args: Namespace) -> list[str]:
    """Returns the failures. One costs the rest of its query's runs, and no other query's."""
    needed = [args.generator, *([args.tidemill] if TidemillSql.name in args.engines else [])]
    for path in needed:
        if not path.exists():
            sys.exit(f"{path} is missing: run `make build`.")
    resources = Resources(options.usable_cores(), args.memory)
    # Each of Flink's readers must get one file. The records of a second would all be late.
    workload = results.Workload(args.events, resources.cores, resources.cores, args.memory)
    progress("SQL: preparing the input.")
    inputs = tables.prepare(args.generator, args.cache, args.events, workload.files)
    failures = []
    with ExitStack() as cleanup:
        engines = _engines(args, resources, cleanup)
        for query in (QUERIES[name] for name in args.sql):
            try:
                _run_query(args, query, inputs, workload, engines)
            except (RunFailed, WrongOutput) as error:
                progress(f"{query.job} failed: {error}")
                failures.append(query.job)
    return failures


def _engines(args: Namespace, resources: Resources, cleanup: ExitStack) -> list[Engine]:
    engines: list[Engine] = []
    if TidemillSql.name in args.engines:
        engines.append(TidemillSql(args.tidemill, resources))
    if FlinkSql.name in args.engines:
        peer = flink.Flink(
            FlinkSql.name, flink.build(args.cache / "flink"), dict(args.flink_option)
        )
        events = max(1, args.events // WARM_UP_DIVISOR)
        warm_up = tables.prepare(args.generator, args.cache, events, resources.cores)
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="run-", dir=args.cache)))
        engines.append(cleanup.enter_context(closing(FlinkSql(peer, resources, warm_up, folder))))
    if not engines:
        sys.exit(f"SQL queries run on the engines {TidemillSql.name} and {FlinkSql.name}.")
    return engines


def _run_query(
    args: Namespace, query: Query, inputs: Inputs, workload: results.Workload, engines: list[Engine]
) -> None:
    for table in query.tables:
        # Brings the files into the page cache.
        inputs[table].count_records()
    for number in range(1, args.runs + 1):
        for engine in engines:
            with TemporaryDirectory(prefix="run-", dir=args.cache) as scratch:
                os.sync()
                cost, output = engine.run(query, inputs, Path(scratch))
                summary = summarise(args.generator, output, query.totals)
            progress(
                f"{query.job}, run {number} on {engine.name}: {cost.seconds:.2f} s, "
                f"{cost.cpu_seconds:.1f} s of CPU, {summary.rows:,} rows."
            )
            overrides = dict(args.flink_option) if engine.name == FlinkSql.name else {}
            replaces = number == 1 and not args.add
            run = results.Run(
                query.job, engine.name, replaces, workload, overrides, cost, summary.rows, summary
            )
            results.append(args.results, run)
    # From the file, since the other engine may have run on an earlier occasion.
    if difference := report.disagreement(results.load(args.results), query):
        raise WrongOutput(f"the outputs do not agree: {difference}")
