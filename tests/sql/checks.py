"""Runs a random case as a job, judges its output, and reports a failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cases import Case
from comparison import assert_same_rows, is_changelog, replay
from job import Job


def job_for(case: Case, folder: Path, has_input: bool = True) -> Job:
    sources = {table.name: {"path": table.file, **table.settings} for table in case.tables}
    job = Job(folder, case.flink, sources)
    if case.builder.calendar.zone != "UTC":
        job.set("operators.query", zone=case.builder.calendar.zone)
    if has_input:
        for table in case.tables:
            job.append(table.file, "".join(table.records))
    (folder / "duckdb.sql").write_text(case.duckdb + "\n", encoding="utf-8")
    return job


def assert_right_output(case: Case, job: Job) -> None:
    assert not job.text("dead.jsonl"), f"dead letters: {job.text('dead.jsonl')[:1000]}"
    rows = job.rows()
    if is_changelog(rows):
        assert case.result.is_updating, "the query takes no row back, but its output is a changelog"
        rows = replay(rows)
    assert_same_rows(rows, case.expected(), case.result.columns)


def assert_same_bytes(job: Job, reference: str, circumstance: str) -> None:
    assert not job.text("dead.jsonl"), f"dead letters: {job.text('dead.jsonl')[:1000]}"
    if job.text() != reference:
        (job.folder / "reference.jsonl").write_bytes(reference.encode())
        raise AssertionError(f"{circumstance}, out.jsonl differs from reference.jsonl")


@contextmanager
def reporting(case: Case, folder: Path, shrinks: bool = True) -> Iterator[None]:
    """Adds the seed, the queries and the folder to a failure, for the smallest part that fails."""
    try:
        yield
    except AssertionError as error:
        smaller = _first_failing_part(case, folder) if shrinks else None
        raise AssertionError(smaller or _report(case, folder, error)) from None


def _first_failing_part(case: Case, folder: Path) -> str | None:
    for number, part in enumerate(case.subqueries(), 1):
        job = job_for(part, folder.with_name(f"part-{number}"))
        try:
            job.run()
            assert_right_output(part, job)
        except AssertionError as error:
            return "A subquery fails by itself. " + _report(part, job.folder, error)
    return None


def _report(case: Case, folder: Path, error: AssertionError) -> str:
    return (
        f"{error}\n\nTIDEMILL_SQL_SEED={case.seed}, in the zone {case.builder.calendar.zone}\n\n"
        f"Flink SQL:\n{case.flink}\n\nDuckDB:\n{case.duckdb}\n\n"
        f"The job is in {folder}. For the expected rows, give DuckDB\n"
        "../duckdb/tables.sql and then duckdb.sql from there."
    )
