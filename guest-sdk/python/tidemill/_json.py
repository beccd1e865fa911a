"""Reads and writes the JSON of records."""

import dataclasses
import json
import re
from enum import Enum
from typing import Any, NoReturn

from ._numbers import LongDecimal, parse_fraction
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


def _keep_digits(text: str) -> float:
    fraction = parse_fraction(text)
    return fraction if isinstance(fraction, LongDecimal) else float(fraction)


# A float keeps any 15 digits, and the library reads those much faster by itself.
_MAY_ROUND = re.compile(rb"[0-9.]{16}")
_decode = json.JSONDecoder(parse_constant=_refuse).decode
_decode_long = json.JSONDecoder(parse_constant=_refuse, parse_float=_keep_digits).decode
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simplify
).encode


def _encode_long(value: Any) -> str:
    """Writes JSON with all of a `LongDecimal`'s digits. The library would write only its float."""
    if isinstance(value, LongDecimal):
        return repr(value)
    if value is None or isinstance(value, str | int | float):
        return _encode(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_encode_long, value))}]"
    if isinstance(value, dict):
        labels = (_encode({name: 0})[1:-2] for name in value)
        members = map(str.__add__, labels, map(_encode_long, value.values()))
        return f"{{{','.join(members)}}}"
    return _encode_long(_simplify(value))


def parse(data: bytes) -> Any:
    try:
        return (_decode_long if _MAY_ROUND.search(data) else _decode)(data.decode())
    except ValueError as error:
        raise ShapeError(f"not JSON ({error}); `Record[bytes]` takes any record") from None


def render(value: object) -> bytes:
    """Bytes pass unchanged."""
    if isinstance(value, bytes):
        return value
    return (_encode_long if LongDecimal.is_in_use else _encode)(value).encode()
