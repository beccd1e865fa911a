"""Starts a process that runs beside a scenario, waits on what it does, and kills it."""

import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .measure import RunFailed

WAIT_SECONDS_MAX = 600
LOG_TAIL_CHARS = 4000


@dataclass(frozen=True)
class Process:
    child: subprocess.Popen[bytes]
    log_file: Path

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def printed(self) -> str:
        return self.log_file.with_name("printed").read_text(errors="replace")

    def failure(self, cause: str) -> RunFailed:
        return RunFailed(f"{cause}; the log ends:\n{self.log()[-LOG_TAIL_CHARS:]}")

    def expect_alive(self) -> None:
        if self.child.poll() is not None:
            raise self.failure(f"the process exited with {self.child.returncode}")

    def wait_for(self, condition: Callable[[], bool], what: str, every: float = 0.01) -> None:
        deadline = time.monotonic() + WAIT_SECONDS_MAX
        while not condition():
            self.expect_alive()
            if time.monotonic() > deadline:
                raise self.failure(f"gave up waiting for {what}")
            time.sleep(every)

    def send(self, lines: Iterable[bytes]) -> None:
        """Writes to its standard input."""
        assert self.child.stdin
        try:
            self.child.stdin.writelines(lines)
            self.child.stdin.flush()
        except BrokenPipeError as error:
            raise self.failure("the process stopped reading") from error


@contextmanager
def started(
    command: Iterable[str | Path], folder: Path, variables: dict[str, str]
) -> Iterator[Process]:
    """Ends with SIGKILL. What it prints goes to the files `printed` and `log`."""
    with (folder / "printed").open("wb") as printed, (folder / "log").open("wb") as log:
        child = subprocess.Popen(
            list(command),
            stdin=subprocess.PIPE,
            stdout=printed,
            stderr=log,
            env=os.environ | variables,
        )
    try:
        yield Process(child, folder / "log")
    finally:
        child.kill()
        with suppress(BrokenPipeError):
            child.communicate()


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
