"""Runs a job on Tidemill, timed as a whole process."""

import glob
import json
from dataclasses import dataclass
from pathlib import Path

from .inputs import Input
from .jobs import Job
from .measure import CHECKPOINT_INTERVAL_SECONDS, Cost, Resources, measure

SOURCE = """
[sources.{name}]
path = {path}
{time}
"""

OPERATOR = """
[operators.{name}]
module = {module}
inputs = {inputs}
key = {stage.key}
config = {stage.config}
"""

ENDING = """
[sinks.results]
inputs = {inputs}
path = "output.jsonl"

[checkpoints]
interval = "{interval}s"

[errors]
policy = "stop"
"""


@dataclass(frozen=True)
class Tidemill:
    binary: Path
    operators: Path
    name = "tidemill"

    def run(
        self, job: Job, inputs: list[Input], resources: Resources, scratch: Path
    ) -> tuple[Cost, list[Path]]:
        pipeline = scratch / "pipeline.toml"
        pipeline.write_text(self._pipeline(job, inputs), encoding="utf-8")
        # Fills the compile cache, as any start but a module's first would find it.
        measure([self.binary, "check", pipeline], scratch)
        limits = [f"--workers={resources.cores}", f"--memory={resources.state_mib}MiB"]
        cost, _ = measure([self.binary, "run", "--fresh", *limits, pipeline], scratch)
        return cost, [scratch / "output.jsonl"]

    def _pipeline(self, job: Job, inputs: list[Input]) -> str:
        text = 'name = "bench"\n'
        time = f'time = {{ field = "{job.time_field}" }}' if job.time_field else ""
        for name, files in zip(job.inputs, inputs, strict=True):
            path = _toml(glob.escape(str(files.folder)) + "/*.jsonl")
            text += SOURCE.format(name=name, path=path, time=time)
        upstream = list(job.inputs)
        for number, stage in enumerate(job.stages, start=1):
            name, module = f"stage-{number}", _toml(str(self.operators / f"{stage.module}.wasm"))
            text += OPERATOR.format(name=name, module=module, inputs=_toml(upstream), stage=stage)
            upstream = [name]
        return text + ENDING.format(inputs=_toml(upstream), interval=CHECKPOINT_INTERVAL_SECONDS)


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
