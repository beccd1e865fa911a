"""The manual's examples run, and give what the manual says."""

import json
import re
from decimal import Decimal
from pathlib import Path

import pytest

from fixed import event, job_on
from job import ROOT, parse_lines, tidemill

REFERENCE = ROOT / "docs/reference"
QUERIES = re.findall(r"```sql\n(.*?)```", (REFERENCE / "sql.md").read_text(), re.DOTALL)
EXPRESSIONS = re.findall(
    r"\| `([^`]+)` \| `([^`]+)` \|$", (REFERENCE / "sql-functions.md").read_text(), re.MULTILINE
)


@pytest.mark.parametrize("sql", QUERIES)
def test_a_query_of_the_reference_gives_rows(sql: str, tmp_path: Path) -> None:
    order = {"shop": "a", "buyer": "b", "amount": 120, "currency": "EUR", "card": {"country": "FR"}}
    orders = [event(number, id=number, tags=["gift"], **order) for number in (1, 2)]
    job = job_on(tmp_path, sql, orders=orders, rates=[event(0, currency="EUR", rate=1)])
    assert "0 dead" in job.run()
    assert job.rows()


def test_each_example_of_a_function_gives_its_result(tmp_path: Path) -> None:
    assert len(EXPRESSIONS) > 130
    (tmp_path / "one.csv").write_text("n\n1\n")
    examples = [example.replace("\\|", "|") for example, _ in EXPRESSIONS]
    items = ", ".join(f"{example} AS c{number}" for number, example in enumerate(examples))
    [row] = parse_lines(tidemill(tmp_path, "sql", f"SELECT {items} FROM 'one.csv'").stdout)
    results = [json.loads(text.replace("\\|", "|"), parse_float=Decimal) for _, text in EXPRESSIONS]
    expected = dict(zip(examples, results, strict=True))
    assert dict(zip(examples, row.values(), strict=True)) == expected
