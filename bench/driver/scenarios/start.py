"""The time from starting the process to its first output: with no state, and after a crash."""

import base64
import json
import os
import random
import shutil
import time
from collections.abc import Iterable, Iterator

from ..background import Process
from ..bench_job import BenchJob
from ..expected import WrongOutput
from . import engine_log
from .checks import expect_totals
from .flow import line, record
from .rows import Rows, spread, spread_ms

FRESH_RUNS = 9
CRASHES = 3
LOOK_SECONDS = 0.000_5
# 5 GB at the default scale.
STATE_BYTES_PER_SCALE = 500
VALUE_BYTES = 64 << 10
KEYS_CHECKED = 200
KEYS_BEFORE_CRASH = 100


def start(job: BenchJob, scale: int) -> Rows:
    job.use_live("running-total", '{ field = "v" }')
    job.feed([line(0)])
    # Fills the compile cache.
    job.run("--until-idle")
    yield "Start to first output", spread_ms([_fresh_start(job) for _ in range(FRESH_RUNS)])

    shutil.rmtree(job.home)
    # Through a pipe, so that the values do not take up the disk once more as input.
    job.define("probe", "{}", 'path = "-"\nformat = "jsonl"', 'path = "-"')
    keys = scale * STATE_BYTES_PER_SCALE // VALUE_BYTES + 1
    stored = _fill(job, keys)
    restarts = [_restart(job, keys, crash) for crash in range(CRASHES)]
    yield f"The same after SIGKILL, with {stored / 1e9:.2f} GB of state", spread(restarts)


def _fresh_start(job: BenchJob) -> float:
    shutil.rmtree(job.home)
    job.output.unlink()
    os.sync()
    began = time.perf_counter()
    with job.running() as process:
        process.wait_for(job.has_output, "the first output", LOOK_SECONDS)
        seconds = time.perf_counter() - began
    expect_totals(job.output, [record(0)])
    return seconds


def _fill(job: BenchJob, keys: int) -> int:
    """Returns the size of the checkpoint."""
    with job.running(debug=True) as process:
        process.send(puts(range(keys)))
        process.wait_for(lambda: engine_log.records_committed(process.log()) >= keys, "the fill")
        _keep_busy(process, keys)
    stored = job.checkpoint_bytes()
    if stored < keys * VALUE_BYTES:
        raise WrongOutput(f"{keys * VALUE_BYTES:,} bytes of values are stored in {stored:,}")
    return stored


def _restart(job: BenchJob, keys: int, seed: int) -> float:
    """The first output is a value from before the crash."""
    asked = random.Random(seed).sample(range(keys), min(keys, KEYS_CHECKED))
    gets = [b'{"k":%d,"do":["get"]}\n' % key for key in asked]
    os.sync()
    began = time.perf_counter()
    with job.running() as process:
        process.send(gets[:1])
        process.wait_for(lambda: job.printed.stat().st_size > 0, "the first output", LOOK_SECONDS)
        seconds = time.perf_counter() - began
        process.send(gets[1:])
        process.wait_for(lambda: _rows_printed(job) >= len(gets), "the values")
        _keep_busy(process, keys)
    with job.printed.open("rb") as reports:
        for key, report in zip(asked, reports, strict=True):
            if json.loads(report)["read"] != [value_of(key).decode()]:
                raise WrongOutput(f"key {key} lost its value in the crash: {report[:200]!r}")
    return seconds


def _rows_printed(job: BenchJob) -> int:
    with job.printed.open("rb") as printed:
        return sum(row.endswith(b"\n") for row in printed)


def _keep_busy(process: Process, keys: int) -> None:
    """Writes further keys, so that the kill meets a job with work that is not committed."""
    process.send(puts(range(keys, keys + KEYS_BEFORE_CRASH)))


def puts(keys: Iterable[int]) -> Iterator[bytes]:
    return (b'{"k":%d,"do":["quiet",{"put":"%b"}]}\n' % (key, value_of(key)) for key in keys)


def value_of(key: int) -> bytes:
    """Text with no repeats for LZ4 to find."""
    return base64.b64encode(random.Random(key).randbytes(VALUE_BYTES * 3 // 4))
