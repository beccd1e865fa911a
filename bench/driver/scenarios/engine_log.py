"""Reads the figures in the engine's debug log."""

import re
from typing import NamedTuple


class Hold(NamedTuple):
    dirty_keys: int
    seconds: float
    """The longest that the checkpoint kept the loop from stepping at one time."""


class Steps(NamedTuple):
    seconds: float
    serial_seconds: float


def holds(log: str) -> list[Hold]:
    """Leaves out checkpoints with nothing to write back, such as one at the start."""
    found = re.findall(r"checkpoint began dirty_keys=(\d+) held_micros=(\d+)\s", log)
    return [Hold(int(keys), int(micros) / 1e6) for keys, micros in found if int(keys)]


def steps(log: str) -> Steps | None:
    found = re.search(r"steps ended stepping_micros=(\d+) serial_micros=(\d+)\s", log)
    return Steps(int(found[1]) / 1e6, int(found[2]) / 1e6) if found else None


def records_committed(log: str) -> int:
    return max(map(int, re.findall(r"committed checkpoint=\d+ records=(\d+)\s", log)), default=0)
