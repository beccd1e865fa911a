"""Reads a field by a dotted path, for operators whose config says which one."""

from typing import Any, Generic, TypeVar

from ._shapes import ShapeError, Use, converter

T = TypeVar("T")

_MISSING = object()


class Field(Generic[T]):
    """`a.b` is the field `b` of `a`, or else a field called `a.b`. A number indexes an array."""

    def __init__(self, path: str, hint: Any) -> None:
        self.path, self._segments = path, path.split(".")
        if not all(self._segments):
            raise ValueError(f"{path!r} is not a dotted path such as 'amount' or 'card.id'")
        self._convert = converter(hint, Use.INPUT)

    def read(self, value: Any) -> T:
        """Takes a `Record[Any]`'s value. A missing field is `None` if the type allows that."""
        found = self._find(value)
        try:
            result: T = self._convert(None if found is _MISSING else found)
        except ShapeError as error:
            cause = ShapeError("missing") if found is _MISSING else error
            raise cause.inside(self.path) from None
        return result

    def _find(self, whole: Any) -> Any:
        value = whole
        for segment in self._segments:
            if isinstance(value, dict) and segment in value:
                value = value[segment]
            elif isinstance(value, list) and segment.isdecimal() and int(segment) < len(value):
                value = value[int(segment)]
            else:
                return whole.get(self.path, _MISSING) if isinstance(whole, dict) else _MISSING
        return value
