"""What a second worker gains, and what many more should, from the serial share of the work."""

import filecmp
import glob
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from ..bench_job import BenchJob, toml_string
from ..expected import WrongOutput
from ..measure import RunFailed
from . import engine_log
from .checks import expect_totals
from .rows import Rows, spread

RUNS = 3
INTERVAL_SECONDS = 5
ESTIMATED_CORES = (16, 32)
# A thread's figures go with it, so up to this much of the reader's time is missed.
LOOK_SECONDS = 0.005


@dataclass(frozen=True)
class Setting:
    title: str
    workers: int
    cores: int


ALONE = Setting("1 worker, held to 1 core", workers=1, cores=1)
ONE = Setting("1 worker on 2 cores", workers=1, cores=2)
TWO = Setting("2 workers on 2 cores", workers=2, cores=2)


@dataclass(frozen=True)
class Run:
    seconds: float
    steps: engine_log.Steps
    reader_cpu_seconds: float


def workers(job: BenchJob, scale: int) -> Rows:
    records = max(1, scale // 2)
    runs = _take_turns(job, job.bids(records))
    seconds = {setting: median(run.seconds for run in each) for setting, each in runs.items()}
    for setting, each in runs.items():
        result = f"{spread([run.seconds for run in each])}, {records / seconds[setting]:,.0f}"
        yield f"{records:,} bids, {setting.title}", f"{result} records/s"
    for setting in (ONE, ALONE):
        yield f"2 workers against {setting.title}", f"{seconds[setting] / seconds[TWO]:.2f} times"

    for setting in (ONE, TWO):
        share = median(run.steps.serial_seconds / run.steps.seconds for run in runs[setting])
        yield f"Serial share of the steps, {setting.title}", f"{share:.1%}"
    # With a core to spare, the time of the steps is least mixed with that of other threads.
    steps = engine_log.Steps(
        median(run.steps.seconds for run in runs[ONE]),
        median(run.steps.serial_seconds for run in runs[ONE]),
    )
    reader = median(run.reader_cpu_seconds for run in runs[ONE])
    yield "The reader thread's CPU time", f"{reader:.2f} s, beside {steps.seconds:.2f} s of steps"
    for cores in ESTIMATED_CORES:
        stepping = amdahl(steps, cores)
        bound = "the reader" if reader > stepping else "the steps"
        result = f"{records / max(stepping, reader):,.0f} records/s, bound by {bound}"
        alone = f"the steps alone would gain {steps.seconds / stepping:.1f} times on 1 worker"
        yield f"Estimate for {cores} cores, not measured", f"{result}; {alone}"


def amdahl(one_worker: engine_log.Steps, cores: int) -> float:
    """The seconds that the steps would take if all but their serial part were shared evenly."""
    return one_worker.serial_seconds + (one_worker.seconds - one_worker.serial_seconds) / cores


def _take_turns(job: BenchJob, bids: Path) -> dict[Setting, list[Run]]:
    source = f"path = {toml_string(glob.escape(str(bids)))}"
    config = '{ field = "price" }'
    job.define("running-total", config, source, key="bidder", interval_seconds=INTERVAL_SECONDS)
    # Untimed, to fill the compile cache and the page cache. Every run must repeat its bytes.
    job.run()
    with bids.open("rb") as lines:
        expect_totals(job.output, ((bid["bidder"], bid["price"]) for bid in map(json.loads, lines)))
    right = job.output.rename(job.folder / "right.jsonl")

    runs: dict[Setting, list[Run]] = {ALONE: [], ONE: [], TWO: []}
    for _ in range(RUNS):
        for setting, each in runs.items():
            shutil.rmtree(job.home)
            os.sync()
            each.append(_run(job, setting))
            if not filecmp.cmp(job.output, right, shallow=False):
                raise WrongOutput(f"the output differs with {setting.title}")
            job.output.unlink()
    return runs


def _run(job: BenchJob, setting: Setting) -> Run:
    began, reader, reader_nanos = time.perf_counter(), None, 0
    with (
        _held_to(setting.cores),
        job.running(f"--workers={setting.workers}", debug=True) as process,
    ):
        while process.child.poll() is None:
            # Threads end while they are being looked at.
            with suppress(FileNotFoundError, ProcessLookupError):
                if reader := reader or _find_thread(process.child.pid, "source-reader"):
                    reader_nanos = int((reader / "schedstat").read_text().split()[0])
            time.sleep(LOOK_SECONDS)
        seconds = time.perf_counter() - began
    if process.child.returncode != 0:
        raise process.failure(f"the job exited with {process.child.returncode}")
    if (steps := engine_log.steps(process.log())) is None:
        raise process.failure("the job did not log the time of its steps")
    if reader is None:
        raise RunFailed("no thread named `source-reader` was seen; the scale may be too small")
    return Run(seconds, steps, reader_nanos / 1e9)


def _find_thread(pid: int, name: str) -> Path | None:
    """The oldest of that name, since a thread that it starts inherits the name."""
    threads = sorted(Path(f"/proc/{pid}/task").iterdir(), key=lambda thread: int(thread.name))
    return next((one for one in threads if (one / "comm").read_text() == f"{name}\n"), None)


@contextmanager
def _held_to(cores: int) -> Iterator[None]:
    """Holds this thread, and so the processes that it starts."""
    usable = os.sched_getaffinity(0)
    if len(usable) < cores:
        raise RunFailed(f"this needs {cores} cores, and has {len(usable)}")
    os.sched_setaffinity(0, sorted(usable)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, usable)
