"""Holds a job's output to the model of it in `src/check`."""

import subprocess
from pathlib import Path

from .inputs import Input


class WrongOutput(Exception):
    """The output is not a right answer for the input."""


def check(tool: Path, logic: str, inputs: list[Input], output: list[Path]) -> int:
    """Returns the number of rows."""
    folders = [each.folder for each in inputs]
    command: list[str | Path] = [tool, "check", logic, *folders, "--", *output]
    verdict = subprocess.run(command, capture_output=True, text=True)
    if verdict.returncode != 0:
        raise WrongOutput(verdict.stderr.strip() or f"the check exited with {verdict.returncode}")
    return int(verdict.stdout)
