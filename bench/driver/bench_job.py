"""One Tidemill job in a scratch folder, for the scenarios."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .background import Process, started
from .bids import generate
from .measure import Cost, measure

PIPELINE = """\
name = "bench"

[sources.input]
{source}

[operators.job]
module = {module}
inputs = ["input"]
key = "{key}"
config = {config}

[sinks.results]
inputs = ["job"]
{sink}

[checkpoints]
interval = "{interval_seconds}s"

[errors]
policy = "stop"
"""


@dataclass(frozen=True)
class BenchJob:
    binary: Path
    operators: Path
    folder: Path
    """Empty at first, and directly within the cache folder."""
    memory_mib: int
    generator: Path

    @property
    def cache(self) -> Path:
        return self.folder.parent

    @property
    def pipeline(self) -> Path:
        return self.folder / "pipeline.toml"

    @property
    def input(self) -> Path:
        return self.folder / "input.jsonl"

    @property
    def output(self) -> Path:
        return self.folder / "output.jsonl"

    @property
    def printed(self) -> Path:
        """The standard output of the job that is `running`."""
        return self.folder / "printed"

    @property
    def home(self) -> Path:
        return self.folder / ".tidemill/bench"

    @property
    def memory(self) -> str:
        return f"--memory={self.memory_mib}MiB"

    def bids(self, count: int) -> Path:
        """One file, so that there is one right order of output."""
        return generate(self.generator, self.cache, count, 1).files[0]

    def define(
        self,
        module: str,
        config: str,
        source: str,
        sink: str = 'path = "output.jsonl"',
        key: str = "k",
        interval_seconds: int = 1,
    ) -> None:
        """Writes the pipeline file. `source` and `sink` are the bodies of their tables."""
        text = PIPELINE.format(
            module=toml_string(str(self.operators / f"{module}.wasm")),
            config=config,
            source=source,
            sink=sink,
            key=key,
            interval_seconds=interval_seconds,
        )
        self.pipeline.write_text(text, encoding="utf-8")

    def use(self, module: str, config: str, source: str = "", path: str = "input.jsonl") -> None:
        """From files to a file, exactly once."""
        self.define(module, config, f'path = "{path}"\n{source}')

    def use_live(self, module: str, config: str, interval_seconds: int = 1) -> None:
        """From a followed file to a file, at least once."""
        source = 'path = "input.jsonl"\nfollow = true'
        sink = 'path = "output.jsonl"\ndelivery = "at-least-once"'
        self.define(module, config, source, sink, interval_seconds=interval_seconds)

    def feed(self, lines: Iterable[str], name: str = "input.jsonl") -> None:
        with (self.folder / name).open("a", encoding="utf-8") as file:
            file.writelines(lines)

    def has_output(self) -> bool:
        return self.output.exists() and self.output.stat().st_size > 0

    def measure(self, *args: str | Path) -> Cost:
        """Leaves what it prints in the files `stdout` and `stderr`."""
        return measure([self.binary, *args], self.folder)[0]

    def run(self, *args: str | Path) -> Cost:
        return self.measure("run", self.pipeline, self.memory, *args)

    @contextmanager
    def running(self, *args: str, debug: bool = False) -> Iterator[Process]:
        command: list[str | Path] = [self.binary, "run", self.pipeline, self.memory, *args]
        level = "info,tidemill_engine=debug" if debug else "info"
        with started(command, self.folder, {"TIDEMILL_LOG": level}) as process:
            yield process

    def checkpoint_bytes(self) -> int:
        """The size of the state files that the last checkpoint names."""
        folder = self.home / "checkpoints/task-0/manifests"
        snapshot = json.loads(max(folder.glob("*.json")).read_text())["manifest"]["snapshot"]
        return sum(int(file["bytes"]) for file in snapshot["files"].values())


def toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
