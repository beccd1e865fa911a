"""Feeds a job and changes its query, either by restarts or while it runs."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from comparison import Row
from fixed import lines
from job import Job, tidemill


class Restarted:
    """Runs the job once for each step. Its table is `t`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.feed([])

    def feed(self, rows: list[Row]) -> None:
        self.job.append("t.jsonl", lines(rows))
        self.job.run("--until-idle")

    def upgrade(self, *flags: str, code: int = 0) -> str:
        """Applies the pipeline file, and returns what the command says."""
        return tidemill(self.job.folder, "run", "--until-idle", *flags, code=code).stderr


class Running:
    """Has the same steps, for a job that keeps running."""

    def __init__(self, job: Job, process: subprocess.Popen[bytes]) -> None:
        self.job = job
        self._process = process
        self.feed([])

    def feed(self, rows: list[Row]) -> None:
        self.job.append("t.jsonl", lines(rows))
        self.job.wait_for_commit(self._process, self.job.text("t.jsonl").count("\n"))

    def upgrade(self, *flags: str, code: int = 0) -> str:
        done = tidemill(self.job.folder, "swap", "--trial", "0s", *flags, code=code)
        return done.stdout + done.stderr

    def status_when(self, condition: Callable[[Row], object]) -> Row:
        """Waits for such a status. A job's figures are a moment behind it."""
        status: Row = {}

        def is_met() -> object:
            status.update(json.loads(tidemill(self.job.folder, "status", "--json").stdout))
            return condition(status)

        self.job.wait_until(self._process, is_met)
        return status

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10


@contextmanager
def running(job: Job, *flags: str) -> Iterator[Running]:
    """Runs the job during a block. Its output is complete after the block."""
    job.set("sources.t", follow=True)
    job.set("checkpoints", interval="20ms")
    with job.started(*flags) as process:
        yield Running(job, process)
        tidemill(job.folder, "stop")
        process.wait()


@contextmanager
def upgraded_by(command: str, job: Job) -> Iterator[Restarted | Running]:
    if command == "swap":
        with running(job) as live:
            yield live
    else:
        yield Restarted(job)


def set_query(job: Job, sql: str) -> None:
    (job.folder / "query.sql").write_text(sql + "\n", encoding="utf-8")
