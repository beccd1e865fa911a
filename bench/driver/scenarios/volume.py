"""Very many timers, expiring keys and files, within a small budget."""

import itertools
import json

from ..bench_job import BenchJob
from ..expected import WrongOutput
from .checks import expect_lines
from .rows import Rows, summary

TIMED = 'time = { field = "ts" }'
START = 1_700_000_000_000


def flood(job: BenchJob, timers: int) -> Rows:
    """One record makes this many timers due, all for the same instant."""
    job.use("quiet-device", '{ after = "1s" }', source=TIMED)
    job.feed(f'{{"k":{key},"ts":{START}}}\n' for key in range(timers))
    yield f"Set {timers:,} timers", summary(job.run("--until-idle"))
    before = _last_checkpoint(job)
    job.feed([f'{{"k":"last","ts":{START + 1000}}}\n'])
    cost = job.run("--until-idle")
    expect_lines(job.output, timers)
    with job.output.open("rb") as lines:
        keys = (line.split(b'"')[3] for line in lines)
        if not all(earlier < later for earlier, later in itertools.pairwise(keys)):
            raise WrongOutput("the timers did not fire in the order of their keys")
    yield "Fire them at once", f"{summary(cost)}, {_last_checkpoint(job) - before} checkpoints"


def _last_checkpoint(job: BenchJob) -> int:
    manifest = max(job.folder.glob(".tidemill/bench/checkpoints/task-0/manifests/*.json"))
    return int(json.loads(manifest.read_text())["manifest"]["id"])


def ttl(job: BenchJob, keys: int) -> Rows:
    """Every record has a new key, and a twentieth of them are live at a time."""
    rounds, sizes = 10, []
    job.use("dedup", f'{{ within = "{max(1, keys // 40)}ms" }}', source=TIMED)
    each = max(1, keys // rounds)
    for first in range(0, each * rounds, each):
        job.feed(f'{{"k":{key},"ts":{START + key}}}\n' for key in range(first, first + each))
        job.run("--until-idle")
        sizes.append(f"{job.checkpoint_bytes() / 1e6:.0f}")
    expect_lines(job.output, each * rounds)
    yield f"Checkpoint size after each {each:,} new keys with a TTL", ", ".join(sizes) + " MB"


def files(job: BenchJob, records: int) -> Rows:
    """The records are dealt in turn to 10,000 files, so every one changes the partition."""
    count, each = 10_000, max(1, records // 10_000)
    job.use("running-total", '{ field = "v" }', source=TIMED, path="part-*.jsonl")
    for file in range(count):
        times = range(START + file, START + count * each, count)
        job.feed((f'{{"k":{file},"ts":{ts},"v":1}}\n' for ts in times), f"part-{file}.jsonl")
    cost = job.run()
    expect_lines(job.output, count * each)
    yield f"Merge {count * each:,} records from {count:,} files", summary(cost)
