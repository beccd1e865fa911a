"""One opened operator. Turns the host's bytes into typed calls, and exceptions into messages."""

from __future__ import annotations

import dataclasses
import inspect
import re
import traceback
from collections.abc import Callable
from pathlib import PurePath
from types import NoneType
from typing import Any, get_args, get_origin

from ._host import Current, Host
from ._json import parse
from ._migration import first_parameter_hint
from ._operator import Fired, Operator, Record
from ._output import key_text
from ._setup import Declared, Setup
from ._shapes import ShapeError, Use, converter, field_names
from ._time import NO_WATERMARK, Clock

_SDK_FOLDER = str(PurePath(__file__).parent) + "/"
# componentize-py mounts each folder of the Python path under a number.
_MOUNT = re.compile(r'File "/[0-9]+/')


class Instance:
    def __init__(self, operator: type[Operator], config: bytes, host: Host) -> None:
        Current.host = host
        settings = _read_config(operator, config)
        self._read = _record_reader(operator, host)
        self.declared = Declared()
        self._operator = operator(settings, Setup(host, self.declared))
        self.declared.is_open = False

    def record(
        self, key: bytes, value: bytes | None, time: int, watermark: int, input: int
    ) -> None:
        Current.time = time
        if value is None:
            self._operator.on_tombstone(Record(key_text(key), None, time, watermark, input))
        else:
            record = Record(key_text(key), self._read(value), time, watermark, input)
            self._operator.on_record(record)

    def timer(self, id: int, key: bytes, time: int, watermark: int) -> None:
        timer = self.declared.timers[id]
        Current.time = timer_item_time(timer.clock, time, watermark)
        self._operator.on_timer(Fired(timer, key_text(key), time, watermark))

    def migrate(self, state: str, version: int, map_key: bytes | None, data: bytes) -> bytes | None:
        return self.declared.states[state].carry_over(version, map_key, data)


def timer_item_time(clock: Clock, due: int, watermark: int) -> int:
    return due if clock is Clock.EVENT_TIME or watermark == NO_WATERMARK else watermark


def _read_config(operator: type[Operator], config: bytes) -> Any:
    hint = first_parameter_hint(operator.__init__, skip=1)
    try:
        given = parse(config)
        # The host gives `{}` where the pipeline has no config.
        return converter(hint, Use.CONFIG)((given or None) if hint is NoneType else given)
    except ShapeError as error:
        raise ShapeError(f"config: {error}") from None


def _record_reader(operator: type[Operator], host: Host) -> Callable[[bytes], Any]:
    """Makes the reader of records, and tells the host which fields it needs."""
    for name in ("on_record", "on_tombstone", "on_timer"):
        if _is_deferred(getattr(operator, name)):
            raise TypeError(
                f"{operator.__name__}.{name} would never run: write it with no `async` or "
                "`yield`, and send results with `Output.emit`"
            )
    annotation = first_parameter_hint(operator.on_record, skip=1)
    if annotation not in (Any, Record) and get_origin(annotation) is not Record:
        raise TypeError(f"on_record takes a Record: annotate it as Record[{annotation!r}]")
    (hint,) = get_args(annotation) or (Any,)
    if hint is bytes:
        return lambda data: data
    if hint is NoneType:
        host.select(())
        return lambda _: None
    if hint is Any:
        return parse
    convert = converter(hint, Use.INPUT)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        host.select(tuple(name for _, name in field_names(hint)))
    return lambda data: convert(parse(data))


def _is_deferred(method: Callable[..., object]) -> bool:
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    return any(is_kind(method) for is_kind in kinds)


def describe(error: BaseException) -> str:
    """The cause on a line of its own, for summaries, then the trace without the SDK's frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not _is_ours(frame.filename)]
    cause = str(error) if type(error) is ShapeError else f"{type(error).__name__}: {report}"
    trace = _MOUNT.sub('File "', "".join(report.format())) if report.stack else ""
    return printable(f"{cause.removesuffix(': ')}\n{trace}".rstrip())


def _is_ours(filename: str) -> bool:
    return filename.startswith(_SDK_FOLDER)


def printable(text: str) -> str:
    """Replaces lone surrogates, which cannot be passed to the host."""
    return text.encode("utf-8", "backslashreplace").decode()
