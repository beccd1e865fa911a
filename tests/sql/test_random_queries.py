"""Random queries give DuckDB's rows, and the same bytes for any workers and memory."""

from pathlib import Path

import pytest

from cases import COMMAND_SEEDS, PIPELINE_SEEDS, command_case, pipeline_case, seeds
from checks import assert_right_output, assert_same_bytes, job_for, reporting
from comparison import assert_same_order
from job import parse_lines, tidemill


@pytest.mark.parametrize("seed", seeds(PIPELINE_SEEDS))
def test_a_pipeline_agrees_with_duckdb(seed: int, tmp_path: Path) -> None:
    case = pipeline_case(seed, tmp_path)
    job = job_for(case, tmp_path / "job")
    with reporting(case, job.folder):
        job.run("--workers", "1")
        assert_right_output(case, job)
        reference = job.text()
        job.reset()
        job.run("--workers", "3", "--memory", "16MiB")
        assert_same_bytes(job, reference, "With 3 workers and 16MiB")


@pytest.mark.parametrize("seed", seeds(COMMAND_SEEDS))
def test_the_sql_command_gives_duckdbs_rows_in_order(seed: int, tmp_path: Path) -> None:
    case = command_case(seed, tmp_path)
    folder = tmp_path / "job"
    folder.mkdir()
    (folder / "query.sql").write_text(case.flink, encoding="utf-8")
    (folder / "duckdb.sql").write_text(case.duckdb, encoding="utf-8")
    for table in case.tables:
        (folder / table.file).write_bytes("".join(table.records).encode())
    with reporting(case, folder, shrinks=False):
        output = parse_lines(tidemill(folder, "sql", case.flink).stdout)
        assert_same_order(output, case.expected(), case.result.columns)
