"""The zone and the scale of time that one case's data and query share."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random

EPOCH = datetime(1970, 1, 1)
MILLISECOND = timedelta(milliseconds=1)
UNIT_MS = {"SECOND": 1000, "MINUTE": 60_000, "HOUR": 3_600_000, "DAY": 86_400_000}

# Each of these days is followed, two or three days later, by a change of the zone's clocks.
BEFORE_CLOCK_CHANGES = [
    ("Europe/Paris", datetime(2024, 3, 28)),
    ("Europe/Paris", datetime(2024, 10, 24)),
    ("America/New_York", datetime(2024, 3, 8)),
    ("America/New_York", datetime(2024, 11, 1)),
    ("Australia/Sydney", datetime(2024, 4, 4)),
]


@dataclass(frozen=True)
class Span:
    count: int
    unit: str

    @property
    def ms(self) -> int:
        return self.count * UNIT_MS[self.unit]

    def __str__(self) -> str:
        return f"INTERVAL '{self.count}' {self.unit}"


@dataclass(frozen=True)
class Calendar:
    """Most times are whole units, so rows often lie exactly on the edge of a window or range."""

    zone: str
    start: datetime
    unit: str

    def span(self, count: int) -> Span:
        return Span(count, self.unit)


def in_utc(random: Random) -> Calendar:
    start = random.choice([datetime(2024, 2, 29, 23, 59), datetime(2023, 12, 31, 23, 58, 30)])
    return Calendar("UTC", start, random.choice(["SECOND", "MINUTE"]))


def across_a_clock_change(random: Random) -> Calendar:
    zone, start = random.choice(BEFORE_CLOCK_CHANGES)
    return Calendar(zone, start, "HOUR")


def spelt(time: datetime) -> str:
    """A time in UTC, as Tidemill writes it."""
    return time.isoformat(timespec="milliseconds") + "Z"
