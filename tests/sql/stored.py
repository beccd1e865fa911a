"""Reads the stored savepoints in tests/fixtures/sql-*. Run as a program, it writes one."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from job import tidemill

# 2024-03-01T00:02:30Z, which is in the middle of a window.
SAVED_AT_MS = 1_709_251_350_000


def outputs(folder: Path) -> dict[str, list[str]]:
    """The lines that each query has written."""
    files = sorted(folder.glob("out/*.jsonl"))
    return {file.stem: file.read_text(encoding="utf-8").splitlines() for file in files}


def _write_start(whole: Path, to: Path) -> None:
    with whole.open("rb") as lines, to.open("wb") as start:
        for line in lines:
            if json.loads(line).get("ts", 0) >= SAVED_AT_MS:
                break
            start.write(line)


def save(fixture: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(fixture / "pipeline.toml", folder)
        for file in fixture.glob("*.jsonl"):
            _write_start(file, folder / file.name)
        tidemill(folder, "run", "--until-idle", "--workers", "2")
        tidemill(folder, "savepoint", "--to", "saved")
        shutil.rmtree(fixture / "saved", ignore_errors=True)
        shutil.copytree(folder / "saved", fixture / "saved")
        (fixture / "before.json").write_text(json.dumps(outputs(folder), indent=1) + "\n")


if __name__ == "__main__":
    save(Path(sys.argv[1]))
