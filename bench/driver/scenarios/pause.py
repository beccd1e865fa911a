"""How long a checkpoint of many dirty keys holds the steps, seen from inside and from outside."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, cycle

from ..background import WAIT_SECONDS_MAX, Process
from ..bench_job import BenchJob
from . import engine_log
from .checks import expect_totals
from .flow import BURSTS_PER_SECOND, Flow, bursts, line, record
from .rows import Rows, spread_ms

ROUNDS = 3
# Enough that the cache writes nothing back ahead of the checkpoint.
MEMORY_MIB = 1024
# Sets the interval, within which every key must be written and the last checkpoint be done.
KEYS_PER_INTERVAL_SECOND = 100_000
INTERVAL_SECONDS_MIN = 3
FLOW_KEYS_MAX = 1000
LOG_LOOK_BURSTS = 50
# The hold is logged after it has happened, so the watch for its gap starts this much earlier.
LEAD_SECONDS = 1


@dataclass(frozen=True)
class Round:
    held: float
    gap_around: float
    gap_before: float
    flowed: int


def pause(job: BenchJob, scale: int) -> Rows:
    keys = max(1, scale // 10)
    flow_keys = min(keys, FLOW_KEYS_MAX)
    interval = max(INTERVAL_SECONDS_MIN, keys // KEYS_PER_INTERVAL_SECOND)
    job = replace(job, memory_mib=MEMORY_MIB)
    job.use_live("running-total", '{ field = "v" }', interval_seconds=interval)
    job.feed([])
    os.sync()

    rounds: list[Round] = []
    with job.running(debug=True) as process:
        for _ in range(ROUNDS):
            fed = sum(keys + earlier.flowed for earlier in rounds)
            rounds.append(_round(job, process, keys, flow_keys, fed))
    each = (chain(range(keys), (at % flow_keys for at in range(one.flowed))) for one in rounds)
    expect_totals(job.output, map(record, chain.from_iterable(each)))

    title = f"A checkpoint of {keys:,} dirty keys holds the steps, with `{job.memory}`"
    yield title, spread_ms([one.held for one in rounds])
    title = f"Longest gap in output around it, at {BURSTS_PER_SECOND:,} records/s"
    yield title, spread_ms([one.gap_around for one in rounds])
    yield "Longest gap in the flow before it", spread_ms([one.gap_before for one in rounds])


def _round(job: BenchJob, process: Process, keys: int, flow_keys: int, fed: int) -> Round:
    """Writes every key, then lets records trickle until the next checkpoint is committed."""
    earlier = len(engine_log.holds(process.log()))
    _dirty(job, process, keys)
    if len(engine_log.holds(process.log())) > earlier:
        raise process.failure("a checkpoint began before every key was written")

    flow, logged_at = Flow(burst_records=1), []

    def until_committed() -> Iterator[bytes]:
        for count, burst in enumerate(cycle(bursts(range(flow_keys), 1))):
            yield burst
            if count % LOG_LOOK_BURSTS == 0:
                process.expect_alive()
                log = process.log()
                if len(engine_log.holds(log)) > earlier:
                    logged_at.append(time.perf_counter())
                if logged_at and engine_log.records_committed(log) >= fed + keys:
                    return
                if count > WAIT_SECONDS_MAX * BURSTS_PER_SECOND:
                    raise process.failure("no checkpoint logged its hold and its commit")

    flow.run(job, process, until_committed())
    hold = engine_log.holds(process.log())[earlier]
    if hold.dirty_keys < keys:
        raise process.failure(f"only {hold.dirty_keys:,} of {keys:,} keys were still dirty")
    since = logged_at[0] - LEAD_SECONDS
    around = max(gap for ended, gap in flow.gaps() if ended >= since)
    before = max((gap for ended, gap in flow.gaps() if ended < since), default=None)
    if before is None:
        raise process.failure("the keys were written too late for the flow to precede the hold")
    return Round(hold.seconds, around, before, flow.records)


def _dirty(job: BenchJob, process: Process, keys: int) -> None:
    process.wait_for(job.output.exists, "the job to start")
    with job.output.open("rb", buffering=0) as output:
        output.seek(0, os.SEEK_END)
        job.feed(map(line, range(keys)))
        rows = 0

        def has_caught_up() -> bool:
            nonlocal rows
            while block := output.read(1 << 20):
                rows += block.count(b"\n")
            return rows >= keys

        process.wait_for(has_caught_up, "a row for every key")
