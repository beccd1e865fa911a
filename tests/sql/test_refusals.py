"""What Tidemill cannot run is refused by name before anything runs. No clause is ignored."""

from pathlib import Path

import pytest

from fixed import event, job_on
from job import tidemill

ROWS = [event(1, k="a", v=1, tags=["x"]), event(2, k="b", v=2, tags=[])]
TUMBLE = "TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))"

# Each has a query, and words that the message must have.
STATEMENTS = [
    ("INSERT INTO u SELECT k FROM t", "INSERT"),
    ("WITH q AS (SELECT k FROM t) INSERT INTO u SELECT k FROM q", "INSERT"),
    ("UPDATE t SET v = 1", "UPDATE"),
    ("WITH q AS (SELECT k FROM t) UPDATE t SET v = 1", "UPDATE"),
    ("DELETE FROM t", "DELETE"),
    ("WITH q AS (DELETE FROM t) SELECT * FROM q", "DELETE"),
    ("CREATE TABLE u (k STRING)", "CREATE"),
    ("EXPLAIN SELECT k FROM t", "EXPLAIN"),
    ("SELECT k FROM t; SELECT v FROM t", "second statement"),
]

QUERY_CLAUSES = [
    ("WITH RECURSIVE q AS (SELECT k FROM t) SELECT k FROM q", "RECURSIVE"),
    ("SELECT k FROM t FOR UPDATE", "FOR UPDATE"),
    ("SELECT k FROM t FOR SHARE", "FOR"),
    ("SELECT k FROM t FOR JSON AUTO", "FOR"),
    ("SELECT k FROM t FOR XML RAW", "FOR"),
    ("SELECT k FROM t ORDER BY v FETCH FIRST 1 ROWS WITH TIES", "WITH TIES"),
    ("SELECT k FROM t ORDER BY v FETCH FIRST 10 PERCENT ROWS ONLY", "PERCENT"),
    ("SELECT k FROM t ORDER BY v LIMIT v", "LIMIT"),
    ("SELECT k FROM t LIMIT 1 BY k", "BY"),
    ("SELECT k FROM t ORDER BY v WITH FILL LIMIT 1", "WITH"),
    ("SELECT k FROM t SETTINGS threads = 1", "SETTINGS"),
    ("SELECT k FROM t UNION ALL BY NAME SELECT k FROM t", "BY NAME"),
]

SELECT_CLAUSES = [
    ("SELECT /*+ STATE_TTL('t' = '1d') */ k FROM t", "hint"),
    ("SELECT k FROM t ORDER BY 'v' LIMIT 1", "constant text"),
    ("SELECT COUNT(*) FROM t GROUP BY 'k'", "constant text"),
    ("SELECT DISTINCT ON (k) k, v FROM t", "DISTINCT ON"),
    ("SELECT TOP 1 k FROM t", "TOP"),
    ("SELECT k INTO u FROM t", "INTO"),
    ("SELECT k FROM t LATERAL VIEW explode(tags) e AS tag", "LATERAL VIEW"),
    ("SELECT k FROM t PREWHERE v > 1", "PREWHERE"),
    ("SELECT k FROM t CLUSTER BY k", "CLUSTER BY"),
    ("SELECT k FROM t DISTRIBUTE BY k", "DISTRIBUTE BY"),
    ("SELECT k FROM t SORT BY k", "SORT BY"),
    ("SELECT k FROM t START WITH v = 1 CONNECT BY v = 2", "CONNECT BY"),
    ("SELECT * REPLACE (v + 1 AS v) FROM t", "REPLACE"),
    ("SELECT * RENAME (v AS w) FROM t", "RENAME"),
    ("SELECT k, COUNT(*) FROM t GROUP BY GROUPING SETS ((k), ())", "GROUPING SETS"),
    ("SELECT k, COUNT(*) FROM t GROUP BY ROLLUP (k)", "ROLLUP"),
    ("SELECT k, COUNT(*) FROM t GROUP BY CUBE (k)", "CUBE"),
    ("SELECT k, COUNT(*) FROM t GROUP BY k WITH ROLLUP", "WITH"),
]

TABLES = [
    (
        "SELECT * FROM t MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES A.v AS v"
        " PATTERN (A) DEFINE A AS A.v > 0)",
        "MATCH_RECOGNIZE",
    ),
    ("SELECT * FROM t PIVOT (SUM(v) FOR k IN ('a', 'b'))", "PIVOT"),
    ("SELECT * FROM t UNPIVOT (x FOR name IN (v))", "UNPIVOT"),
    ("SELECT * FROM t UNPIVOT INCLUDE NULLS (x FOR name IN (v))", "UNPIVOT"),
    ("SELECT k FROM t TABLESAMPLE BERNOULLI (50)", "TABLESAMPLE"),
    ("SELECT k FROM (SELECT k FROM t) AS q TABLESAMPLE BERNOULLI (50)", "TABLESAMPLE"),
    ("SELECT k FROM t WITH (NOLOCK)", "hint"),
    ("SELECT k FROM t WITH ORDINALITY", "ORDINALITY"),
    ("SELECT k FROM t(1)", "table function"),
    ("SELECT k FROM t FOR SYSTEM_TIME AS OF TIMESTAMP '2024-03-01 00:00:00'", "SYSTEM_TIME"),
    ("SELECT k FROM t AT(TIMESTAMP => '2024-03-01')", "AT"),
    ("SELECT * FROM t AS q (ts TIMESTAMP, k INT, v INT, tags INT)", "type"),
    ("SELECT k FROM t CROSS JOIN UNNEST(tags) AS u (tag) WITH OFFSET", "WITH"),
    ("SELECT * FROM t, JSON_TABLE(k, '$' COLUMNS (x INT PATH '$'))", "JSON_TABLE"),
    ("SELECT a.k FROM t a, LATERAL (SELECT v FROM t WHERE k = a.k) b", "LATERAL"),
    ("SELECT a.k FROM t a CROSS APPLY t b", "APPLY"),
    ("SELECT a.k FROM t a OUTER APPLY t b", "APPLY"),
    ("SELECT a.k FROM t a ASOF JOIN t b MATCH_CONDITION (a.ts >= b.ts) ON a.k = b.k", "ASOF"),
    ("SELECT a.k FROM t a RIGHT SEMI JOIN t b ON a.k = b.k", "SEMI"),
    ("SELECT a.k FROM t a GLOBAL JOIN t b ON a.k = b.k", "GLOBAL"),
    ("SELECT * FROM TABLE(SLIDE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))", "SLIDE"),
    (f"SELECT * FROM {TUMBLE.replace('TABLE t', 'TABLE t PARTITION BY k')}", "PARTITION BY"),
    (f"SELECT * FROM {TUMBLE.replace('(ts)', '(v)')}", "`v`"),
]

CALLS = [
    ("SELECT JSON_VALUE(k, '$.a' DEFAULT 'x' ON EMPTY) FROM t", "ON EMPTY"),
    ("SELECT CAST(ts AS TIMESTAMP(1)) FROM t", "TIMESTAMP(1)"),
    ("SELECT SUM(v ORDER BY k) FROM t", "ORDER BY"),
    ("SELECT SUM(v LIMIT 1) FROM t", "LIMIT"),
    ("SELECT SUM(v) WITHIN GROUP (ORDER BY k) FROM t", "WITHIN GROUP"),
    ("SELECT UPPER(DISTINCT k) FROM t", "DISTINCT"),
    ("SELECT UPPER(k) FILTER (WHERE v > 1) FROM t", "FILTER"),
    ("SELECT UPPER(k) IGNORE NULLS FROM t", "NULLS"),
    ("SELECT UPPER(k ORDER BY v) FROM t", "ORDER BY"),
    ("SELECT UPPER(k) OVER (ORDER BY ts) FROM t", "UPPER"),
    ("SELECT COALESCE(DISTINCT k, 'a') FROM t", "DISTINCT"),
    ("SELECT LEFT(length => 1, text => k) FROM t", "name"),
    ('SELECT k COLLATE "de_DE" FROM t', "COLLATE"),
    ("SELECT CAST(ts AS STRING FORMAT 'YYYY') FROM t", "FORMAT"),
    ("SELECT k FROM t WHERE v = ?", "?"),
    ("SELECT k FROM t WHERE k LIKE ANY ('a', 'b')", "ANY"),
]

OVER = [
    (
        "SELECT SUM(v) OVER (ORDER BY ts ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) FROM t",
        "FOLLOWING",
    ),
    ("SELECT SUM(v) OVER (ORDER BY ts GROUPS 1 PRECEDING) FROM t", "GROUPS"),
    ("SELECT SUM(v) OVER (ORDER BY ts DESC) FROM t", "DESC"),
    ("SELECT SUM(v) OVER (ORDER BY v) FROM t", "ORDER BY"),
    ("SELECT LAG(v) FILTER (WHERE v > 1) OVER (ORDER BY ts) FROM t", "FILTER"),
    ("SELECT LAG(DISTINCT v) OVER (ORDER BY ts) FROM t", "DISTINCT"),
    ("SELECT NTILE(2) OVER (ORDER BY ts) FROM t", "NTILE"),
]

UNSUPPORTED = STATEMENTS + QUERY_CLAUSES + SELECT_CLAUSES + TABLES + CALLS + OVER


def nested(template: str, innermost: str, levels: int) -> str:
    before, after = template.split("@")
    return before * levels + innermost + after * levels


def chain_of_ctes(template: str, count: int) -> str:
    ctes = [f"q{n + 1} AS ({template.replace('@', f'q{n}')})" for n in range(count)]
    return f"WITH q0 AS (SELECT k, v FROM t), {', '.join(ctes)} SELECT v FROM q{count}"


TOO_LARGE = {
    "bytes": f"SELECT '{'x' * 300_000}' FROM t",
    "brackets": f"SELECT {nested('(@)', 'v', 10_000)} FROM t",
    "calls": f"SELECT {nested('ABS(@)', 'v', 10_000)} FROM t",
    "casts": f"SELECT {nested('CAST(@ AS INT)', 'v', 5000)} FROM t",
    "cases": f"SELECT {nested('CASE WHEN v > 0 THEN @ END', 'v', 5000)} FROM t",
    "negations": f"SELECT k FROM t WHERE {'NOT ' * 50_000} v > 0",
    "a chain of operators": f"SELECT v{'+v' * 100_000} FROM t",
    "a chain of tests": f"SELECT v{' IS NULL' * 30_000} FROM t",
    "a chain of subscripts": f"SELECT tags{'[1]' * 60_000} FROM t",
    "types": f"SELECT CAST(NULL AS {nested('ARRAY<@ >', 'INT', 20_000)}) FROM t",
    "subqueries": nested("SELECT v FROM (@)", "SELECT v FROM t", 5000),
    "brackets round a table": f"SELECT v FROM {nested('(@)', 't', 5000)}",
    "unions": " UNION ALL ".join(["SELECT v FROM t"] * 9000),
    "joins": "SELECT t.v FROM t" + "".join(f" JOIN t a{n} ON a{n}.k = t.k" for n in range(3000)),
    "aggregates": chain_of_ctes("SELECT k, SUM(v) AS v FROM @ GROUP BY k", 1000),
    "rows that double": chain_of_ctes("SELECT k, v FROM @ UNION ALL SELECT k, v FROM @", 60),
    "windows for each row": "SELECT COUNT(*) FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts),"
    " INTERVAL '1' SECOND, INTERVAL '99' DAY)) GROUP BY window_start, window_end",
}


def refusal(folder: Path, sql: str) -> str:
    """The message of `check`, without its excerpt of the query, which would have any word."""
    job_on(folder, sql, t=ROWS)
    message = tidemill(folder, "check", code=2).stderr
    return "\n".join(
        line for line in message.splitlines() if sql[:40] not in line and "|" not in line
    )


@pytest.mark.parametrize(("sql", "name"), UNSUPPORTED)
def test_an_unsupported_construct_is_refused_by_name(sql: str, name: str, tmp_path: Path) -> None:
    assert name in refusal(tmp_path, sql)


@pytest.mark.parametrize("what", TOO_LARGE)
def test_a_query_past_a_limit_is_refused_with_that_limit(what: str, tmp_path: Path) -> None:
    message = refusal(tmp_path, TOO_LARGE[what])
    assert "limit" in message
    assert len(message) < 1000


def test_a_refused_query_does_not_run(tmp_path: Path) -> None:
    job_on(tmp_path, "SELECT TOP 1 k FROM t", t=ROWS)
    tidemill(tmp_path, "run", code=2)
    assert not (tmp_path / "out.jsonl").exists()
    assert tidemill(tmp_path, "sql", "SELECT TOP 1 k FROM 't.jsonl'", code=2).stdout == ""
