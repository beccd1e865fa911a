"""Stores typed values as MessagePack, in the form that the Rust SDK does."""

from typing import Any

from msgpack.fallback import Packer, Unpacker

from ._shapes import ShapeError, Use, converter


class Codec:
    def __init__(self, state: str, hint: Any) -> None:
        self._state = state
        self._load, self._store = converter(hint, Use.LOAD), converter(hint, Use.STORE)
        # Reuse these, since creating one costs about as much as encoding a small value.
        self._packer = Packer()
        self._unpacker = Unpacker(strict_map_key=False)

    def encode(self, value: object) -> bytes:
        try:
            data: bytes = self._packer.pack(self._store(value))
        except ShapeError as error:
            raise ShapeError(f"state `{self._state}` cannot hold this value: {error}") from None
        return data

    def decode(self, data: bytes) -> Any:
        try:
            end = self._unpacker.tell() + len(data)
            self._unpacker.feed(data)
            plain = self._unpacker.unpack()
            if self._unpacker.tell() != end:
                raise ValueError("more follows the value")
        except Exception as error:
            self._unpacker = Unpacker(strict_map_key=False)
            raise ShapeError(f"state `{self._state}` is not MessagePack: {error!r}") from None
        try:
            return self._load(plain)
        except ShapeError as error:
            raise ShapeError(f"state `{self._state}` holds another type: {error}") from None
