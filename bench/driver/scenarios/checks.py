"""Checks output files in little memory, since a child's measured peak starts at the driver's."""

from array import array
from collections.abc import Iterable
from pathlib import Path

from ..expected import WrongOutput


def expect_lines(file: Path, expected: int) -> None:
    with file.open("rb") as opened:
        found = sum(block.count(b"\n") for block in iter(lambda: opened.read(1 << 20), b""))
    if found != expected:
        raise WrongOutput(f"{file.name} has {found:,} lines, and should have {expected:,}")


def expect_totals(file: Path, records: Iterable[tuple[int, int]]) -> None:
    """The file must have `running-total`'s row for each (key, amount), in order, and no more.

    Keys index arrays, so they must be small.
    """
    counts, totals = array("q"), array("q")
    with file.open("rb") as rows:
        for key, amount in records:
            while key >= len(counts):
                counts.append(0)
                totals.append(0)
            counts[key] += 1
            totals[key] += amount
            expected = b'{"key":"%d","count":%d,"total":%d}\n' % (key, counts[key], totals[key])
            if (row := rows.readline()) != expected:
                raise WrongOutput(f"{file.name} has {row!r} in place of {expected!r}")
        if extra := rows.readline():
            raise WrongOutput(f"{file.name} goes on past its input, with {extra!r}")
