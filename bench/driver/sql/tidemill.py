"""Runs a query on Tidemill, timed as a whole process."""

import glob
from dataclasses import dataclass
from pathlib import Path

from ..bench_job import toml_string
from ..inputs import Input
from ..measure import CHECKPOINT_INTERVAL_SECONDS, Cost, Resources, measure
from ..tidemill import ENDING
from .queries import Query
from .tables import CLOCK_COLUMN, MAX_DELAY_SECONDS, TIME_COLUMN, Inputs, Table


@dataclass(frozen=True)
class TidemillSql:
    binary: Path
    resources: Resources
    name = "tidemill"

    def run(self, query: Query, inputs: Inputs, scratch: Path) -> tuple[Cost, list[Path]]:
        file = scratch / "pipeline.toml"
        file.write_text(pipeline(query, inputs), encoding="utf-8")
        limits = [f"--workers={self.resources.cores}", f"--memory={self.resources.state_mib}MiB"]
        cost, _ = measure([self.binary, "run", *limits, file], scratch)
        return cost, [scratch / "output.jsonl"]


def pipeline(query: Query, inputs: Inputs) -> str:
    sources = "".join(_source(table, inputs[table]) for table in query.tables)
    operator = f"\n[operators.query]\nsql_file = {toml_string(str(query.file))}\n"
    operator += 'mini_batch = "2s"\n'
    ending = ENDING.format(inputs='["query"]', interval=CHECKPOINT_INTERVAL_SECONDS)
    return f'name = "bench"\n{sources}{operator}{ending}'


def _source(table: Table, files: Input) -> str:
    path = toml_string(glob.escape(str(files.folder)) + "/*.jsonl")
    columns = table.columns
    if table.is_lookup:
        timing = "preload = true"
    else:
        timing = f'time = {{ field = "{TIME_COLUMN}", max_delay = "{MAX_DELAY_SECONDS}s" }}'
        columns[CLOCK_COLUMN] = "PROCTIME()"
    schema = ", ".join(f'{name} = "{kind}"' for name, kind in columns.items())
    return f"\n[sources.{table.name}]\npath = {path}\n{timing}\nschema = {{ {schema} }}\n"
