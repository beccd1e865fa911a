"""An operator's outputs and counters."""

from ._host import CounterHandle, Current, OutputHandle
from ._json import render
from ._time import checked_time


def key_text(key: bytes) -> str:
    """A Kafka key need not be UTF-8. Such a key still comes back from `key_bytes` unchanged."""
    return key.decode("utf-8", "surrogateescape")


def key_bytes(key: str) -> bytes:
    if not isinstance(key, str):
        raise TypeError(f"a record's key is text, not {key!r}; pass it through `str`")
    return key.encode("utf-8", "surrogateescape")


class Output:
    """A stream that other operators and sinks read. Key and time default to the item's."""

    def __init__(self, handle: OutputHandle) -> None:
        self._handle = handle

    def emit(self, value: object, *, key: str | None = None, time: int | None = None) -> None:
        """Writes `value` as JSON; `bytes` pass unchanged."""
        if key is None and time is None:
            self._handle.emit(render(value))
        else:
            self._emit(render(value), key, time)

    def emit_tombstone(self, *, key: str | None = None, time: int | None = None) -> None:
        self._emit(None, key, time)

    def _emit(self, value: bytes | None, key: str | None, time: int | None) -> None:
        time = Current.time if time is None else checked_time(time)
        self._handle.emit_record(None if key is None else key_bytes(key), value, time)


class Counter:
    """A count that is summed over the operator's instances and kept in checkpoints."""

    def __init__(self, handle: CounterHandle) -> None:
        self._handle = handle

    def add(self, amount: int = 1) -> None:
        if not isinstance(amount, int) or not 0 <= amount < 2**64:
            raise ValueError(f"a counter rises by an int from 0 to 2**64 - 1, not {amount!r}")
        self._handle.add(amount)
