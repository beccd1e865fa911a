"""Words the figures in a scenario's rows."""

from collections.abc import Iterator, Sequence
from statistics import median

from ..measure import Cost

Rows = Iterator[tuple[str, str]]
"""Each is a title and a result."""


def summary(cost: Cost) -> str:
    return f"{cost.seconds:.1f} s, peak {cost.peak_bytes >> 20} MiB"


def spread(seconds: Sequence[float]) -> str:
    """The median, and then the range."""
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def spread_ms(seconds: Sequence[float]) -> str:
    each = [1000 * value for value in seconds]
    return f"{median(each):.1f} ms ({min(each):.1f} to {max(each):.1f})"


def ms(seconds: float) -> str:
    return f"{1000 * seconds:.1f} ms"
