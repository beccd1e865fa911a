"""Compares outputs by their summaries, which `src/check/summary.rs` computes."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ..expected import WrongOutput


@dataclass(frozen=True)
class Summary:
    written: int
    """Rows written, counting an update's old row and its new one. The rest is the final table's."""
    rows: int
    hash: int
    columns: dict[str, int]


def summarise(tool: Path, output: list[Path], totals: tuple[str, str] | None = None) -> Summary:
    flags = ["--totals", *totals] if totals else []
    command: list[str | Path] = [tool, "summarise", *flags, *output]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise WrongOutput(done.stderr.strip() or f"the check exited with {done.returncode}")
    return Summary(**json.loads(done.stdout))


def difference(one: Summary, other: Summary) -> str | None:
    """Says why the two do not show that the final tables are equal."""
    if one.rows != other.rows:
        return f"one has {one.rows:,} rows and the other {other.rows:,}"
    if one.rows <= 0:
        return "neither has any rows"
    if one.hash == other.hash:
        return None
    names = sorted(one.columns.keys() | other.columns.keys())
    differing = [name for name in names if one.columns.get(name) != other.columns.get(name)]
    if differing:
        return f"they differ in {', '.join(differing)}"
    return "they have the same values in different rows"
