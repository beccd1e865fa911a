"""The driver's command line."""

import argparse
import os
import sys
from pathlib import Path

from .jobs import GROUPS, JOBS
from .report import ENGINES
from .scenarios import SCENARIOS
from .sql.queries import QUERIES

TARGET = Path(__file__).parents[2] / "target"

DESCRIPTION = """\
Runs jobs and SQL queries on Tidemill and Flink, then scenarios, and prints all that the results
file holds. With --jobs, --sql or --scenarios it runs only what they name, and otherwise everything.
"""


def parse() -> argparse.Namespace:
    parser = _parser()
    args = parser.parse_args()
    picked = "jobs" in args or "sql" in args or "scenarios" in args
    if args.report and picked:
        parser.error("--report runs nothing, so it takes no --jobs, --sql or --scenarios")
    everything = not (args.report or picked)
    names = getattr(args, "jobs", JOBS if everything else [])
    args.jobs = list(dict.fromkeys(job for name in names for job in GROUPS.get(name, [name])))
    queries = getattr(args, "sql", ["all"] if everything else [])
    args.sql = list(QUERIES if "all" in queries else dict.fromkeys(queries))
    args.scenarios = getattr(args, "scenarios", list(SCENARIOS) if everything else [])
    args.results = getattr(args, "results", args.cache / "results.jsonl")
    return args


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=DESCRIPTION,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    unset = argparse.SUPPRESS

    add = parser.add_argument_group("jobs").add_argument
    add("--jobs", nargs="*", choices=[*GROUPS, *JOBS], default=unset, help="groups or jobs")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="what runs them")
    add("--records", type=_positive, default=5_000_000, help="bids; other events in proportion")
    add("--files", type=_positive, default=usable_cores(), help="files that share each input")
    add("--runs", type=_positive, default=3, help="runs of each job on each engine")
    add("--memory", type=_positive, default=512, metavar="MIB", help="each engine's, for state")
    add("--keys", type=_positive, default=50_000_000, help="keys in the large jobs")
    add("--large-runs", type=_positive, default=1, metavar="RUNS", help="their --runs")
    add("--large-memory", type=_positive, default=256, metavar="MIB", help="their --memory")
    add(
        "--flink-option",
        type=_key_and_value,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="overrides an option of Flink's; may be repeated",
    )

    shared = "These also follow --engines, --runs, --memory and --flink-option."
    add = parser.add_argument_group("SQL queries", shared).add_argument
    add("--sql", nargs="+", choices=["all", *QUERIES], default=unset, help="Nexmark queries")
    add("--events", type=_positive, default=2_000_000, help="persons, auctions and bids in all")

    add = parser.add_argument_group("scenarios").add_argument
    add("--scenarios", nargs="*", choices=SCENARIOS, default=unset, help="which to run")
    add("--scale", type=_positive, default=10_000_000, help="keys, timers or records in each")
    add("--scenario-memory", type=_positive, default=256, metavar="MIB", help="their budget")

    add = parser.add_argument_group("results").add_argument
    add(
        "--results",
        type=_absolute,
        default=unset,
        metavar="FILE",
        help="gets a line for each run (default: results.jsonl in the benchmark's cache folder)",
    )
    add(
        "--add",
        action="store_true",
        help="keeps a job's earlier runs on an engine, if set up alike; else they are replaced",
    )
    add("--report", action="store_true", help="only prints the tables and draws the chart")
    add("--chart", type=_absolute, metavar="FILE", help="where to write the chart, as SVG")

    add = parser.add_argument
    add("--tidemill", type=_absolute, default=TARGET / "release" / "tidemill", help="the binary")
    add("--operators", type=_absolute, default=TARGET / "operators", help="the modules' folder")
    # scripts/bench supplies these.
    add("--cache", type=_absolute, required=True, help=argparse.SUPPRESS)
    add("--generator", type=_absolute, required=True, default=unset, help="tidemill-bench's path")
    return parser


def usable_cores() -> int:
    """Follows `taskset`, which is how to hold both engines to fewer cores."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    else:
        return os.cpu_count() or 1


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _absolute(text: str) -> Path:
    return Path(text).absolute()
