"""The generator reaches what it claims to, and the comparison rejects wrong output."""

import re
from decimal import Decimal
from pathlib import Path

import pytest

import steps
from cases import PIPELINE_SEEDS, Case, pipeline_case
from comparison import Row, assert_same_order, assert_same_rows, replay
from terms import Kind, Term

CONSTRUCTS = [
    *[r"CASE WHEN", r"CAST\(", r"\.geo\.height", r"CROSS JOIN UNNEST", r"LEFT JOIN UNNEST"],
    *[r"UNION ALL", r"^WITH", r"SELECT DISTINCT", r"(?<!NOT) IN \(SELECT", r"NOT IN \(SELECT"],
    *[r"(?<!NOT) EXISTS", r"NOT EXISTS", r"\(SELECT (COUNT|SUM|MIN|MAX)\("],
    *[rf"TABLE\({function}\(" for function in ["TUMBLE", "HOP", "CUMULATE", "SESSION"]],
    *[rf"{function}_START" for function in ["TUMBLE", "HOP", "SESSION"]],
    *[r"SESSION\(TABLE \w+ PARTITION BY", r"DESCRIPTOR\(\w+\), INTERVAL '1' DAY"],
    *[rf"\b{name}\(" for name in ["COUNT", "SUM", "AVG", "MIN", "MAX", "PERCENTILE", "LAG"]],
    *[r"FIRST_VALUE", r"LAST_VALUE", r"STDDEV", r"VAR_", r"APPROX_COUNT", r"APPROX_PERCENTILE"],
    *[r"COUNT\(DISTINCT", r"SUM\(DISTINCT", r"FILTER \(WHERE", r"HAVING"],
    *[r"ROWS BETWEEN \d", r"ROWS BETWEEN UNB", r"RANGE BETWEEN INT", r"RANGE BETWEEN UNB"],
    *[r"\nJOIN", r"\nLEFT JOIN", r"\nRIGHT JOIN", r"\nFULL OUTER JOIN"],
    *[r"AS OF t\d+\.", r"AS OF PROCTIME", r"\borders\b", r"\bvisits\b", r"\baccounts\b"],
]


@pytest.fixture(scope="module")
def cases(tmp_path_factory: pytest.TempPathFactory) -> list[Case]:
    """The cases of a default run."""
    return [pipeline_case(seed, tmp_path_factory.mktemp("case")) for seed in range(PIPELINE_SEEDS)]


def test_a_default_run_has_rows_from_every_construct(cases: list[Case]) -> None:
    with_rows = [case for case in cases if case.expected()]
    assert len(with_rows) >= 0.9 * len(cases)
    assert {case.result.step for case in with_rows} == {step.__name__ for step in steps.ALL}
    queries = [case.flink for case in with_rows]
    assert [word for word in CONSTRUCTS if not any(re.search(word, sql) for sql in queries)] == []
    assert sum(len(case.subqueries()) >= 2 for case in with_rows) >= len(cases) // 5


def test_a_default_run_has_every_kind_of_disorder(cases: list[Case]) -> None:
    tables = [table for case in cases for table in case.tables if "time" in table.settings]
    delays = {table.settings["time"]["max_delay"] for table in tables}
    assert delays > {"0ms", "all"}
    for table in tables:
        times = [row["ts"] for row in table.rows]
        assert len(set(times)) < len(times)
        assert (times == sorted(times)) == (table.settings["time"]["max_delay"] == "0ms")


def test_a_seed_gives_one_case(cases: list[Case], tmp_path: Path) -> None:
    again = pipeline_case(4, tmp_path)
    assert again.flink == cases[4].flink
    assert again.tables == cases[4].tables


COLUMNS = [Term("k", Kind.DECIMAL), Term("x", Kind.DOUBLE), Term("about", Kind.ESTIMATE)]
RIGHT = {"k": 1, "x": Decimal("0.30000000000000004"), "about": 10}
EXPECTED = (Decimal("1.000"), 0.3, [9.7, 10.3])


@pytest.mark.parametrize(
    "output",
    [
        [],
        [RIGHT, RIGHT],
        [RIGHT | {"k": Decimal("1.0000000000000000001")}],
        [RIGHT | {"k": True}],
        [RIGHT | {"k": "1"}],
        [RIGHT | {"x": Decimal("0.3001")}],
        [RIGHT | {"x": None}],
        [RIGHT | {"about": 11}],
        [RIGHT | {"extra": 1}],
    ],
)
def test_the_comparison_rejects_wrong_rows(output: list[Row]) -> None:
    assert_same_rows([RIGHT], [EXPECTED], COLUMNS)
    with pytest.raises(AssertionError):
        assert_same_rows(output, [EXPECTED], COLUMNS)


def test_the_comparison_rejects_a_wrong_order() -> None:
    with pytest.raises(AssertionError, match="out of order"):
        assert_same_order([{"k": 2}, {"k": 1}], [(1,), (2,)], COLUMNS[:1])


def test_a_replay_rejects_taking_back_an_absent_row() -> None:
    create = {"op": "c", "before": None, "after": {"k": 1}}
    delete = {"op": "d", "before": {"k": 1}, "after": None}
    assert replay([create, create, delete]) == [{"k": 1}]
    with pytest.raises(AssertionError, match="absent"):
        replay([delete, create])
