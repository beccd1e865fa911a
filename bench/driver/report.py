"""Lays the results out as Markdown tables."""

import math
from collections.abc import Iterator
from statistics import median

from .flink import BACKENDS
from .jobs import JOBS, Job
from .measure import CHECKPOINT_INTERVAL_SECONDS
from .results import Results, Run, median_seconds

ENGINES = {"tidemill": "Tidemill", **BACKENDS}

JOBS_HEADER = """\
| Job | Engine | Runs | Seconds | Range | Records/s | CPU seconds | Peak MiB | Rows out \
| Time ÷ Tidemill's |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|"""


def tables(results: Results) -> str:
    return "\n\n".join([*_job_tables(results), *_scenario_tables(results)])


def ratio_text(ratio: float) -> str:
    """Rounded down, so that no speedup is overstated."""
    return f"{math.floor(ratio * 10) / 10:.1f}"


def _job_tables(results: Results) -> Iterator[str]:
    rows = []
    jobs_by_setup: dict[str, dict[str, None]] = {}
    for job in JOBS.values():
        for engine in ENGINES:
            if runs := results.runs.get((job.name, engine)):
                rows.append(_row(job, runs, results))
                for setup in _setup(runs[0]):
                    jobs_by_setup.setdefault(setup, {})[job.name] = None
    if rows:
        yield "\n".join([JOBS_HEADER, *rows])
        yield (
            "Figures are medians, and every run's output was checked against its input. "
            f"Checkpoints are {CHECKPOINT_INTERVAL_SECONDS} s apart."
        )
        yield "\n".join(f"- {', '.join(jobs)}: {setup}." for setup, jobs in jobs_by_setup.items())


def _row(job: Job, runs: list[Run], results: Results) -> str:
    engine, times = runs[0].engine, [run.cost.seconds for run in runs]
    cells = (
        job.title,
        ENGINES[engine],
        str(len(runs)),
        f"{median_seconds(runs):.2f}",
        f"{min(times):.2f} to {max(times):.2f}",
        f"{runs[0].workload.records / median_seconds(runs):,.0f}",
        f"{median(run.cost.cpu_seconds for run in runs):.1f}",
        f"{median(run.cost.peak_bytes for run in runs) / 2**20:,.0f}",
        f"{median(run.rows for run in runs):,.0f}",
        _speedup_text(results.speedup(job.name, engine)) if engine in job.peers else "",
    )
    return f"| {' | '.join(cells)} |"


def _speedup_text(ratio: float | None) -> str:
    return "No like run of Tidemill" if ratio is None else ratio_text(ratio)


def _setup(run: Run) -> Iterator[str]:
    load = run.workload
    yield (
        f"{load.records:,} records, {load.files} files for each input, {load.cores} cores, "
        f"{load.state_mib} MiB for state"
    )
    for key, value in run.overrides.items():
        yield f"{ENGINES[run.engine]} ran with `{key}={value}`"


def _scenario_tables(results: Results) -> Iterator[str]:
    scenarios = results.scenarios.values()
    for memory_mib in sorted({scenario.memory_mib for scenario in scenarios}):
        rows = (row for each in scenarios if each.memory_mib == memory_mib for row in each.rows)
        yield f"Scenarios, with `--memory {memory_mib}MiB`."
        lines = (f"| {title} | {result} |" for title, result in rows)
        yield "\n".join(["| Scenario | Result |", "|---|---|", *lines])
