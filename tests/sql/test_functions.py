"""Every listed function and operator agrees with DuckDB, which random queries may not all reach."""

from pathlib import Path
from random import Random

import pytest

import calendars
from builder import Relation, Select
from cases import SMALL_ROWS, Case, new_builder, seeds
from checks import assert_right_output, job_for, reporting
from functions import BY_RESULT
from terms import Kind


@pytest.mark.parametrize("seed", seeds(2))
@pytest.mark.parametrize("kind", BY_RESULT, ids=lambda kind: kind.name.lower())
def test_each_function_agrees_with_duckdb(kind: Kind, seed: int, tmp_path: Path) -> None:
    random = Random(f"{kind.name} {seed}")
    calendar = (calendars.across_a_clock_change if seed % 2 else calendars.in_utc)(random)
    builder = new_builder(random, calendar, tmp_path, SMALL_ROWS)
    source = builder.read(builder.scan(builder.events[0]))
    values = builder.values(source.columns)
    select = Select(builder)
    select.add(source.columns[0])
    for entry in BY_RESULT[kind]:
        select.add(values.fill(entry, kind, depth=1 + seed // 2 % 3))
    case = Case(seed, builder, Relation(f"SELECT {select} FROM {source.sql}", select.columns))
    job = job_for(case, tmp_path / "job")
    with reporting(case, job.folder):
        job.run()
        assert_right_output(case, job)
