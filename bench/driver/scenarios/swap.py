"""Swaps, saves, exports and restores a job with many keys."""

import itertools
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ..bench_job import BenchJob
from ..expected import WrongOutput
from .checks import expect_lines
from .rows import Rows, summary

FLOW_PER_SECOND = 20_000
FLOW_BURST = 100


def swap(job: BenchJob, keys: int) -> Rows:
    """Swaps a job with this many keys while records flow, then exports and restores it."""
    job.use_live("running-total", '{ field = "v" }')
    job.feed(f'{{"k":{key},"v":1,"w":1}}\n' for key in range(keys))
    yield f"Fill {keys:,} keys", summary(job.run("--until-idle"))

    filled, fed = job.output.stat().st_size, itertools.count()
    with job.running() as process:
        job.feed(['{"k":0,"v":1,"w":1}\n'])
        process.wait_for(lambda: job.output.stat().st_size > filled, "the job to resume")
        with _flowing(job, keys, fed):
            yield "Longest gap in output, no swap", _longest_gap(job, lambda: time.sleep(10))
            for title, module in (("same", "running-total"), ("new", "running-total-v2")):
                job.use_live(module, '{ field = "w" }')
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
