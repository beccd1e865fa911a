"""The class that an author subclasses, and the items that it is given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ._setup import Setup
from ._timer import Timer

T = TypeVar("T")


@dataclass(slots=True)
class Record(Generic[T]):
    key: str
    value: T
    time: int
    watermark: int
    input: int
    """Its place in `Setup.input_names`."""

    @property
    def is_late(self) -> bool:
        return self.time < self.watermark


@dataclass(slots=True)
class Fired:
    timer: Timer
    key: str
    time: int
    """When it was due, on its own clock."""
    watermark: int


class Operator(ABC):
    """Gets one item at a time. An exception undoes the item and makes it a dead letter.

    The annotations of `config` and `record` say how each is read. Attributes are not state: the
    host runs several instances and replaces them at will, so keep only handles and settings there.
    """

    @abstractmethod
    def __init__(self, config: Any, setup: Setup) -> None:
        """Declares state, timers, outputs and counters. An exception refuses the pipeline."""

    @abstractmethod
    def on_record(self, record: Record[Any], /) -> None: ...

    def on_tombstone(self, tombstone: Record[None], /) -> None:
        """Handles a record that has a key and no value. By default it is skipped."""
        return

    def on_timer(self, fired: Fired, /) -> None:
        name = type(self).__name__
        raise NotImplementedError(f"the timer `{fired.timer.name}` fired; give {name} an on_timer")
