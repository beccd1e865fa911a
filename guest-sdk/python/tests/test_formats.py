"""Stored bytes are those of the Rust SDK, and typed values are checked both ways."""

from __future__ import annotations

import random
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from typing import Any, Literal

import pytest
from tidemill import Duration, Number, ShapeError, _keys
from tidemill._codec import Codec
from tidemill._shapes import Use, converter


class Colour(Enum):
    RED = "Red"


@dataclass
class Tree:
    size: int
    children: list[Tree] = field(default_factory=list)


@dataclass
class Transfer:
    sender: str = field(metadata={"name": "from"})
    note: str | None


@pytest.mark.parametrize(
    ("key", "stored"),
    [
        (0, "14"),
        (300, "16 01 2c"),
        (-1, "13 fe"),
        (-256, "12 fe ff"),
        ("a\0", "02 61 00 ff 00"),
        (b"\x07", "01 07 00"),
        ((1, True), "05 15 01 27 00"),
    ],
)
def test_a_map_key_has_the_specified_bytes(key, stored):
    assert _keys.encode(key).hex(" ") == stored
    assert _keys.decode(bytes.fromhex(stored)) == key


def test_map_keys_sort_as_their_bytes_do():
    draw = random.Random(1)

    def key():
        text = "".join(draw.choices("\0aé", k=draw.randrange(3)))
        data = bytes(draw.choices([0, 255], k=draw.randrange(3)))
        return (
            text,
            (data, draw.random() < 0.5),
            draw.randrange(-(2**63), 2**64) >> draw.randrange(64),
        )

    keys = [key() for _ in range(2000)]
    assert [_keys.decode(data) for data in sorted(map(_keys.encode, keys))] == sorted(keys)


@pytest.mark.parametrize("stored", ["", "16 01", "02 61", "05 14", "14 14", "99", "02 ff 00"])
def test_a_damaged_map_key_is_refused(stored):
    with pytest.raises(ShapeError, match="ordered"):
        _keys.decode(bytes.fromhex(stored))


@pytest.mark.parametrize(
    ("hint", "value", "stored"),
    [
        (
            Tree,
            Tree(1, [Tree(-2)]),
            b"\x82\xa4size\x01\xa8children\x91\x82\xa4size\xfe\xa8children\x90",
        ),
        (Transfer, Transfer("a", None), b"\x82\xa4from\xa1a\xa4note\xc0"),
        (Colour, Colour.RED, b"\xa3Red"),
        (float, 2, b"\xcb\x40" + bytes(7)),
        (int, 2**63, b"\xcf\x80" + bytes(7)),
        (Number, 2**63, b"\xb39223372036854775808"),
        (Duration, Duration("90s"), b"\xa390s"),
        (set[str], {"b", "c", "a"}, b"\x93\xa1a\xa1b\xa1c"),
        (dict[int, tuple[bool, bytes]], {1: (True, b"\xff")}, b"\x81\x01\x92\xc3\xc4\x01\xff"),
    ],
)
def test_a_value_has_the_specified_bytes(hint, value, stored):
    codec = Codec("s", hint)
    assert codec.encode(value) == stored
    assert codec.decode(stored) == value


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (Tree, Tree(1, [Tree(0.5)]), "field `children.0.size`: expected a whole number, found 0.5"),
        (int, "7", "expected a whole number"),
        (int, True, "expected a whole number"),
        (Number, float("inf"), "a finite number"),
        (Any, {(1, 2): 3}, "as a dict's key"),
        (Any, [Tree(1)], "declare the state's type"),
    ],
)
def test_what_could_not_be_read_back_is_not_stored(hint, value, cause):
    with pytest.raises(ShapeError, match=f"state `s` cannot hold this value: .*{cause}"):
        Codec("s", hint).encode(value)


@pytest.mark.parametrize("damaged", [b"\x92\x01", b"\x01\x02", b"\xc1"])
def test_a_damaged_value_does_not_spoil_the_next(damaged):
    codec = Codec("s", Any)
    with pytest.raises(ShapeError, match="not MessagePack"):
        codec.decode(damaged)
    assert codec.decode(b"\x05") == 5


@pytest.mark.parametrize(
    ("hint", "cell", "value"),
    [
        (int, " 007 ", 7),
        (float, "2", 2.0),
        (Number, "2", 2),
        (Number | None, "-.5e1", -5.0),
        (bool, "TRUE", True),
        (bool, "0", False),
        (str, "01234", "01234"),
        (int | str, "01234", "01234"),
        (Literal[1, 2], "2", 2),
        (list[int], ["1", 2], [1, 2]),
    ],
)
def test_text_is_read_as_the_type_asks(hint, cell, value):
    assert repr(converter(hint, Use.INPUT)(cell)) == repr(value)


@pytest.mark.parametrize(
    ("hint", "cell"),
    [(int, "1.5"), (int, "1_0"), (float, "nan"), (float, "1e999"), (bool, "yes"), (str, 5)],
)
def test_other_cells_are_refused(hint, cell):
    with pytest.raises(ShapeError, match="expected"):
        converter(hint, Use.INPUT)(cell)


def test_durations_are_spelt_as_in_the_pipeline_file():
    spans = ["1m30s", "-2ms", "7d", timedelta(seconds=1)]
    assert [Duration(span) for span in spans] == [90_000, -2, 604_800_000, 1000]
    for misspelt in ("5", "1.5s", "5 weeks", ""):
        with pytest.raises(ValueError, match="not a duration"):
            Duration(misspelt)
