"""The component's entry: binds the operator to `operator.wit`. Imported only by the build.

The build runs this module and snapshots the interpreter. No file can be read after that, so
whatever is needed later is loaded here.
"""

from __future__ import annotations

import gc
import importlib
import inspect
import io
import linecache
import logging
import random
import sys
from pathlib import Path
from types import ModuleType

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.migration import Entry
from wit_world.exports.processor import Batch
from wit_world.imports import flow, state

from ._host import Declaration
from ._instance import Instance, describe, printable
from ._operator import Operator
from ._time import Clock

# The standard library imports these only when it first needs them.
_LAZY_IMPORTS = (
    "_strptime",
    "_suggestions",
    "ast",
    "difflib",
    "encodings.ascii",
    "encodings.cp1252",
    "encodings.idna",
    "encodings.latin_1",
    "encodings.unicode_escape",
    "encodings.utf_16",
    "encodings.utf_16_be",
    "encodings.utf_16_le",
    "encodings.utf_8_sig",
    "heapq",
    "unicodedata",
    "warnings",
)


def _clock(clock: Clock) -> state.Clock:
    return state.Clock[Clock(clock).name]


def _declaration(of: Declaration) -> state.Declaration:
    ttl = None
    if of.ttl:
        ttl = state.Ttl(of.ttl.millis, _clock(of.ttl.clock), bool(of.ttl.refresh_on_read))
    return state.Declaration(of.name, of.version, "msgpack", ttl)


class _ListHandle:
    def __init__(self, handle: state.ListState) -> None:
        self._read, self.append, self.clear = handle.read, handle.append, handle.clear

    def page(self, start: int | None, limit: int) -> tuple[list[bytes], int | None]:
        page = self._read(start, limit)
        spans = zip([0, *page.ends], page.ends, strict=False)
        return [page.data[begin:end] for begin, end in spans], page.next


class _MapHandle:
    def __init__(self, handle: state.MapState) -> None:
        self._scan, self.get, self.put = handle.scan, handle.get, handle.put
        self.remove, self.clear = handle.remove, handle.clear

    def page(
        self, start: bytes | None, end: bytes | None, reverse: bool, limit: int
    ) -> tuple[list[tuple[bytes, bytes]], bool]:
        direction = state.Direction.DESCENDING if reverse else state.Direction.ASCENDING
        page = self._scan(start, end, direction, limit)
        spans = zip([0, *page.value_ends], page.key_ends, page.value_ends, strict=False)
        return [(page.data[a:b], page.data[b:c]) for a, b, c in spans], page.more


class _Host:
    def value(self, declaration: Declaration) -> state.ValueState:
        return state.ValueState(_declaration(declaration))

    def list(self, declaration: Declaration) -> _ListHandle:
        return _ListHandle(state.ListState(_declaration(declaration)))

    def map(self, declaration: Declaration) -> _MapHandle:
        return _MapHandle(state.MapState(_declaration(declaration), "ordered"))

    def timer(self, name: str, clock: Clock) -> state.Timer:
        return state.Timer(name, _clock(clock))

    def output(self, name: str) -> flow.Output:
        return flow.Output(name)

    def counter(self, name: str) -> flow.Counter:
        return flow.Counter(name)

    def select(self, paths: tuple[str, ...]) -> None:
        flow.select([*paths])

    def expect(self, paths: tuple[str, ...], advice: str) -> None:
        flow.expect([*paths], advice)

    def input_names(self) -> tuple[str, ...]:
        return tuple(flow.input_names())

    def processing_time(self) -> int:
        return flow.processing_time()

    def ending(self) -> bool:
        return flow.ending()


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Python's levels go in tens, from DEBUG at 10; the host's in ones, from DEBUG at 1.
        level = flow.Level(min(record.levelno // 10, flow.Level.ERROR.value))
        flow.log(level, printable(self.format(record)))


class _Loaded:
    operator: type[Operator]
    instance: Instance


class Processor(exports.Processor):
    def open(self, config: str) -> None:
        # Without a new seed, every instance would repeat the snapshot's random numbers.
        random.seed()
        try:
            _Loaded.instance = Instance(_Loaded.operator, config.encode(), _Host())
        except BaseException as error:
            raise Err(describe(error)) from None

    def process(self, batch: Batch) -> None:
        instance, data = _Loaded.instance, batch.data
        starts, key_ends, ends = [0, *batch.value_ends], batch.key_ends, batch.value_ends
        times, watermarks, inputs = batch.times, batch.watermarks, batch.inputs
        while True:
            item = flow.next()
            try:
                if isinstance(item, (flow.Item_Event, flow.Item_Tombstone)):
                    i = item.value
                    key = data[starts[i] : key_ends[i]]
                    value = data[key_ends[i] : ends[i]] if type(item) is flow.Item_Event else None
                    instance.record(key, value, times[i], watermarks[i], inputs[i])
                elif isinstance(item, flow.Item_Timer):
                    fired = item.value
                    instance.timer(fired.timer, fired.key, fired.time, fired.watermark)
                elif isinstance(item, flow.Item_Single):
                    one = item.value
                    instance.record(one.key, one.value, one.time, one.watermark, one.input)
                elif isinstance(item, flow.Item_End):
                    return
            except BaseException as error:
                flow.fail(describe(error))


class Migration(exports.Migration):
    def migrate(self, entry: Entry) -> bytes | None:
        try:
            return _Loaded.instance.migrate(entry.state, entry.version, entry.map_key, entry.value)
        except BaseException as error:
            raise Err(describe(error)) from None


def load(name: str) -> None:
    """Makes the operator in the module `name` the one that this component runs."""
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[_LogHandler()])
    for lazy in _LAZY_IMPORTS:
        importlib.import_module(lazy)
    module = importlib.import_module(name)
    _Loaded.operator = _only_operator(module)
    _keep_source_lines(Path(inspect.getfile(module)).parent)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", line_buffering=True)
    # Otherwise garbage collection would touch the snapshot's pages, and each instance copy them.
    gc.freeze()


def _only_operator(module: ModuleType) -> type[Operator]:
    found: list[type[Operator]] = [
        member
        for _, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, Operator) and member is not Operator
    ]
    leaves = {cls for cls in found if not any(cls in other.__mro__[1:] for other in found)}
    if len(leaves) != 1:
        names = ", ".join(sorted(cls.__name__ for cls in leaves)) or "none"
        raise TypeError(
            f"{module.__name__}.py must hold one subclass of tidemill.Operator, and holds {names}; "
            "give each operator a file of its own"
        )
    return leaves.pop()


def _keep_source_lines(folder: Path) -> None:
    """Lets a traceback quote the author's code."""
    for path in folder.rglob("*.py"):
        lines = path.read_text("utf-8", "replace").splitlines(keepends=True)
        # With no modification time, `linecache` never looks for the file again.
        linecache.cache[str(path)] = (0, None, lines, str(path))
