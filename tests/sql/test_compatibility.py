"""Goes on from savepoints that earlier releases wrote, with state in every kind of part."""

import json
import shutil
from pathlib import Path

import pytest

from job import ROOT, parse_lines, tidemill
from stored import outputs

FIXTURES = pytest.mark.parametrize("name", ["sql-1"])


def copy_of(name: str, folder: Path) -> Path:
    shutil.copytree(ROOT / "tests/fixtures" / name, folder)
    return folder


def assert_goes_on(name: str, resumed: Path, whole: Path) -> None:
    """The output before the savepoint and after it must be that of one run."""
    assert " 0 late, 0 dead" in tidemill(copy_of(name, whole), "run").stderr
    before = json.loads((resumed / "before.json").read_bytes())
    after = outputs(resumed)
    assert list(after) == list(before)
    for query, expected in outputs(whole).items():
        assert after[query], f"`{query}` wrote nothing after the savepoint"
        assert before[query] + after[query] == expected, f"`{query}` differs"


@FIXTURES
def test_a_stored_savepoint_gives_the_rest_of_the_output(name: str, tmp_path: Path) -> None:
    folder = copy_of(name, tmp_path / "resumed")
    tidemill(folder, "run", "--from-savepoint", "saved", "--workers", "3")
    assert_goes_on(name, folder, tmp_path / "whole")


@FIXTURES
def test_every_state_of_every_part_has_something_stored(name: str, tmp_path: Path) -> None:
    folder = copy_of(name, tmp_path / "job")
    entries = parse_lines(tidemill(folder, "state", "export", "saved").stdout)
    stored = {(entry["operator"], entry.get("state")) for entry in entries}
    manifest = json.loads((folder / "saved/savepoint.json").read_bytes())["manifest"]
    parts = manifest["snapshot"]["operators"]
    declared = {(p["name"], state["declared"]["name"]) for p in parts for state in p["states"]}
    assert declared and declared - stored == set()


@FIXTURES
def test_every_kind_of_state_survives_an_export_and_an_import(name: str, tmp_path: Path) -> None:
    folder = copy_of(name, tmp_path / "resumed")

    def export(savepoint: str) -> str:
        return tidemill(folder, "state", "export", savepoint).stdout

    def apply(savepoint: str, text: str, to: str) -> None:
        (folder / "entries.txt").write_text(text, encoding="utf-8")
        tidemill(folder, "state", "import", savepoint, "entries.txt", "--to", to)

    exported = export("saved")
    address = ("operator", "state", "timer", "time", "key", "key_hex")
    entries = [json.loads(line) for line in exported.splitlines()]
    deletions = [
        {k: entry[k] for k in address if k in entry} | {"delete": True} for entry in entries
    ]
    apply("saved", "".join(json.dumps(line) + "\n" for line in deletions), to="empty")
    assert export("empty") == ""
    apply("empty", exported, to="imported")
    assert export("imported") == exported
    tidemill(folder, "run", "--from-savepoint", "imported")
    assert_goes_on(name, folder, tmp_path / "whole")
