"""Cases that random queries do not reach: no rows, failing rows, and large fan-out."""

import json
from pathlib import Path

import pytest

from comparison import Row
from fixed import event, job_on, lines, result
from job import Job, parse_lines, tidemill

NONE = "FROM 't.csv' WHERE v < 0"
HOURS = "TABLE(TUMBLE(TABLE 't.csv', DESCRIPTOR(ts), INTERVAL '1' HOUR))"
FIRSTS = "TABLE (SELECT * FROM 't.csv' QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) = 1)"
TABLE = "k,v,ts\na,2,2024-03-01 10:20\nb,,2024-03-01 10:30\na,1,2024-03-01 10:10\n"

ANSWERS = [
    (f"SELECT COUNT(*) {NONE} LIMIT 5", [[0]]),
    (f"SELECT COUNT(*) {NONE} UNION ALL SELECT COUNT(*) FROM 't.csv'", [[0], [3]]),
    (f"SELECT v, n FROM 't.csv', (SELECT COUNT(*) AS n {NONE}) WHERE v = 1", [[1, 0]]),
    ("SELECT COUNT(*) FROM 't.csv' HAVING COUNT(*) = 0", []),
    ("SELECT k, 6 / (SELECT COUNT(*) FROM 't.csv') FROM 't.csv' WHERE v = 1", [["a", 2]]),
    ("SELECT v FROM 't.csv' WHERE v NOT IN (SELECT v + 1 FROM 't.csv')", []),
    ("SELECT v FROM 't.csv' WHERE v NOT IN (SELECT v + 1 FROM 't.csv' WHERE v > 0)", [[1]]),
    (f"SELECT v FROM 't.csv' WHERE v NOT IN (SELECT v {NONE})", [[None], [1], [2]]),
    (
        f"SELECT FIRST_VALUE(v), LISTAGG(k) FROM {HOURS} WHERE window_start < ts"
        " GROUP BY window_start, window_end",
        [[1, "a,a,b"]],
    ),
    (
        f"SELECT SUM(v) FROM TABLE(TUMBLE({FIRSTS}, DESCRIPTOR(ts), INTERVAL '1' HOUR))"
        " GROUP BY window_start, window_end",
        [[1]],
    ),
    (
        "SELECT CHAR_LENGTH(MAX(s)), MAX(s) > '' FROM (SELECT REPEAT(k, 50000) AS s FROM 't.csv')",
        [[50000, True]],
    ),
    (
        "SELECT CAST('hello' AS VARCHAR(2)), CAST(k AS CHAR(2)), TRIM(BOTH FROM ' x '),"
        " CAST(ts + INTERVAL '0.5' SECOND AS TIMESTAMP(0) WITH LOCAL TIME ZONE),"
        " JSON_OBJECT(KEY 'a' VALUE JSON_ARRAY(v)) FROM 't.csv' WHERE v = 1",
        [["he", "a ", "x", "2024-03-01T10:10:00.000Z", '{"a":[1]}']],
    ),
]


def answer(folder: Path, sql: str, code: int = 0) -> list[list[object]]:
    return [
        list(row.values()) for row in parse_lines(tidemill(folder, "sql", sql, code=code).stdout)
    ]


@pytest.mark.parametrize(("sql", "rows"), ANSWERS)
def test_the_command_gives_the_standard_answer(sql: str, rows: object, tmp_path: Path) -> None:
    (tmp_path / "t.csv").write_text(TABLE)
    assert answer(tmp_path, sql) == rows


def test_an_empty_file_has_a_count_of_zero(tmp_path: Path) -> None:
    (tmp_path / "t.jsonl").write_text("")
    assert answer(tmp_path, "SELECT COUNT(*) FROM 't.jsonl'") == [[0]]


def test_a_long_text_survives_the_final_sort(tmp_path: Path) -> None:
    (tmp_path / "t.csv").write_text(TABLE)
    sql = "SELECT REPEAT(k, 50000) FROM 't.csv' WHERE v > 0 ORDER BY v"
    assert answer(tmp_path, sql) == [["a" * 50000]] * 2


def test_one_row_joins_more_rows_than_one_item_may_emit(tmp_path: Path) -> None:
    (tmp_path / "many.csv").write_text("k,n\n" + "".join(f"a,{n}\n" for n in range(800)))
    (tmp_path / "one.csv").write_text(f"k,text\na,{'x' * 100_000}\nb,y\n")
    for tables in ["'many.csv' m FULL JOIN 'one.csv' o", "'one.csv' o FULL JOIN 'many.csv' m"]:
        sql = f"SELECT COUNT(*), SUM(n), CHAR_LENGTH(MIN(text)) FROM {tables} ON m.k = o.k"
        assert answer(tmp_path, sql) == [[801, sum(range(800)), 100_000]]


def test_a_pair_that_fails_costs_only_that_pair(tmp_path: Path) -> None:
    divisors = [{"k": "a", "d": d} for d in (2, 0, 5)]
    sql = "SELECT d FROM a JOIN b ON a.k = b.k AND v / d > 1"
    job = job_on(tmp_path, sql, a=divisors, b=[{"k": "a", "v": 10}])
    assert "1 dead" in job.run()
    assert result(job) == [(2,), (5,)]


def test_an_element_that_fails_costs_only_that_element(tmp_path: Path) -> None:
    sql = "SELECT 10 / x FROM (SELECT DISTINCT xs FROM t) CROSS JOIN UNNEST(xs) AS u(x)"
    job = job_on(tmp_path, sql, t=[{"xs": [10]}, {"xs": [1, 0, 2]}])
    assert "1 dead" in job.run()
    assert [row["10 / x"] for row in job.rows()] == [1, 10, 5]


def test_a_version_that_lags_is_waited_for(tmp_path: Path) -> None:
    sql = (
        "WITH v AS (SELECT r.k, r.ts, r.rate FROM r JOIN c ON r.k = c.k"
        " AND c.ts BETWEEN r.ts AND r.ts + INTERVAL '6' SECOND)"
        " SELECT v.rate FROM o JOIN v FOR SYSTEM_TIME AS OF o.ts ON o.k = v.k"
    )
    rates = [event(1, k="a", rate=1), event(10, k="a", rate=2)]
    confirmations = [event(2, k="a"), event(15, k="a")]
    job = job_on(tmp_path, sql, r=rates, c=confirmations, o=[event(12, k="a")])
    job.run()
    assert result(job) == [(2,)]


def test_a_limit_does_not_expire(tmp_path: Path) -> None:
    job = job_on(tmp_path, "SELECT v FROM t LIMIT 1", t=[event(0, v=1), event(60, v=2)])
    job.set("operators.query", state_ttl="5s")
    job.run()
    assert result(job) == [(1,)]


def change(before: Row | None, after: Row | None) -> Row:
    op = "u" if before and after else "d" if before else "c"
    return {"op": op, "before": before, "after": after}


def job_on_changes(folder: Path, sql: str, changes: list[Row]) -> Job:
    job = job_on(folder, sql, t=changes)
    job.set("sources.t", format="debezium-json", schema={"k": "STRING", "v": "BIGINT"})
    return job


def test_a_delete_with_only_its_primary_key_is_a_dead_letter(tmp_path: Path) -> None:
    changes = [change(None, {"id": 1, "k": "a", "v": 5}), change({"id": 1}, None)]
    job = job_on_changes(tmp_path, "SELECT k, SUM(v) FROM t GROUP BY k", changes)
    assert "1 dead" in job.run()
    assert "REPLICA IDENTITY FULL" in job.text("dead.jsonl")


def test_a_sum_recovers_from_an_overflow(tmp_path: Path) -> None:
    large = {"k": "a", "v": 9 * 10**18}
    changes = [change(None, large), change(None, large), change(large, None)]
    job = job_on_changes(tmp_path, "SELECT COUNT(*), SUM(v) FROM t", changes)
    assert "1 dead" in job.run()
    assert result(job) == [(1, large["v"])]


UNION = "SELECT SUM(v) FROM (SELECT v FROM t WHERE v < 0 UNION ALL SELECT {} FROM t)"
SELF_JOIN = "SELECT SUM({}.v) FROM t l JOIN t r ON l.k = r.k AND l.v < r.v"


@pytest.mark.parametrize(
    ("old", "new"),
    [(UNION.format("v"), UNION.format("v * 2")), (SELF_JOIN.format("l"), SELF_JOIN.format("r"))],
)
def test_an_edit_that_would_misread_state_is_refused(old: str, new: str, tmp_path: Path) -> None:
    job = job_on_changes(tmp_path, old, [change(None, {"k": "a", "v": v}) for v in (1, 2)])
    job.run("--until-idle")
    (tmp_path / "query.sql").write_text(new)
    assert "--drop-state" in tidemill(tmp_path, "run", "--until-idle", code=1).stderr


def test_an_edit_of_a_query_that_another_aggregates_is_refused(tmp_path: Path) -> None:
    job = job_on_changes(tmp_path, "SELECT SUM(v) FROM up", [change(None, {"k": "a", "v": 1})])
    job.set("operators.up", sql="SELECT v FROM t")
    job.run("--until-idle")
    job.set("operators.up", sql="SELECT v * 100 AS v FROM t")
    assert "--drop-state" in tidemill(tmp_path, "run", "--until-idle", code=1).stderr


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT a.v FROM 't.jsonl' a JOIN 't.jsonl' b"
        " ON b.ts > a.ts AND b.ts <= a.ts + INTERVAL '1' MINUTE",
        "SELECT v FROM 't.jsonl' ORDER BY ts",
    ],
)
def test_a_followed_query_finds_its_time_field(sql: str, tmp_path: Path) -> None:
    (tmp_path / "t.jsonl").write_text(lines([{"ts": "2024-03-01T10:00:00Z", "v": 1}]))
    tidemill(tmp_path, "sql", "--follow", "--save", "job", sql)
    assert f"field = {json.dumps('ts')}" in (tmp_path / "job/pipeline.toml").read_text()


def test_a_mini_batch_merges_changes_and_keeps_the_result(tmp_path: Path) -> None:
    rows = [{"k": "a", "v": v} for v in range(100)]
    gone = {"k": "b", "v": 1}
    changes = [change(None, row) for row in [gone, *rows]] + [change(gone, None)]
    job = job_on_changes(tmp_path, "SELECT k, SUM(v) FROM t GROUP BY k", changes[:50])
    job.run("--until-idle")
    before = len(job.rows())
    job.set("operators.query", mini_batch="1000d")
    job.append("t.jsonl", lines(changes[50:]))
    job.run()
    assert [row["op"] for row in job.rows()[before:]] == ["u", "d"]
    assert result(job) == [("a", sum(range(100)))]


def test_distinct_calls_share_a_large_set(tmp_path: Path) -> None:
    rows = [(n * 7919 % 5003, n % 10) for n in range(20_000)]
    (tmp_path / "t.csv").write_text("v,m\n" + "".join(f"{v},{m}\n" for v, m in rows))
    calls = [f"COUNT(DISTINCT v) FILTER (WHERE m <= {m})" for m in range(10)]
    calls.append("COUNT(DISTINCT REPEAT(CAST(v AS STRING), 9))")
    counts = [len({v for v, m in rows if m <= limit}) for limit in [*range(10), 9]]
    assert answer(tmp_path, f"SELECT {', '.join(calls)} FROM 't.csv'") == [counts]
