"""A Kafka broker on loopback, set up for speed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..background import started

SERVICES = Path(__file__).parents[4] / "scripts" / "services"
# The tests' flags turn off the optimising compiler, which would make the broker the bottleneck.
JVM = "-Xms1g -Xmx1g -XX:+UseParallelGC -XX:-UsePerfData"
# Kafka's default, which the tests turn off. Without it one stream thread starts with every
# partition, and has to hand some over while it is being timed.
OVERRIDE = "group.initial.rebalance.delay.ms=3000"


@dataclass(frozen=True)
class Broker:
    address: str
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serving(folder: Path) -> Iterator[Broker]:
    folder.mkdir()
    command: list[str | Path] = [SERVICES, "serve", "kafka", folder, "--override", OVERRIDE]
    with started(command, folder, {"TIDEMILL_KAFKA_JVM": JVM}) as process:
        process.wait_for(lambda: "Kafka Server started" in process.log(), "the broker", 0.2)
        lines = (folder / "variables").read_text().splitlines()
        variables = dict(line.split("=", 1) for line in lines)
        yield Broker(variables["KAFKA_BROKERS"], process.child.pid)
