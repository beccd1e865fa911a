"""Sets up a job on a few given rows, for the tests that are not random."""

import json
from pathlib import Path

from comparison import Row, is_changelog, replay
from job import Job, Settings

# 2024-03-01T00:00:00Z
MIDNIGHT_MS = 1_709_251_200_000


def event(seconds: float, **fields: object) -> Row:
    """A record at so many seconds past midnight."""
    return {"ts": MIDNIGHT_MS + round(seconds * 1000), **fields}


def lines(rows: list[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def job_on(folder: Path, sql: str, **tables: list[Row]) -> Job:
    """A table has an event time, with no delay, if its rows have `ts`."""
    sources: dict[str, Settings] = {}
    for name, rows in tables.items():
        sources[name] = {"path": f"{name}.jsonl"}
        if "ts" in rows[0]:
            sources[name]["time"] = {"field": "ts"}
    job = Job(folder, sql, sources)
    for name, rows in tables.items():
        job.append(f"{name}.jsonl", lines(rows))
    return job


def result(job: Job) -> list[tuple[object, ...]]:
    """The values of the rows that the output amounts to, sorted by their text."""
    rows = job.rows()
    final = replay(rows) if is_changelog(rows) else rows
    return sorted((tuple(row.values()) for row in final), key=str)
