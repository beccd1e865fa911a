"""Replays `tests/conformance` against the SDK's harness."""

import json
from pathlib import Path

import pytest
from main import Probe
from tidemill.testing import Harness

CASES = sorted((Path(__file__).parents[2] / "conformance").glob("*.json"))
assert CASES


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path):
    case = json.loads(path.read_text())
    job = Harness(
        Probe, case["config"], max_delay=case["max_delay"], order=case["order"], dead_letters=True
    )
    for record in case["input"]:
        job.record(record["k"], record["ts"], record)
    job.finish()

    for output in ("main", "side", "late"):
        # As text, since Python takes `True` for 1.
        found, expected = job.take_output(output), case[output]
        assert json.dumps(found, sort_keys=True) == json.dumps(expected, sort_keys=True), output
    for letter, cause in zip(job.take_dead_letters(), case["dead"], strict=True):
        assert cause in letter.error.splitlines()[0]
