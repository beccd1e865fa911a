"""The time from input to output at a steady rate, with a checkpoint every second."""

import os
from collections import Counter
from itertools import accumulate, chain, cycle, islice

from ..bench_job import BenchJob
from .checks import expect_totals
from .flow import BURSTS_PER_SECOND, Flow, bursts, line, record
from .rows import Rows, ms

RECORDS_PER_SECOND = 100_000
KEYS = 10_000


def latency(job: BenchJob, scale: int) -> Rows:
    """The scale sets only how long the flow lasts: 15 s at the default."""
    flow = Flow(RECORDS_PER_SECOND // BURSTS_PER_SECOND)
    prepared = bursts(range(KEYS), flow.burst_records)
    count = max(1, scale * 3 // 20 // flow.burst_records)

    job.use_live("running-total", '{ field = "v" }', interval_seconds=1)
    job.feed([line(0)])
    # No checkpoint should pay for flushing what came before the scenario.
    os.sync()
    with job.running() as process:
        process.wait_for(job.has_output, "the job to start")
        flow.run(job, process, islice(cycle(prepared), count))
    keys = chain([0], (at % KEYS for at in range(flow.records)))
    expect_totals(job.output, map(record, keys))

    taken = flow.latencies()
    yield (
        f"Input to output at {RECORDS_PER_SECOND:,} records/s, for {count / BURSTS_PER_SECOND:g} s",
        f"p50 {ms(percentile(taken, 50))}, p99 {ms(percentile(taken, 99))}, max {ms(max(taken))}",
    )
    yield "The feeder's worst lateness, which those include", ms(flow.feeder_lag_max)


def percentile(counts: Counter[float], percent: int) -> float:
    """The least value that this share of all are at or under."""
    values, total = sorted(counts), counts.total()
    ranks = zip(values, accumulate(counts[value] for value in values), strict=True)
    return next(value for value, rank in ranks if 100 * rank >= percent * total)
