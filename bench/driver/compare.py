"""Runs the jobs on each engine, checks the output and records what it cost."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from . import expected, flink, inputs, options, results
from .jobs import JOBS, Job
from .measure import Engine, Resources, RunFailed
from .tidemill import Tidemill


def run_jobs(args: Namespace) -> list[str]:
    """Returns the failures. One costs the rest of its job's runs, and no other job's."""
    jobs = [JOBS[name] for name in args.jobs]
    engines = _engines(args, jobs)
    failures = []
    for job in jobs:
        wanted = [each for each in engines if each.name in (Tidemill.name, *job.peers)]
        try:
            if wanted:
                _run_job(args, job, wanted)
        except RunFailed as error:
            progress(str(error))
            failures.append(job.name)
    return failures


def _engines(args: Namespace, jobs: list[Job]) -> list[Engine]:
    engines: list[Engine] = []
    needed = [args.generator]
    if Tidemill.name in args.engines:
        engines.append(Tidemill(args.tidemill, args.operators))
        modules = (f"{stage.module}.wasm" for job in jobs for stage in job.stages)
        needed += [args.tidemill, *(args.operators / module for module in modules)]
    for path in needed:
        if not path.exists():
            sys.exit(f"{path} is missing: run `make build`.")
    if backends := [name for name in flink.BACKENDS if name in args.engines]:
        classpath = flink.build(args.cache / "flink")
        engines += [flink.Flink(name, classpath, dict(args.flink_option)) for name in backends]
    return engines


def _run_job(args: Namespace, job: Job, engines: list[Engine]) -> None:
    progress(f"{job.name}: preparing the input.")
    counts = job.counts(bids=args.records, keys=args.keys).items()
    given = [inputs.prepare(args.generator, args.cache, *count, args.files) for count in counts]
    records = sum(each.count_records() for each in given)
    resources = Resources(options.usable_cores(), args.large_memory if job.large else args.memory)
    workload = results.Workload(records, args.files, resources.cores, resources.state_mib)

    # Engines take turns, so that a slow spell of the machine falls on all of them.
    for number in range(1, (args.large_runs if job.large else args.runs) + 1):
        for engine in engines:
            label = f"{job.name}, run {number} on {engine.name}"
            # Not in the system's temporary folder, which may be memory rather than disk.
            with TemporaryDirectory(prefix="run-", dir=args.cache) as scratch:
                # No run should pay for flushing what came before it.
                os.sync()
                try:
                    cost, output = engine.run(job, given, resources, Path(scratch))
                    rows = expected.check(args.generator, job.logic, given, output)
                except (RunFailed, expected.WrongOutput) as error:
                    raise RunFailed(f"{label} failed: {error}") from error
            progress(f"{label}: {cost.seconds:.2f} s, {rows:,} rows, all right.")
            overrides = dict(args.flink_option) if engine.name in flink.BACKENDS else {}
            replaces = number == 1 and not args.add
            run = results.Run(job.name, engine.name, replaces, workload, overrides, cost, rows)
            results.append(args.results, run)


def progress(message: str) -> None:
    print(message, file=sys.stderr)
