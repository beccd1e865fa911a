"""Turns a seed into a case: tables, and a query over them in both dialects."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import steps
from builder import Builder, Need, Relation
from calendars import Calendar, across_a_clock_change, in_utc
from oracle import Oracle
from steps.joins import lookup_join, temporal_join
from steps.ranking import total_order
from tables import Table, Tables
from terms import duck, exact, flink, listed

# The seeds of a default run.
PIPELINE_SEEDS = 88
COMMAND_SEEDS = 20

SMALL_ROWS = 120
# Enough for state to outgrow the smallest memory budget, and for a run to take many steps.
LARGE_ROWS = 15_000


def seeds(default: int) -> list[int]:
    """TIDEMILL_SQL_SEED picks one seed, and TIDEMILL_SQL_ROUNDS multiplies their number."""
    if seed := os.environ.get("TIDEMILL_SQL_SEED"):
        return [int(seed)]
    return list(range(default * int(os.environ.get("TIDEMILL_SQL_ROUNDS", "1"))))


@dataclass
class Case:
    seed: int
    builder: Builder
    result: Relation

    @property
    def flink(self) -> str:
        return flink(self.builder.query(self.result))

    @property
    def duckdb(self) -> str:
        return duck(self.builder.query(self.result))

    @property
    def tables(self) -> list[Table]:
        """The tables that the query reads."""
        known = [*self.builder.events, self.builder.changelog, self.builder.lookup]
        return [table for table in known if table and re.search(rf"\b{table.name}\b", self.flink)]

    def expected(self) -> list[tuple[Any, ...]]:
        return self.builder.oracle.rows(self.duckdb)

    def subqueries(self) -> list["Case"]:
        """The query's parts as cases of their own, innermost first."""
        parts = [part for part in self.builder.parts if part is not self.result]
        return [Case(self.seed, self.builder, part) for part in parts]


def new_builder(
    random: Random, calendar: Calendar, folder: Path, rows: int, is_command: bool = False
) -> Builder:
    draw = Tables(random, calendar, rows, has_schema=not is_command)
    events = [draw.events("orders", "jsonl"), draw.events("visits", "csv")]
    # `tidemill sql` has no way to declare a changelog, a preloaded source or a version's time.
    changelog = None if is_command else draw.changelog("accounts")
    lookup = None if is_command else draw.lookup("places")
    tables = [table for table in [*events, changelog, lookup] if table]
    usable = steps.ALL if rows == SMALL_ROWS else steps.LINEAR
    usable = [step for step in usable if lookup or step not in (lookup_join, temporal_join)]
    return Builder(
        random,
        calendar,
        Oracle(tables, calendar.zone, folder / "duckdb"),
        events,
        changelog,
        lookup,
        timed_steps=[step for step in usable if step in steps.TIMED],
        steps=usable,
        rows_max=rows * 5,
        is_command=is_command,
    )


def pipeline_case(seed: int, folder: Path) -> Case:
    random = Random(seed)
    calendar = across_a_clock_change(random) if random.random() < 0.3 else in_utc(random)
    return _draw(seed, new_builder(random, calendar, folder, SMALL_ROWS), depths=[0, 1, 1, 2, 2, 3])


def large_case(seed: int, folder: Path) -> Case:
    random = Random(f"large {seed}")
    return _draw(seed, new_builder(random, in_utc(random), folder, LARGE_ROWS), depths=[1])


def command_case(seed: int, folder: Path) -> Case:
    """A case for `tidemill sql`, whose rows have one right order."""
    random = Random(f"command {seed}")
    builder = new_builder(random, in_utc(random), folder, SMALL_ROWS, is_command=True)
    source = _draw(seed, builder, depths=[0, 1, 2]).result
    columns = exact(source.columns)
    sql = (
        f"SELECT {listed(columns)} FROM (\n{source.sql}\n) ORDER BY {total_order(builder, columns)}"
    )
    if builder.chance(0.7):
        sql += f" LIMIT {builder.random.choice([1, 5, 40])}"
        sql += " OFFSET 2" if builder.chance(0.3) else ""
    return Case(seed, builder, Relation(sql, columns))


def _draw(seed: int, builder: Builder, depths: list[int]) -> Case:
    # Seeds take the steps in turn for the outermost one, so that a short run has them all. The
    # stride is a prime, which spreads a very short run over the list.
    step = builder.steps[seed * 13 % len(builder.steps)]
    need = Need(builder.random.choice(depths), is_result=True)
    return Case(seed, builder, builder.draw(step, need))
