"""Reads and writes the JSON of records."""

import dataclasses
import json
from enum import Enum
from typing import Any, NoReturn

from ._shapes import ShapeError, field_names, in_order


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a JSON value")


def _simplify(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        cls: type = type(value)
        return {name: getattr(value, attribute) for attribute, name in field_names(cls)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return in_order(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form; convert it to text or a number")


_decode = json.JSONDecoder(parse_constant=_refuse).decode
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simplify
).encode


def parse(data: bytes) -> Any:
    try:
        return _decode(data.decode())
    except ValueError as error:
        raise ShapeError(f"not JSON ({error}); `Record[bytes]` takes any record") from None


def render(value: object) -> bytes:
    """Bytes pass unchanged."""
    return value if isinstance(value, bytes) else _encode(value).encode()
