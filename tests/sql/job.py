"""Runs the binary on a pipeline file with one query, and reads what it leaves."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TIDEMILL") or ROOT / "target/debug/tidemill").resolve()
# This only ends a test that hangs, so it is far longer than a busy machine needs.
PATIENCE_SECONDS = 300

Settings = dict[str, Any]


def tidemill(folder: Path, *arguments: str, code: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        [BINARY, *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == code, f"`{arguments[0]}` gave {done.returncode}:\n{done.stderr}"
    return done


def parse_lines(text: str) -> list[Any]:
    """Reads JSON Lines, with every number exact."""
    return [json.loads(line, parse_float=Decimal) for line in text.split("\n")[:-1]]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)


class Job:
    """The operator `query` writes to `out.jsonl`, and dead letters go to `dead.jsonl`."""

    def __init__(self, folder: Path, sql: str, sources: dict[str, Settings]) -> None:
        self.folder = folder
        self.sections: dict[str, Settings] = {
            **{f"sources.{name}": dict(settings) for name, settings in sources.items()},
            "operators.query": {"sql_file": "query.sql"},
            "sinks.out": {"inputs": ["query"], "path": "out.jsonl"},
            "errors": {"path": "dead.jsonl"},
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "query.sql").write_text(sql + "\n", encoding="utf-8")
        self._save()

    def set(self, section: str, **settings: object) -> None:
        self.sections.setdefault(section, {}).update(settings)
        self._save()

    def append(self, file: str, text: str) -> None:
        with (self.folder / file).open("ab") as stream:
            stream.write(text.encode())

    def run(self, *flags: str) -> str:
        """Runs the job until it exits, and returns its log and summary."""
        return tidemill(self.folder, "run", *flags).stderr

    @contextmanager
    def started(self, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
        """Runs the job during a block, and ends it with SIGKILL."""
        with (self.folder / "log.txt").open("wb") as log:
            command = [str(BINARY), "run", *flags]
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
        assert process.returncode in (0, -signal.SIGKILL), self.text("log.txt")

    def wait_until(self, process: subprocess.Popen[bytes], condition: Callable[[], object]) -> None:
        """Waits until the condition holds or the job has exited."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while process.poll() is None and not condition():
            assert time.monotonic() < deadline, f"the job is stuck:\n{self.text('log.txt')}"
            time.sleep(0.002)

    def wait_for_commit(self, process: subprocess.Popen[bytes], records: int) -> None:
        self.wait_until(process, lambda: self.records_committed() >= records)

    def records_committed(self) -> int:
        """How many records of input the last checkpoint covers."""
        while manifests := sorted(self.folder.glob(".tidemill/*/checkpoints/*/manifests/*.json")):
            try:
                manifest = json.loads(manifests[-1].read_bytes())["manifest"]
                return int(manifest["snapshot"]["totals"]["read"])
            except FileNotFoundError:
                # The running job has replaced it.
                continue
        return 0

    def text(self, file: str = "out.jsonl") -> str:
        path = self.folder / file
        return path.read_bytes().decode(errors="replace") if path.exists() else ""

    def rows(self, file: str = "out.jsonl") -> list[Any]:
        return parse_lines(self.text(file))

    def reset(self) -> None:
        shutil.rmtree(self.folder / ".tidemill", ignore_errors=True)
        for file in ("out.jsonl", "dead.jsonl"):
            (self.folder / file).unlink(missing_ok=True)

    def _save(self) -> None:
        lines = ['name = "test"']
        for section, settings in self.sections.items():
            lines += ["", f"[{section}]"]
            lines += [f"{key} = {_toml(value)}" for key, value in settings.items()]
        (self.folder / "pipeline.toml").write_text("\n".join(lines) + "\n")
