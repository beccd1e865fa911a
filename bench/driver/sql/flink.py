"""Runs queries on Flink SQL in one JVM, each timed without its planning or its cluster's start."""

import json
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..flink import Flink
from ..inputs import Input
from ..measure import LOG_TAIL_CHARS, Cost, Resources, RunFailed
from .queries import QUERIES, Query
from .tables import CLOCK_COLUMN, MAX_DELAY_SECONDS, TIME_COLUMN, Inputs, Table

TUNING = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    "table.local-time-zone": "UTC",
    # The file sink's messages to its committer need it. Rows never pass through Kryo.
    "pipeline.generic-types": "true",
}

# This spreads one group's distinct counts over the cores, at the price of a second aggregate.
SPLIT_DISTINCT = {"table.optimizer.distinct-agg.split.enabled": "true"}

# Between them, these use the reader, both writers, a shuffle, a window, a join and RocksDB.
WARM_UP = ("q0", "q7", "q18")


class FlinkSql:
    """Starts the JVM for the first query, and again after a failure."""

    name = "rocksdb"

    def __init__(self, flink: Flink, resources: Resources, warm_up: Inputs, folder: Path) -> None:
        """`warm_up` is a small input. `folder` is for the JVM's own files."""
        self._flink = flink
        self._resources = resources
        self._warm_up = warm_up
        self._folder = folder
        self._jvm: subprocess.Popen[str] | None = None

    def run(self, query: Query, inputs: Inputs, scratch: Path) -> tuple[Cost, list[Path]]:
        """Where Flink has two ways to plan the query, returns the faster one's run."""
        if self._jvm is None:
            self._start(scratch)
        tunings = [TUNING, TUNING | SPLIT_DISTINCT] if query.counts_distinct else [TUNING]
        runs = (
            self._warm_up_and_run(query, tuning, inputs, scratch / f"plan-{number}")
            for number, tuning in enumerate(tunings)
        )
        return min(runs, key=lambda run: run[0].seconds)

    def close(self) -> None:
        if self._jvm is not None:
            self._jvm.kill()
            self._jvm.communicate()
            self._jvm = None

    def _start(self, scratch: Path) -> None:
        command = [*self._flink.java(self._resources, self._folder), "tidemill.bench.SqlPeer"]
        with (self._folder / "stderr").open("wb") as log:
            self._jvm = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        for name in WARM_UP:
            self._ask(QUERIES[name], TUNING, self._warm_up, scratch / f"warm-up-{name}")

    def _warm_up_and_run(
        self, query: Query, tuning: dict[str, str], inputs: Inputs, scratch: Path
    ) -> tuple[Cost, list[Path]]:
        # Nothing reads the warm-up's output, so it need not wait for its last window.
        hurried = replace(query, clock_window_seconds=0)
        self._ask(hurried, tuning, self._warm_up, scratch / "warm-up")
        cost = self._ask(query, tuning, inputs, scratch)
        # Uncommitted parts start with a dot.
        return cost, sorted((scratch / "output").glob("part-*"))

    def _ask(self, query: Query, tuning: dict[str, str], inputs: Inputs, scratch: Path) -> Cost:
        assert self._jvm and self._jvm.stdin and self._jvm.stdout
        request = {
            "options": self._flink.options(tuning, self._resources, scratch),
            "tables": [_create_table(table, inputs[table]) for table in query.tables],
            "query": query.file.read_text(encoding="utf-8"),
            "sink": _sink(query, scratch / "output"),
            "lastWindowMillis": 1000 * query.clock_window_seconds,
        }
        # If the JVM has died, its log says why.
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._jvm.stdin, flush=True)
        answer = self._jvm.stdout.readline()
        if not answer:
            self.close()
            log = (self._folder / "stderr").read_text(errors="replace")
            causes = "\n".join(line for line in log.splitlines() if not line.startswith("\t"))
            raise RunFailed(f"Flink stopped:\n{causes[-LOG_TAIL_CHARS:]}")
        # A shared JVM has no peak memory for one query.
        return Cost(**json.loads(answer), peak_bytes=0)


def _create_table(table: Table, files: Input) -> str:
    columns = [f"`{name}` {kind}" for name, kind in table.columns.items()]
    if table.is_lookup:
        options = {"connector": "lookup-file", "path": str(files.files[0])}
    else:
        options = {"connector": "filesystem", "path": str(files.folder), "format": "json-rows"}
        delay = f"INTERVAL '{MAX_DELAY_SECONDS}' SECOND"
        columns.append(f"{CLOCK_COLUMN} AS PROCTIME()")
        columns.append(f"WATERMARK FOR {TIME_COLUMN} AS {TIME_COLUMN} - {delay}")
    settings = ", ".join(f"{_quoted(key)} = {_quoted(value)}" for key, value in options.items())
    return f"CREATE TABLE {table.name} ({', '.join(columns)}) WITH ({settings})"


def _sink(query: Query, folder: Path) -> dict[str, str]:
    form = "debezium-json" if query.is_updating else "json"
    return {"path": str(folder), "format": form, f"{form}.encode.decimal-as-plain-number": "true"}


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
