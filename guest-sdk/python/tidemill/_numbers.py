"""The fractions of a `Number`, which add up as decimals by the rules of the Rust SDK."""

from __future__ import annotations

import math
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation, Subnormal
from typing import ClassVar

# A result that this context traps is rounded to a float.
# Floats have their full precision within these exponents.
_EXACT = Context(prec=38, Emin=-307, Emax=307, traps=[Inexact, InvalidOperation, Subnormal])


class DecimalFloat(float):
    """A float whose `+` and `-` are decimal, so 0.1 + 0.2 is 0.3. In all else it is a float."""

    __slots__ = ()

    def __add__(self, other: float) -> float:
        return _add(self, other) if isinstance(other, int | float) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: float) -> float:
        return _add(self, -other) if isinstance(other, int | float) else NotImplemented

    def __rsub__(self, other: float) -> float:
        return _add(-self, other) if isinstance(other, int | float) else NotImplemented

    def __neg__(self) -> float:
        return DecimalFloat(-float(self))


class LongDecimal(DecimalFloat):
    """A `DecimalFloat` with more digits than a float can hold."""

    __slots__ = ("digits",)
    digits: Decimal

    is_in_use: ClassVar[bool] = False
    """Set when the first one is created. Until then, output need not be searched for them."""

    def __neg__(self) -> float:
        return _from_decimal(self.digits.copy_negate())

    def __repr__(self) -> str:
        """Writes a JSON number that will not be read back as an integer."""
        if not -7 < self.digits.adjusted() < _EXACT.prec:
            return f"{self.digits:e}".replace("e+", "e")
        text = f"{self.digits:f}"
        return text if "." in text else f"{text}.0"


def parse_fraction(text: str) -> float:
    """Infinite if it is too large for a float."""
    try:
        return _from_decimal(_EXACT.create_decimal(text))
    except DecimalException:
        return DecimalFloat(text)


def _from_decimal(value: Decimal) -> DecimalFloat:
    nearest = DecimalFloat(value or 0)
    if _to_decimal(nearest) == value:
        return nearest
    long = LongDecimal(nearest)
    long.digits = _EXACT.normalize(value)
    LongDecimal.is_in_use = True
    return long


def _to_decimal(number: float) -> Decimal:
    """A float stands for its shortest text."""
    if isinstance(number, LongDecimal):
        return number.digits
    return Decimal(float.__repr__(number) if isinstance(number, float) else number)


def _add(a: float, b: float) -> float:
    try:
        if math.isfinite(a) and math.isfinite(b):
            return _from_decimal(_EXACT.add(_to_decimal(a), _to_decimal(b)))
    except DecimalException:
        pass
    return DecimalFloat(float(a) + float(b))
