"""Draws a window. DuckDB has no such windows, so it works out their bounds by arithmetic."""

from dataclasses import dataclass
from random import Random

from calendars import Calendar, Span
from terms import Term, either, listed

FIXED = ["TUMBLE", "HOP", "CUMULATE"]


@dataclass(frozen=True)
class Window:
    function: str
    # For a session, the gap.
    size: Span
    # The slide of a HOP, or the step of a CUMULATE. Otherwise it is the size.
    step: Span
    offset: Span | None = None

    @property
    def arguments(self) -> str:
        spans = [self.step, self.size] if self.function in ("HOP", "CUMULATE") else [self.size]
        return ", ".join(str(span) for span in [*spans, self.offset] if span)

    def table_function(self, table: str, time: Term, keys: list[Term]) -> str:
        """A table with `window_start`, `window_end` and `window_time`. Sessions go by `keys`."""
        partition = ""
        if self.function == "SESSION" and keys:
            partition = " PARTITION BY " + (keys[0].sql if len(keys) == 1 else f"({listed(keys)})")
        call = (
            f"{self.function}(TABLE {table}{partition}, DESCRIPTOR({time.sql}), {self.arguments})"
        )
        return either(f"TABLE({call})", self.in_duckdb(table, time, keys))

    def in_duckdb(self, table: str, time: Term, keys: list[Term]) -> str:
        if self.function == "SESSION":
            rows = self._sessions(table, time.sql, keys)
        else:
            rows = self._fixed_windows(table, time.sql)
        return f"(SELECT *, window_end - to_milliseconds(1) AS window_time FROM ({rows}))"

    def _fixed_windows(self, table: str, time: str) -> str:
        size = self.size.ms
        step = self.step.ms
        offset = self.offset.ms if self.offset else 0
        # Days are counted on the zone's clocks, so one may have 23 or 25 hours.
        is_calendar = self.size.unit == "DAY"
        clock = f"epoch_ms(to_wall({time}))" if is_calendar else f"epoch_ms({time})"
        if self.function == "CUMULATE":
            start = f"{clock} - ({clock} - {offset}) % {size}"
            end = f"{start} + (nth + 1) * {step}"
        else:
            start = f"{clock} - ({clock} - {offset}) % {step} - nth * {step}"
            end = f"{start} + {size}"
        instant = "from_wall(epoch_ms({}))" if is_calendar else "epoch_ms({})"
        bounds = f"{instant.format(start)} AS window_start, {instant.format(end)} AS window_end"
        candidates = f"{table}, range({size // step + 1}) AS candidates(nth)"
        contains = f"{time} < window_end AND {end} <= {start} + {size}"
        return f"SELECT * EXCLUDE (nth), {bounds} FROM {candidates} WHERE {contains}"

    def _sessions(self, table: str, time: str, keys: list[Term]) -> str:
        partition = "".join(f"{key.sql}, " for key in keys)
        in_order = f"OVER (PARTITION BY {partition}true ORDER BY {time})"
        opens = f"coalesce({time} > lag({time}) {in_order} + {self.size}, true)"
        marked = f"SELECT *, CAST({opens} AS INT) AS opens FROM {table}"
        numbered = f"SELECT *, sum(opens) {in_order} AS nth FROM ({marked})"
        session = f"OVER (PARTITION BY {partition}nth)"
        start = f"min({time}) {session} AS window_start"
        end = f"max({time}) {session} + {self.size} AS window_end"
        return f"SELECT * EXCLUDE (opens, nth), {start}, {end} FROM ({numbered})"


def draw_window(random: Random, calendar: Calendar, function: str, may_shift: bool) -> Window:
    if function == "SESSION":
        gap = calendar.span(random.choice([1, 2, 3, 7, 15]))
        return Window(function, gap, gap)
    is_calendar = calendar.zone != "UTC"
    unit = "DAY" if is_calendar else calendar.unit
    step = 1 if is_calendar else random.choice([2, 5, 7, 10, 30])
    size = step if function == "TUMBLE" else step * random.randint(1, 3)
    offset = None
    if may_shift and not is_calendar and random.random() < 0.2:
        offset = Span(random.choice([-3, 1, 4]), unit)
    return Window(function, Span(size, unit), Span(step, unit), offset)
