"""Runs an operator in plain Python, with an in-memory host and virtual time. Needs no Wasm."""

from ._harness import Harness, UpgradeError
from ._machine import DeadLetter, Emitted

__all__ = ["DeadLetter", "Emitted", "Harness", "UpgradeError"]
