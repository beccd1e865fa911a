"""Builds the Flink jobs and runs one, timed without the start-up of the JVM or the cluster."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from .inputs import Input
from .jobs import Job
from .measure import CHECKPOINT_INTERVAL_SECONDS, Cost, Resources, measure

POM = Path(__file__).parents[1] / "flink" / "pom.xml"
BACKENDS = {"rocksdb": "Flink, RocksDB", "heap": "Flink, heap"}

# For Flink itself and short-lived objects, on top of the memory for state.
BASE_HEAP_MIB = 1024

TUNING = {
    # Bounded input could run as a batch, but that takes no checkpoints.
    "execution.runtime-mode": "STREAMING",
    "execution.checkpointing.mode": "EXACTLY_ONCE",
    "execution.checkpointing.interval": f"{CHECKPOINT_INTERVAL_SECONDS}s",
    "execution.checkpointing.incremental": "true",
    "pipeline.object-reuse": "true",
    # Refuses a job that would fall back to Kryo.
    "pipeline.generic-types": "false",
    "state.backend.rocksdb.use-bloom-filter": "true",
    # As Tidemill's store. The default, Snappy, is slower.
    "state.backend.rocksdb.compression.per.level": "LZ4_COMPRESSION",
    # A failure must end the run, not lengthen it.
    "restart-strategy.type": "none",
}

# A large file's whole filter outgrows a shard of the block cache, and is read again and again.
LARGE_STATE_TUNING = {"state.backend.rocksdb.memory.partitioned-index-filters": "true"}

LOOPBACK_ONLY = dict.fromkeys(
    (
        "jobmanager.bind-host",
        "jobmanager.rpc.address",
        "rest.address",
        "rest.bind-address",
        "taskmanager.bind-host",
        "taskmanager.host",
    ),
    "127.0.0.1",
)


def build(output: Path) -> str:
    """Compiles the jobs if their sources have changed, and returns their class path."""
    sources = sorted(path for path in [POM, *POM.parent.glob("src/**/*")] if path.is_file())
    version = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    stamp = output / "built-from"
    if not stamp.exists() or stamp.read_text() != version:
        stamp.unlink(missing_ok=True)
        print("Building the Flink jobs.", file=sys.stderr)
        maven = ["mvn", "--batch-mode", "--quiet", f"--file={POM}", f"-Dpeer.output={output}"]
        subprocess.run([*maven, "compile"], check=True, stdout=sys.stderr)
        stamp.write_text(version)
    return os.pathsep.join([str(output / "classes"), (output / "classpath").read_text().strip()])


@dataclass(frozen=True)
class Flink:
    backend: str
    classpath: str
    overrides: dict[str, str]

    @property
    def name(self) -> str:
        return self.backend

    def run(
        self, job: Job, inputs: list[Input], resources: Resources, scratch: Path
    ) -> tuple[Cost, list[Path]]:
        output = scratch / "output"
        tuning = LARGE_STATE_TUNING if job.large else {}
        options = [f"{k}={v}" for k, v in self.options(tuning, resources, scratch).items()]
        peer = [*self.java(resources, scratch), "tidemill.bench.Peer", job.logic]
        folders = [output, *(each.folder for each in inputs)]
        whole, stdout = measure([*peer, *folders, "--", *options], scratch)
        cost = replace(whole, **json.loads(stdout.read_text().splitlines()[-1]))
        # Uncommitted parts start with a dot. One subtask writes all of a key's rows, and numbers
        # its parts in order.
        parts = sorted(output.glob("part-*"), key=lambda part: int(part.name.rpartition("-")[2]))
        return cost, parts

    def java(self, resources: Resources, scratch: Path) -> list[str]:
        heap_mib = BASE_HEAP_MIB + (resources.state_mib if self.backend == "heap" else 0)
        return [
            "java",
            f"-Xms{heap_mib}m",
            f"-Xmx{heap_mib}m",
            # The collector built for throughput; pauses do not matter here.
            "-XX:+UseParallelGC",
            f"-Djava.io.tmpdir={scratch}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            f"--class-path={self.classpath}",
        ]

    def options(
        self, tuning: dict[str, str], resources: Resources, scratch: Path
    ) -> dict[str, str]:
        return {
            **TUNING,
            **tuning,
            **LOOPBACK_ONLY,
            "parallelism.default": str(resources.cores),
            "taskmanager.numberOfTaskSlots": str(resources.cores),
            "state.backend.type": "hashmap" if self.backend == "heap" else "rocksdb",
            "taskmanager.memory.managed.size": f"{resources.state_mib}m",
            "execution.checkpointing.dir": f"file://{scratch}/checkpoints",
            **self.overrides,
        }
