"""Feeds a live job at a fixed pace, and notes when its output is seen.

It shares the cores with the job, so one thread does both, and only counts line breaks.
"""

import os
import time
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from ..background import Process
from ..bench_job import BenchJob

BURSTS_PER_SECOND = 1000
# How much later than its writing output may be seen, give or take the scheduler.
LOOK_SECONDS = 0.000_25
READ_BYTES = 1 << 16
DRAIN_SECONDS_MAX = 60


def record(key: int) -> tuple[int, int]:
    """A key, and an amount that keeps its total apart from its count."""
    return key, 2 + key % 97


def line(key: int) -> str:
    return '{{"k":{},"v":{}}}\n'.format(*record(key))


def bursts(keys: Iterable[int], size: int) -> list[bytes]:
    lines = map(line, keys)
    return list(iter(lambda: "".join(islice(lines, size)).encode(), b""))


class Flow:
    """What was seen of one stretch of bursts. Times are by `time.perf_counter`."""

    def __init__(self, burst_records: int) -> None:
        self.burst_records = burst_records
        self.began = 0.0
        self.bursts = 0
        self.feeder_lag_max = 0.0
        # One entry for each look that found rows.
        self.seen_at = array("d")
        self.seen_rows = array("q")

    @property
    def records(self) -> int:
        return self.bursts * self.burst_records

    def due(self, burst: int) -> float:
        """The schedule is fixed, so a stall counts against every record that it delays."""
        return self.began + burst / BURSTS_PER_SECOND

    def run(self, job: BenchJob, process: Process, source: Iterator[bytes]) -> None:
        """Returns once each record has its row. The job must have caught up beforehand."""
        with job.input.open("ab") as feed, job.output.open("rb", buffering=0) as output:
            output.seek(0, os.SEEK_END)
            rows, burst = 0, next(source, None)
            self.began = time.perf_counter()
            while burst or rows < self.records:
                while burst and (lag := time.perf_counter() - self.due(self.bursts)) >= 0:
                    feed.write(burst)
                    feed.flush()
                    self.feeder_lag_max = max(self.feeder_lag_max, lag)
                    self.bursts, burst = self.bursts + 1, next(source, None)
                while found := output.read(READ_BYTES).count(b"\n"):
                    self.seen_at.append(time.perf_counter())
                    self.seen_rows.append(found)
                    rows += found
                until_due = self.due(self.bursts) - time.perf_counter()
                if not burst and until_due < -1:
                    process.expect_alive()
                    if until_due < -DRAIN_SECONDS_MAX:
                        raise process.failure(f"{self.records - rows:,} rows never came")
                time.sleep(max(0, min(until_due, LOOK_SECONDS)) if burst else LOOK_SECONDS)

    def latencies(self) -> Counter[float]:
        """How many records took each time. Rows must have come in the order of their records."""
        counts: Counter[float] = Counter()
        done = 0
        for seen, rows in zip(self.seen_at, self.seen_rows, strict=True):
            end = done + rows
            while done < end:
                burst = done // self.burst_records
                upto = min(end, (burst + 1) * self.burst_records)
                counts[seen - self.due(burst)] += upto - done
                done = upto
        return counts

    def gaps(self) -> Iterator[tuple[float, float]]:
        """When each stretch without output ended, and how long it was."""
        before = self.began
        for seen in self.seen_at:
            yield seen, seen - before
            before = seen
