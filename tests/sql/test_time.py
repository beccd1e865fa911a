"""What DuckDB has no notion of: late rows, processing time, and state that expires."""

import time
from datetime import datetime
from pathlib import Path

import pytest

from fixed import event, job_on, lines, result
from job import tidemill

MINUTE = "DESCRIPTOR(ts), INTERVAL '1' MINUTE"
HOP = "DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '2' MINUTE"
BY_WINDOW = "GROUP BY window_start, window_end"

# The row with 4 comes after every window that could hold it has closed.
ONE_LATE = [event(10, k="a", v=1), event(300, k="a", v=2), event(20, k="a", v=4)]

# Each query, and the values that it gives when it leaves the late row out.
WITHOUT_THE_LATE_ROW = {
    "tumble": (f"SELECT SUM(v) FROM TABLE(TUMBLE(TABLE t, {MINUTE})) {BY_WINDOW}", [1, 2]),
    "hop": (f"SELECT SUM(v) FROM TABLE(HOP(TABLE t, {HOP})) {BY_WINDOW}", [1, 1, 2, 2]),
    "cumulate": (f"SELECT SUM(v) FROM TABLE(CUMULATE(TABLE t, {HOP})) {BY_WINDOW}", [1, 1, 2]),
    "session": (f"SELECT SUM(v) FROM TABLE(SESSION(TABLE t, {MINUTE})) {BY_WINDOW}", [1, 2]),
    "older form": ("SELECT SUM(v) FROM t GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE)", [1, 2]),
    "over": ("SELECT SUM(v) OVER (PARTITION BY k ORDER BY ts) FROM t", [1, 3]),
    "window top-n": (
        "SELECT v FROM (SELECT v, ROW_NUMBER() OVER (PARTITION BY window_start, window_end"
        f" ORDER BY v DESC) AS place FROM TABLE(TUMBLE(TABLE t, {MINUTE}))) WHERE place = 1",
        [1, 2],
    ),
    "before another window": (
        f"WITH q AS (SELECT window_time AS ts, SUM(v) AS v FROM TABLE(TUMBLE(TABLE t, {MINUTE}))"
        f" {BY_WINDOW}, window_time)"
        f" SELECT SUM(v) FROM TABLE(TUMBLE(TABLE q, {MINUTE})) {BY_WINDOW}",
        [1, 2],
    ),
}


@pytest.mark.parametrize("kind", WITHOUT_THE_LATE_ROW)
def test_a_late_row_is_counted_and_goes_to_its_sink(kind: str, tmp_path: Path) -> None:
    sql, values = WITHOUT_THE_LATE_ROW[kind]
    job = job_on(tmp_path, sql, t=ONE_LATE)
    job.set("sinks.late", inputs=["query.late"], path="late.jsonl")
    assert "1 late, 0 dead" in job.run()
    assert result(job) == [(value,) for value in values]
    assert [row["v"] for row in job.rows("late.jsonl")] == [4]


@pytest.mark.parametrize("kind", WITHOUT_THE_LATE_ROW)
def test_a_late_row_with_no_sink_is_a_dead_letter(kind: str, tmp_path: Path) -> None:
    sql, values = WITHOUT_THE_LATE_ROW[kind]
    job = job_on(tmp_path, sql, t=ONE_LATE)
    assert "1 late, 1 dead" in job.run()
    assert result(job) == [(value,) for value in values]
    [letter] = job.rows("dead.jsonl")
    assert "late" in letter["error"]
    assert letter["origin"]["line"] == 3


def test_a_late_row_joins_those_of_its_windows_that_are_open(tmp_path: Path) -> None:
    rows = [event(10, v=1), event(70, v=2), event(20, v=4)]
    job = job_on(tmp_path, WITHOUT_THE_LATE_ROW["hop"][0], t=rows)
    assert "1 late, 0 dead" in job.run()
    assert result(job) == [(1,), (2,), (7,)]


def test_no_row_is_too_late_for_a_query_without_windows(tmp_path: Path) -> None:
    job = job_on(tmp_path, "SELECT k, SUM(v) FROM t GROUP BY k", t=ONE_LATE)
    assert "0 dead" in job.run()
    assert result(job) == [("a", 7)]


TENTH = "INTERVAL '0.1' SECOND"
FIFTH = "INTERVAL '0.2' SECOND"
BOUNDS = "SELECT window_start, window_end, SUM(v) AS total"

# Each query, and in how many windows it puts each row.
BY_THE_CLOCK = {
    "tumble": (f"{BOUNDS} FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(pt), {TENTH})) {BY_WINDOW}", 1),
    "hop": (f"{BOUNDS} FROM TABLE(HOP(TABLE t, DESCRIPTOR(pt), {TENTH}, {FIFTH})) {BY_WINDOW}", 2),
    "cumulate": (
        f"{BOUNDS} FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(pt), {TENTH}, {TENTH})) {BY_WINDOW}",
        1,
    ),
    "session": (f"{BOUNDS} FROM TABLE(SESSION(TABLE t, DESCRIPTOR(pt), {TENTH})) {BY_WINDOW}", 1),
    "older form": (
        f"SELECT TUMBLE_START(pt, {TENTH}) AS window_start, TUMBLE_END(pt, {TENTH}) AS window_end,"
        f" SUM(v) AS total FROM t GROUP BY TUMBLE(pt, {TENTH})",
        1,
    ),
    "PROCTIME() in a CTE": (
        "WITH q AS (SELECT v, PROCTIME() AS clock FROM t)"
        f" {BOUNDS} FROM TABLE(TUMBLE(TABLE q, DESCRIPTOR(clock), {TENTH})) {BY_WINDOW}",
        1,
    ),
}


def seconds(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


@pytest.mark.parametrize("kind", BY_THE_CLOCK)
def test_a_processing_time_window_closes_with_no_more_input(kind: str, tmp_path: Path) -> None:
    sql, windows_per_row = BY_THE_CLOCK[kind]
    job = job_on(tmp_path, sql, t=[{"v": 1}, {"v": 2}])
    job.set("sources.t", follow=True, schema={"pt": "PROCTIME()"})
    job.set("checkpoints", interval="10ms")

    def total() -> int:
        return sum(row["total"] for row in job.rows())

    started_at = time.time()
    with job.started() as process:
        job.wait_until(process, lambda: total() >= 3 * windows_per_row)
        job.append("t.jsonl", lines([{"v": 4}]))
        job.wait_until(process, lambda: total() >= 7 * windows_per_row)
    assert total() == 7 * windows_per_row
    for row in job.rows():
        assert seconds(row["window_start"]) < seconds(row["window_end"])
        assert started_at < seconds(row["window_end"]) <= time.time()


@pytest.mark.parametrize(
    "sql", ["SELECT k, SUM(v) FROM t GROUP BY k", "SELECT a.v FROM t a JOIN t b ON a.k = b.k"]
)
def test_check_warns_of_state_that_has_no_ttl(sql: str, tmp_path: Path) -> None:
    job = job_on(tmp_path, sql, t=ONE_LATE)
    assert "state_ttl" in tidemill(tmp_path, "check").stderr
    job.set("operators.query", state_ttl="1h")
    assert "warning" not in tidemill(tmp_path, "check").stderr


def test_a_group_starts_over_once_its_state_has_expired(tmp_path: Path) -> None:
    rows = [event(0, k="a", v=1), event(50, k="a", v=2), event(100, k="a", v=4)]
    job = job_on(tmp_path, "SELECT k, SUM(v) AS total FROM t GROUP BY k", t=rows)
    job.append("t.jsonl", lines([event(200, k="a", v=8)]))
    job.set("operators.query", state_ttl="1m")
    job.run()
    assert [change["after"]["total"] for change in job.rows()] == [1, 3, 7, 8]


def test_an_expired_row_joins_nothing(tmp_path: Path) -> None:
    left = [event(0, k="a", v=1), event(100, k="a", v=2)]
    right = [event(30, k="a", v=10), event(130, k="a", v=20)]
    job = job_on(tmp_path, "SELECT l.v, r.v AS w FROM l JOIN r ON l.k = r.k", l=left, r=right)
    job.set("operators.query", state_ttl="1m")
    job.run()
    assert result(job) == [(1, 10), (2, 20)]
