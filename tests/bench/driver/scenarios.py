"""Scenarios at scale. Each checks its output, and gives rows of what was measured."""

import itertools
import json
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from .bench_job import BenchJob, expect_lines, summary, wait_for
from .expected import WrongOutput

Rows = Iterator[tuple[str, str]]

TIMED = 'time = { field = "ts" }'
START = 1_700_000_000_000
FLOW_PER_SECOND = 20_000
FLOW_BURST = 100


def swap(job: BenchJob, keys: int) -> Rows:
    """Swaps a job with this many keys while records flow, then exports and restores it."""
    live = {"source": "follow = true", "sink": 'delivery = "at-least-once"'}
    job.use("running-total", '{ field = "v" }', **live)
    job.feed(f'{{"k":{key},"v":1,"w":1}}\n' for key in range(keys))
    yield f"Fill {keys:,} keys", summary(job.run("--until-idle"))

    filled, fed = job.output.stat().st_size, itertools.count()
    with job.running():
        job.feed(['{"k":0,"v":1,"w":1}\n'])
        wait_for(lambda: job.output.stat().st_size > filled, "the job to resume")
        with _flowing(job, keys, fed):
            yield "Longest gap in output, no swap", _longest_gap(job, lambda: time.sleep(10))
            for title, module in (("same", "running-total"), ("new", "running-total-v2")):
                job.use(module, '{ field = "w" }', **live)
                began = time.perf_counter()
                # A trial holds output back on purpose, which would hide the pause.
                gap = _longest_gap(job, lambda: job.measure("swap", job.pipeline, "--trial=0s"))
                took = time.perf_counter() - began
                pause = re.findall(r"pause: (\d+ ms)", (job.folder / "stderr").read_text())[0]
                result = f"pause {pause}, longest gap in output {gap}, {took:.0f} s in all"
                yield f"Swap, {title} state version", result
        job.measure("stop", job.pipeline)
    job.run("--until-idle")
    records = keys + 1 + next(fed)
    expect_lines(job.output, records)

    savepoint = job.folder / "savepoint"
    yield "Savepoint", summary(job.measure("savepoint", job.pipeline, "--to", savepoint))
    yield "`state export`", summary(job.measure("state", "export", savepoint, job.memory))
    with (job.folder / "stdout").open("rb") as entries:
        counted = sum(int(line.partition(b'"count":')[2].partition(b",")[0]) for line in entries)
    if counted != records:
        raise WrongOutput(f"the state counts {counted:,} records, and there were {records:,}")
    yield "Restore", summary(job.run("--until-idle", "--from-savepoint", savepoint))


@contextmanager
def _flowing(job: BenchJob, keys: int, fed: Iterator[int]) -> Iterator[None]:
    """Appends records for random keys at a steady rate, taking one from `fed` for each."""
    done, pick = threading.Event(), random.Random(1).randrange

    def flow() -> None:
        due = time.perf_counter()
        while not done.wait(max(0, due - time.perf_counter())):
            burst = itertools.islice(fed, FLOW_BURST)
            job.feed(f'{{"k":{pick(keys)},"v":1,"w":1}}\n' for _ in burst)
            due += FLOW_BURST / FLOW_PER_SECOND

    with ThreadPoolExecutor() as threads:
        flowing = threads.submit(flow)
        try:
            yield
        finally:
            done.set()
            flowing.result()


def _longest_gap(job: BenchJob, meanwhile: Callable[[], object]) -> str:
    with ThreadPoolExecutor() as threads:
        task = threads.submit(meanwhile)
        size, grew, longest = 0, time.perf_counter(), 0.0
        while not task.done():
            time.sleep(0.002)
            longest = max(longest, time.perf_counter() - grew)
            if (now := job.output.stat().st_size) > size:
                size, grew = now, time.perf_counter()
        task.result()
    return f"{longest * 1000:.0f} ms"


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
    job.use("dedup", f'{{ within = "{max(1, keys // 20)}ms" }}', source=TIMED)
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


def languages(job: BenchJob, scale: int) -> Rows:
    """The same running total in each language. The interpreted ones get fewer records."""
    for language, module, records in (
        ("Rust", "running-total", scale // 2),
        ("Python", "running-total-python", scale // 100),
        ("JavaScript", "running-total-js", scale // 100),
    ):
        job.use(module, '{ field = "v" }', path=f"{module}.jsonl")
        job.feed([], f"{module}.jsonl")
        # The first start fills the compile cache.
        job.run("--fresh")
        start = job.run("--fresh").seconds
        job.feed((f'{{"k":{at % 10_000},"v":1}}\n' for at in range(records)), f"{module}.jsonl")
        cost = job.run("--fresh")
        expect_lines(job.output, records)
        rate = records / cost.seconds
        yield language, f"{rate:,.0f} records/s over {records:,}, {start:.2f} s with no input"


SCENARIOS: dict[str, Callable[[BenchJob, int], Rows]] = {
    "swap": swap,
    "flood": flood,
    "ttl": ttl,
    "files": files,
    "languages": languages,
}
