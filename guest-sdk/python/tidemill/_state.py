"""Typed handles on the current key's state. They cache nothing: a value that is read is a copy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Generic, TypeVar, overload

from . import _keys
from ._codec import Codec
from ._host import ListHandle, MapHandle, ValueHandle
from ._shapes import ShapeError, Use, converter

T = TypeVar("T")
K = TypeVar("K")
D = TypeVar("D")

# Pages start small, for a loop that stops early, and grow, for one that does not.
_PAGE_FIRST, _PAGE_MAX = 16, 1024


def _page_sizes(first: int) -> Iterator[int]:
    size = min(max(first, 1), _PAGE_MAX)
    while True:
        yield size
        size = min(size * 4, _PAGE_MAX)


class Value(Generic[T]):
    """One value for each key."""

    def __init__(self, handle: ValueHandle, codec: Codec) -> None:
        self._handle, self._codec = handle, codec

    @overload
    def get(self) -> T | None: ...
    @overload
    def get(self, default: D) -> T | D: ...
    def get(self, default: object = None) -> Any:
        data = self._handle.get()
        return default if data is None else self._codec.decode(data)

    def put(self, value: T) -> None:
        self._handle.put(self._codec.encode(value))

    def take(self) -> T | None:
        """Gets the value and clears it."""
        value = self.get()
        self.clear()
        return value

    def clear(self) -> None:
        self._handle.clear()

    def __bool__(self) -> bool:
        raise TypeError("a Value is a handle, neither true nor false; test what `get()` returns")


class List(Generic[T]):
    """Elements in the order appended, for each key. It may be larger than memory."""

    def __init__(self, handle: ListHandle, codec: Codec) -> None:
        self._handle, self._codec = handle, codec

    def append(self, value: T) -> None:
        self._handle.append(self._codec.encode(value))

    def read(self, *, page: int = _PAGE_FIRST) -> Iterator[T]:
        """Iterates, oldest first. `page` is how many elements the first fetch asks for."""
        start = None
        for size in _page_sizes(page):
            elements, start = self._handle.page(start, size)
            yield from map(self._codec.decode, elements)
            if start is None:
                return

    def clear(self) -> None:
        self._handle.clear()

    def __iter__(self) -> Iterator[T]:
        return self.read()

    def __bool__(self) -> bool:
        return any(True for _ in self.read(page=1))


class KeyCodec:
    """Checks a map's keys against their declared type."""

    def __init__(self, state: str, hint: Any) -> None:
        self._state, self._convert = state, converter(hint, Use.LOAD)

    def encode(self, key: object) -> bytes:
        return _keys.encode(self._checked(key))

    def decode(self, data: bytes) -> Any:
        return self._checked(_keys.decode(data))

    def _checked(self, key: object) -> Any:
        try:
            return self._convert(key)
        except ShapeError as error:
            raise ShapeError(f"a key of the map `{self._state}`: {error}") from None


class Map(Generic[K, T]):
    """A dict in the order of its own keys, for each key. It may be larger than memory."""

    def __init__(self, handle: MapHandle, keys: KeyCodec, codec: Codec) -> None:
        self._handle, self._keys, self._codec = handle, keys, codec

    @overload
    def get(self, key: K) -> T | None: ...
    @overload
    def get(self, key: K, default: D) -> T | D: ...
    def get(self, key: K, default: object = None) -> Any:
        data = self._handle.get(self._keys.encode(key))
        return default if data is None else self._codec.decode(data)

    def __getitem__(self, key: K) -> T:
        data = self._handle.get(self._keys.encode(key))
        if data is None:
            raise KeyError(key)
        value: T = self._codec.decode(data)
        return value

    def __setitem__(self, key: K, value: T) -> None:
        self._handle.put(self._keys.encode(key), self._codec.encode(value))

    def __delitem__(self, key: K) -> None:
        """Does nothing if there is no such entry, which may have expired."""
        self._handle.remove(self._keys.encode(key))

    def __contains__(self, key: K) -> bool:
        return self._handle.get(self._keys.encode(key)) is not None

    def items(
        self,
        start: K | None = None,
        end: K | None = None,
        *,
        reverse: bool = False,
        page: int = _PAGE_FIRST,
    ) -> Iterator[tuple[K, T]]:
        """The entries with `start <= key < end`. `page` is how many the first fetch asks for."""
        low, high = (None if key is None else self._keys.encode(key) for key in (start, end))
        for size in _page_sizes(page):
            entries, more = self._handle.page(low, high, reverse, size)
            for key, value in entries:
                yield self._keys.decode(key), self._codec.decode(value)
            if not (more and entries):
                return
            last = entries[-1][0]
            low, high = (low, last) if reverse else (last + b"\x00", high)

    def values(self) -> Iterator[T]:
        return (value for _, value in self.items())

    def clear(self) -> None:
        self._handle.clear()

    def __iter__(self) -> Iterator[K]:
        return (key for key, _ in self.items())

    def __bool__(self) -> bool:
        return any(True for _ in self.items(page=1))
