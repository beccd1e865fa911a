"""A cluster on loopback: how soon a dead host's task runs again, and what tasks cost."""

import json
import os
import re
import shutil
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median
from threading import Event, Thread
from typing import Any

from ..background import Process, cpu_seconds, started
from ..bench_job import BenchJob, toml_string
from ..expected import WrongOutput
from .broker import serving, serving_s3
from .rows import Rows, spread
from .start import VALUE_BYTES, puts, value_of

RUNS = 3
# 1 GB at the default scale.
STATE_BYTES_PER_SCALE = 100
PARTITIONS = 4
STAGES = 2
TASK_COUNTS = (4, 24)
IDLE_SECONDS = 10
THREAD_SAMPLE_SECONDS = 0.2
# How a batch begins in a broker's log: its first offset, the length of what follows that length,
# and its last offset less its first.
BATCH_HEADER = struct.Struct(">qi11xi")
BATCH_LENGTH_END_BYTES = 12

PIPELINE = """\
name = "{name}"
[sources.input]
{source}
{operator}
[sinks.results]
inputs = ["{last}"]
{sink}
"""
OPERATOR = """\
[operators.job]
module = {module}
inputs = ["input"]
key = "{key}"
config = {config}
[checkpoints]
url = "s3://tidemill/{name}"
[cluster]
failover_after = "6s"
"""


@dataclass(frozen=True)
class Spent:
    """The processor time is the Tidemill process's alone, without the broker's or the store's."""

    seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class Site:
    """The servers, and the processes that use them. Each process has a folder of its own."""

    job: BenchJob
    brokers: str
    variables: dict[str, str]

    def topic(self, name: str) -> str:
        return f'kafka = {{ brokers = "{self.brokers}", topic = "{name}" }}'

    def copying(self, source: str, sink: str) -> str:
        return PIPELINE.format(name="copy", source=source, operator="", last="input", sink=sink)

    def clustered(self, name: str, module: str, key: str, config: str = "{}") -> str:
        path = toml_string(str(self.job.operators / f"{module}.wasm"))
        operator = OPERATOR.format(module=path, key=key, config=config, name=name)
        source, sink = self.topic("input"), self.topic(name)
        return PIPELINE.format(name=name, source=source, operator=operator, last="job", sink=sink)

    @contextmanager
    def process(self, name: str, pipeline: str, command: str, *args: str) -> Iterator[Process]:
        folder = self.job.folder / name
        folder.mkdir()
        (folder / "pipeline.toml").write_text(pipeline, encoding="utf-8")
        line: list[str | Path] = [self.job.binary, command, folder, *args]
        with started(line, folder, self.variables) as process:
            yield process
        shutil.rmtree(folder)

    def finish(self, pipeline: str, command: str, *args: str) -> tuple[Spent, str]:
        """Gives the time that a command took, and what it printed."""
        os.sync()
        began = time.perf_counter()
        with self.process("command", pipeline, command, *args) as process:
            _, status, usage = os.wait4(process.child.pid, 0)
            spent = Spent(time.perf_counter() - began, usage.ru_utime + usage.ru_stime)
            process.child.returncode = os.waitstatus_to_exitcode(status)
            if process.child.returncode != 0:
                raise process.failure(f"`{command}` failed")
            return spent, process.printed()

    def load_bids(self, records: int) -> None:
        bids = f"path = {toml_string(str(self.job.bids(records)))}"
        self.finish(self.copying(bids, self.topic("input")), "run")

    def status(self, pipeline: str) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.finish(pipeline, "status", "--json")[1])
        return status

    def shuffle_messages(self, name: str) -> int:
        """How many were ever written to a job's own topics. Only repartition topics get any."""
        partitions = (self.job.folder / "broker" / "data").glob(f"tidemill-{name}-*")
        return sum(_end_offset(partition) for partition in partitions)


def _end_offset(partition: Path) -> int:
    """Reads the partition's last segment on the broker's disk, since the driver has no client."""
    segment = max(partition.glob("*.log"))
    end, position = int(segment.stem), 0
    with segment.open("rb") as file:
        while len(header := file.read(BATCH_HEADER.size)) == BATCH_HEADER.size:
            first, length, last_delta = BATCH_HEADER.unpack(header)
            end = first + last_delta + 1
            position += BATCH_LENGTH_END_BYTES + length
            file.seek(position)
    return end


@contextmanager
def _site(job: BenchJob, partitions: int) -> Iterator[Site]:
    with serving(job.folder / "broker", partitions) as broker, serving_s3(job.folder / "s3") as s3:
        yield Site(job, broker.address, s3)
    for server in ("broker", "s3"):
        shutil.rmtree(job.folder / server)


def takeover(job: BenchJob, scale: int) -> Rows:
    keys = scale * STATE_BYTES_PER_SCALE // VALUE_BYTES + 1
    with _site(job, 1) as site, ExitStack() as helpers:
        pipeline, host = site.clustered("takeover", "probe", "k"), ("--cluster", job.memory)
        at_once = site.topic("input") + '\ndelivery = "at-least-once"'
        feeding = site.copying('path = "-"', at_once)
        feeder = helpers.enter_context(site.process("feeder", feeding, "run"))
        feeder.send(puts(range(keys)))
        with site.process("filler", pipeline, "run", *host) as filler:
            filler.wait_for(lambda: len(_running(filler)) == STAGES, "the first start")
            reading = site.copying(site.topic("takeover"), 'path = "-"')
            reader = helpers.enter_context(site.process("reader", reading, "run"))
            feeder.send([_get(0)])
            _expect_value(filler, reader, 0)
            filler.child.terminate()
            filler.child.wait()

        asked = iter(range(1, keys))
        size = f"{keys * VALUE_BYTES / 1e9:.2f} GB"
        for title, flags in (("with no standby", ()), ("by a standby", ("--standby",))):
            times = [
                _take_over(site, pipeline, (*host, *flags), (feeder, reader), next(asked))
                for _ in range(RUNS)
            ]
            running, output = (spread(each) for each in zip(*times, strict=True))
            yield f"Take-over of {size} {title}", f"running in {running}; output in {output}"

        saved = ("--to", "s3://tidemill/saved")
        with site.process("last", pipeline, "run", *host) as last:
            last.wait_for(lambda: len(_running(last)) == STAGES, "the last host")
            seconds = site.finish(pipeline, "savepoint", *saved)[0].seconds
        yield f"A savepoint of that cluster, {size}", f"{seconds:.1f} s"
        restored = site.clustered("restored", "probe", "k")
        with site.process("restorer", restored, "run", *host, "--from-savepoint", saved[1]) as one:
            began = time.perf_counter()
            one.wait_for(lambda: len(_running(one)) == STAGES, "the restore")
            yield "Its restore into a new cluster", f"{time.perf_counter() - began:.1f} s"


def _take_over(
    site: Site, pipeline: str, flags: tuple[str, ...], ends: tuple[Process, Process], key: int
) -> tuple[float, float]:
    """From Kafka's word to the heir: until all stages run, and until a reader has a result."""
    feeder, reader = ends
    with site.process("first", pipeline, "run", *flags) as first:
        first.wait_for(lambda: len(_running(first)) == STAGES, "the first host")
        with site.process("heir", pipeline, "run", *flags) as heir:
            expected = [0] if "--standby" in flags else None

            def is_ready() -> bool:
                hosts = site.status(pipeline)["hosts"]
                own = [each for each in hosts if each["name"].endswith(f":{heir.child.pid}")]
                return [each["standby_for"] for each in own] == [expected]

            heir.wait_for(is_ready, "the second host", 1)
            first.child.kill()
            feeder.send([_get(key)])
            os.sync()
            _expect_value(heir, reader, key)
            output_at, [assigned_at] = time.time(), _times(heir, "is assigned")
            running_at = max(_running(heir))
            heir.child.terminate()
            heir.child.wait()
            return running_at - assigned_at, output_at - assigned_at


def _get(key: int) -> bytes:
    return b'{"k":%d,"do":["get"]}\n' % key


def _expect_value(host: Process, reader: Process, key: int) -> None:
    """Keys are asked for in order, once each."""
    host.wait_for(lambda: reader.printed().count("\n") > key, f"the value of key {key}")
    rows = reader.printed().splitlines()
    if len(rows) != key + 1 or json.loads(rows[key])["read"] != [value_of(key).decode()]:
        raise WrongOutput(f"key {key} has the wrong value, or a result was repeated")


def _times(host: Process, words: str) -> list[float]:
    stamps = re.findall(rf"^(\S+)Z .* {words}", host.log(), re.MULTILINE)
    return [datetime.fromisoformat(f"{stamp}+00:00").timestamp() for stamp in stamps]


def _running(host: Process) -> list[float]:
    return _times(host, "is running")


def repartition(job: BenchJob, scale: int) -> Rows:
    """Timed as a whole process, so with its start and the three seconds that the group waits."""
    records = max(1, scale // 2)
    medians = []
    with _site(job, PARTITIONS) as site:
        site.load_bids(records)
        for title, flags in (("one host", ()), (f"a cluster's {PARTITIONS} tasks", ("--cluster",))):
            names = [f"totals-{len(flags)}-{run}" for run in range(RUNS)]
            runs = [_total_all(site, name, records, flags) for name in names]
            seconds, cpu = [run.seconds for run in runs], [run.cpu_seconds for run in runs]
            medians.append(Spent(median(seconds), median(cpu)))
            result = f"{spread(seconds)}; processor time {spread(cpu)}"
            if flags:
                messages = median(site.shuffle_messages(name) for name in names)
                result += f"; {messages:,.0f} shuffle messages"
            yield f"A running total by a field of {records:,} bids, on {title}", result
    plain, clustered = medians
    yield "The cost of that cluster over that of the plain job", _ratios(clustered, plain)


def _total_all(site: Site, name: str, records: int, flags: Sequence[str]) -> Spent:
    pipeline = site.clustered(name, "running-total", "bidder", '{ field = "price" }')
    spent, _ = site.finish(pipeline, "run", "--until-idle", site.job.memory, *flags)
    if (written := site.status(pipeline)["totals"]["written"]) != records:
        raise WrongOutput(f"{written:,} results were written, of {records:,}")
    return spent


def tasks(job: BenchJob, scale: int) -> Rows:
    records = max(1, scale // 5)
    costs = []
    for count in TASK_COUNTS:
        with _site(job, count) as site:
            site.load_bids(records)
            spent, figures = _host_cost(site, records)
            costs.append(spent)
            yield f"One host with {count} tasks of {STAGES} stages", figures
    few, many = TASK_COUNTS
    yield f"The cost of {many} tasks over that of {few}", _ratios(costs[1], costs[0])


def _host_cost(site: Site, records: int) -> tuple[Spent, str]:
    """Elapsed time counts from when the first task runs, and processor time from the start."""
    name = "totals"
    pipeline = site.clustered(name, "running-total", "bidder", '{ field = "price" }')

    def has_all_results() -> bool:
        return bool(site.status(pipeline)["totals"]["written"] == records)

    with site.process("host", pipeline, "run", "--cluster", site.job.memory) as host:
        pid = host.child.pid
        with _sampling_threads(pid) as thread_counts:
            host.wait_for(lambda: bool(_running(host)), "the first task")
            began = time.perf_counter()
            host.wait_for(has_all_results, "results", 2)
            spent = Spent(time.perf_counter() - began, cpu_seconds(pid))
        messages = site.shuffle_messages(name)
        # The last publishes, and the checkpoints that follow them.
        time.sleep(IDLE_SECONDS)
        before = cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        host.expect_alive()
        idle = (cpu_seconds(pid) - before) / IDLE_SECONDS
        peak_kib, threads = _process_figure(pid, "VmHWM"), _process_figure(pid, "Threads")
        files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return spent, (
        f"{records:,} bids in {spent.seconds:.0f} s and {spent.cpu_seconds:.1f} s of processor "
        f"time, with {messages:,} shuffle messages; peak {peak_kib >> 10} MiB and "
        f"{max(thread_counts):,} threads; when idle {threads:,} threads, {files:,} descriptors "
        f"and {idle:.1%} of a core"
    )


@contextmanager
def _sampling_threads(pid: int) -> Iterator[list[int]]:
    """Gives a list that gains the process's thread count at intervals, until the block ends."""
    counts = [_process_figure(pid, "Threads")]
    has_ended = Event()

    def sample() -> None:
        # The scenario itself reports a process that has died.
        with suppress(FileNotFoundError, ProcessLookupError):
            while not has_ended.wait(THREAD_SAMPLE_SECONDS):
                counts.append(_process_figure(pid, "Threads"))

    sampler = Thread(target=sample)
    sampler.start()
    try:
        yield counts
    finally:
        has_ended.set()
        sampler.join()


def _process_figure(pid: int, name: str) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    [figure] = re.findall(rf"^{name}:\s*(\d+)", status, re.MULTILINE)
    return int(figure)


def _ratios(cost: Spent, base: Spent) -> str:
    return (
        f"{cost.seconds / base.seconds:.2f} times the elapsed time, "
        f"{cost.cpu_seconds / base.cpu_seconds:.2f} times the processor time"
    )
