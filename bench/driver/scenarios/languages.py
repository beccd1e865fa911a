"""The rate and the start of each SDK."""

from ..bench_job import BenchJob
from .checks import expect_lines
from .rows import Rows


def languages(job: BenchJob, scale: int) -> Rows:
    """The same running total in each language. The interpreted ones get fewer records."""
    for language, module, records in (
        ("Rust", "running-total", scale // 2),
        ("Python", "running-total-python", scale // 100),
        ("JavaScript", "running-total-js", scale // 100),
    ):
        job.use(module, '{ field = "v" }', path=f"{module}.jsonl")
        job.feed([], f"{module}.jsonl")
        # The first start fills the compile cache.
        job.run("--fresh")
        start = job.run("--fresh").seconds
        job.feed((f'{{"k":{at % 10_000},"v":1}}\n' for at in range(records)), f"{module}.jsonl")
        cost = job.run("--fresh")
        expect_lines(job.output, records)
        rate = records / cost.seconds
        yield language, f"{rate:,.0f} records/s over {records:,}, {start:.2f} s with no input"
