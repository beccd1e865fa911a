"""What the SDK needs of a host: `operator.wit`, as the component and the harness both supply it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from ._time import Clock, Ttl


@dataclass(frozen=True)
class Declaration:
    name: str
    version: int
    ttl: Ttl | None


class ValueHandle(Protocol):
    def get(self) -> bytes | None: ...
    def put(self, value: bytes, /) -> None: ...
    def clear(self) -> None: ...


class ListHandle(Protocol):
    def append(self, value: bytes, /) -> None: ...
    def clear(self) -> None: ...
    def page(self, start: int | None, limit: int) -> tuple[list[bytes], int | None]:
        """Some elements, and where the next page starts."""


class MapHandle(Protocol):
    def get(self, key: bytes, /) -> bytes | None: ...
    def put(self, key: bytes, value: bytes, /) -> None: ...
    def remove(self, key: bytes, /) -> None: ...
    def clear(self) -> None: ...
    def page(
        self, start: bytes | None, end: bytes | None, reverse: bool, limit: int
    ) -> tuple[list[tuple[bytes, bytes]], bool]:
        """Some entries, and whether there may be more."""


class TimerHandle(Protocol):
    def id(self) -> int: ...
    def set(self, time: int, /) -> None: ...
    def cancel(self, time: int, /) -> None: ...


class OutputHandle(Protocol):
    def emit(self, value: bytes, /) -> None: ...
    def emit_record(self, key: bytes | None, value: bytes | None, time: int, /) -> None: ...


class CounterHandle(Protocol):
    def add(self, amount: int, /) -> None: ...


class Host(Protocol):
    def value(self, declaration: Declaration) -> ValueHandle: ...
    def list(self, declaration: Declaration) -> ListHandle: ...
    def map(self, declaration: Declaration) -> MapHandle: ...
    def timer(self, name: str, clock: Clock) -> TimerHandle: ...
    def output(self, name: str) -> OutputHandle: ...
    def counter(self, name: str) -> CounterHandle: ...
    def select(self, paths: tuple[str, ...]) -> None: ...
    def expect(self, paths: tuple[str, ...], advice: str) -> None: ...
    def input_names(self) -> tuple[str, ...]: ...
    def processing_time(self) -> int: ...
    def ending(self) -> bool: ...


class Current:
    """The host that is calling the operator, and the time of its item."""

    host: Host | None = None
    time: int = 0


def _host() -> Host:
    if Current.host is None:
        raise RuntimeError("no operator is running; call this from one of its methods")
    return Current.host


def processing_time() -> int:
    """The host's wall clock. It stands still during an item."""
    return _host().processing_time()


def ending() -> bool:
    """Whether all input has ended and the remaining timers are firing."""
    return _host().ending()
