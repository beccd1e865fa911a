"""Runs jobs, queries and scenarios. Tables go to standard output, progress to standard error."""

import sys
from argparse import Namespace
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory

from . import chart, options, report, results
from .bench_job import BenchJob
from .compare import progress, run_jobs
from .expected import WrongOutput
from .measure import RunFailed
from .scenarios import SCENARIOS
from .sql import report as sql_report
from .sql.compare import run_queries


def main() -> None:
    args = options.parse()
    args.cache.mkdir(parents=True, exist_ok=True)
    failures = run_jobs(args) if args.jobs else []
    failures += run_queries(args) if args.sql else []
    failures += [name for name in args.scenarios if not run_scenario(args, name)]
    if args.results.exists():
        publish(args)
    elif not failures:
        sys.exit(f"{args.results} has no results yet.")
    if failures:
        sys.exit(f"Failed: {', '.join(failures)}. Any figures for these are from earlier runs.")


def run_scenario(args: Namespace, name: str) -> bool:
    """Returns whether it succeeded."""
    rows = []
    with TemporaryDirectory(prefix="run-", dir=args.cache) as scratch:
        memory = args.scenario_memory
        job = BenchJob(args.tidemill, args.operators, Path(scratch), memory, args.generator)
        try:
            for title, result in SCENARIOS[name](job, args.scale):
                progress(f"{name}: {title}: {result}")
                rows.append((title, result))
        except (RunFailed, WrongOutput) as error:
            progress(f"{name} failed: {error}")
            return False
    results.append(args.results, results.Scenario(name, memory, rows))
    return True


def publish(args: Namespace) -> None:
    measured = results.load(args.results)
    print("\n\n".join(filter(None, [sql_report.table(measured), report.tables(measured)])))
    if args.chart:
        args.chart.write_text(chart.svg(measured), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except (CalledProcessError, OSError) as error:
        sys.exit(str(error))
