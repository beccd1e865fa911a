"""Says where things are, and waits for conditions."""

import os
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TIDEMILL") or ROOT / "target/debug/tidemill").resolve()
CHART = ROOT / "deploy/helm/tidemill"
# This only ends a test that hangs, so it is far longer than a busy machine needs.
PATIENCE_SECONDS = 120


def wait_for(observe: Callable[[], object], wanted: object = True) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (seen := observe()) != wanted:
        assert time.monotonic() < deadline, f"waited for {wanted!r}, but still have {seen!r}"
        time.sleep(0.1)
