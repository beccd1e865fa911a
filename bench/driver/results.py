"""The results file, with a line of JSON for each finished run or scenario.

Lines are only ever appended. The runs that count for a job on an engine are those since the last
one that `replaces` earlier runs or was set up differently. For a scenario, the last line counts.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from .jobs import JOBS
from .measure import Cost
from .sql.summary import Summary


@dataclass(frozen=True)
class Workload:
    """What must be equal for two engines' times to be compared."""

    records: int
    files: int
    cores: int
    state_mib: int


@dataclass(frozen=True)
class Run:
    job: str
    engine: str
    replaces: bool
    workload: Workload
    overrides: dict[str, str]
    cost: Cost
    rows: int
    summary: Summary | None = None
    """Of a SQL query's output."""


@dataclass(frozen=True)
class Scenario:
    scenario: str
    memory_mib: int
    rows: list[tuple[str, str]]


@dataclass
class Results:
    runs: dict[tuple[str, str], list[Run]] = field(default_factory=dict)
    """By job and engine."""
    scenarios: dict[str, Scenario] = field(default_factory=dict)

    def add(self, run: Run) -> None:
        runs = self.runs.setdefault((run.job, run.engine), [])
        setup = (run.workload, run.overrides)
        if run.replaces or any((other.workload, other.overrides) != setup for other in runs):
            runs.clear()
        runs.append(run)

    def speedup(self, job: str, peer: str) -> float | None:
        """The peer's median time over Tidemill's, if both have run on the same workload."""
        ours, theirs = self.runs.get((job, "tidemill")), self.runs.get((job, peer))
        if not ours or not theirs or ours[0].workload != theirs[0].workload:
            return None
        return median_seconds(theirs) / median_seconds(ours)

    def comparisons(self) -> list[tuple[str, str, float]]:
        """Each job, peer and speedup that is known."""
        pairs = ((name, peer) for name, job in JOBS.items() for peer in job.peers)
        return [(*pair, ratio) for pair in pairs if (ratio := self.speedup(*pair)) is not None]


def median_seconds(runs: list[Run]) -> float:
    return median(run.cost.seconds for run in runs)


def append(file: Path, result: Run | Scenario) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a", encoding="utf-8") as lines:
        lines.write(json.dumps(asdict(result)) + "\n")


def load(file: Path) -> Results:
    results = Results()
    for line in map(json.loads, file.read_text(encoding="utf-8").splitlines()):
        if "scenario" in line:
            results.scenarios[line["scenario"]] = Scenario(**line)
        else:
            parts = {"workload": Workload(**line["workload"]), "cost": Cost(**line["cost"])}
            if summary := line.get("summary"):
                parts["summary"] = Summary(**summary)
            results.add(Run(**line | parts))
    return results
