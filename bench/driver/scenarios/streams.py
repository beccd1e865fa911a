"""Builds and runs the Java project: Kafka Streams, and the loader and checker of the topics."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..expected import WrongOutput
from ..measure import Cost, measure
from .broker import Broker

POM = Path(__file__).parents[2] / "streams" / "pom.xml"
INPUT = "bids"
# For Kafka Streams itself and short-lived objects, on top of its cache.
BASE_HEAP_MIB = 1024

TUNING = {
    "processing.guarantee": "exactly_once_v2",
    "group.protocol": "classic",
    "producer.batch.size": 256 << 10,
    "producer.linger.ms": 100,
    "producer.buffer.memory": 64 << 20,
    "producer.transaction.timeout.ms": 60_000,
    # The first batch after a commit is often refused while the broker ends that transaction.
    "producer.retry.backoff.ms": 10,
    "consumer.max.poll.records": 10_000,
    "consumer.max.partition.fetch.bytes": 4 << 20,
    # Above a poll's worth, or the partition would be paused after each.
    "buffered.records.per.partition": 20_000,
    # The kernel sizes them.
    "receive.buffer.bytes": -1,
    "send.buffer.bytes": -1,
    "enable.metrics.push": "false",
    "rocksdb.config.setter": "tidemill.bench.SharedMemory",
}


@dataclass(frozen=True)
class Terms:
    """What both engines are held to."""

    cores: int
    memory_mib: int
    interval_seconds: int
    compression: str


@dataclass(frozen=True)
class Run:
    cost: Cost
    broker_cpu_seconds: float


def build(output: Path) -> str:
    """Returns the class path."""
    maven = ["mvn", "--batch-mode", "--quiet", f"--file={POM}", f"-Dpeer.output={output}"]
    subprocess.run([*maven, "compile"], check=True, stdout=sys.stderr)
    return os.pathsep.join([str(output / "classes"), (output / "classpath").read_text().strip()])


@dataclass(frozen=True)
class Streams:
    classpath: str
    broker: Broker
    terms: Terms
    folder: Path

    def load(self, bids: Path, outputs: Sequence[str]) -> None:
        """Each topic gets a partition for each core."""
        layout = str(self.terms.cores), self.terms.compression
        self._java("Load", self.broker.address, str(bids), *layout, INPUT, *outputs)

    def check(self, bids: Path, outputs: Sequence[str]) -> None:
        _, difference = self._java("Check", self.broker.address, str(bids), *outputs)
        if difference:
            raise WrongOutput(difference)

    def run(self, output: str) -> Run:
        """Timed from its first bid, so without the start of the JVM or the joining of the group."""
        settings = {
            **TUNING,
            "application.id": output,
            "bootstrap.servers": self.broker.address,
            "state.dir": self.folder / "state",
            "num.stream.threads": self.terms.cores,
            "commit.interval.ms": 1000 * self.terms.interval_seconds,
            "producer.compression.type": self.terms.compression,
            "statestore.cache.max.bytes": self._cache_mib << 20,
            "bench.rocksdb.bytes": (self.terms.memory_mib - self._cache_mib) << 20,
        }
        pairs = (f"{key}={value}" for key, value in settings.items())
        whole, printed = self._java("Peer", str(self.broker.pid), INPUT, output, *pairs)
        timed = json.loads(printed)
        cost = Cost(timed["seconds"], timed["cpu_seconds"], whole.peak_bytes)
        return Run(cost, timed["broker_cpu_seconds"])

    @property
    def _cache_mib(self) -> int:
        return self.terms.memory_mib // 2

    def _java(self, main: str, *args: str) -> tuple[Cost, str]:
        heap_mib = BASE_HEAP_MIB + self._cache_mib
        java = [
            "java",
            f"-Xms{heap_mib}m",
            f"-Xmx{heap_mib}m",
            # The collector built for throughput; pauses do not matter here.
            "-XX:+UseParallelGC",
            f"-Djava.io.tmpdir={self.folder}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            f"--class-path={self.classpath}",
        ]
        cost, stdout = measure([*java, f"tidemill.bench.{main}", *args], self.folder)
        return cost, stdout.read_text().strip()
