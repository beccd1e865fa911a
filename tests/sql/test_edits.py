"""Each row of "Changing a query" in the SQL reference, by `swap` and by a restart."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from comparison import Row
from fixed import event, job_on, lines, result
from job import Job, Settings, tidemill
from live import running, set_query, upgraded_by

COMMANDS = pytest.mark.parametrize("command", ["swap", "run"])

FIRST = [event(0, k="a", n=1), event(1, k="b", n=2), event(2, k="a", n=3)]
SECOND = [event(3, k="a", n=5), event(4, k="b", n=20), event(5, k="c", n=2)]
THIRD = [event(6, k="a", n=7), event(7, k="c", n=7), event(8, k="a", n=9)]
# It closes every window.
LAST = [event(600, k="z", n=0)]

TOTALS = "SELECT k, sum(n) AS total FROM t GROUP BY k"
WINDOWS = """SELECT k, sum(n) AS total
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY k, window_start, window_end"""
OVER = "SELECT k, sum(n) OVER (PARTITION BY k ORDER BY ts) AS total FROM t"
JOIN = "SELECT x.n, y.n AS m FROM t x JOIN t y ON x.k = y.k AND x.n < y.n"
TOP = """SELECT k, n FROM (
SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY n DESC) AS place FROM t) WHERE place <= 2"""
LARGE = f"WITH sums AS ({TOTALS}) SELECT sum(total) AS large FROM sums WHERE total > 3"


@dataclass
class Edit:
    sql: str
    # Each key in the query is replaced by its value.
    words: dict[str, str] = field(default_factory=dict)
    old: Settings = field(default_factory=dict)
    new: Settings = field(default_factory=dict)

    def job(self, folder: Path, rows: list[Row]) -> Job:
        job = job_on(folder, self.sql, t=rows)
        job.set("operators.query", **self.old)
        return job

    def apply(self, job: Job) -> None:
        sql = self.sql
        for old, new in self.words.items():
            assert old in sql
            sql = sql.replace(old, new)
        _configure(job, sql, self.new)

    def revert(self, job: Job) -> None:
        _configure(job, self.sql, self.old)


def _configure(job: Job, sql: str, settings: Settings) -> None:
    set_query(job, sql)
    job.sections["operators.query"] = {"sql_file": "query.sql"}
    job.set("operators.query", **settings)


def drop_flags(refusal: str) -> list[str]:
    """The flags that a refusal asks for, without its offer to drop the whole query."""
    names = re.findall(r"--drop-state ([\w.-]+)", refusal.split("; `--drop-state")[0])
    assert names, f"the refusal names no flag:\n{refusal}"
    return [f"--drop-state={name}" for name in dict.fromkeys(names)]


# The rows are the result of FIRST, the edit, SECOND and LAST.
KEPT = {
    "where": (Edit(TOTALS, {"GROUP": "WHERE n > 3 GROUP"}), [("a", 9), ("b", 22)]),
    "select list": (
        Edit(TOTALS, {"sum(n)": "sum(n) * 10"}),
        [("a", 90), ("b", 220), ("c", 20), ("z", 0)],
    ),
    "having": (Edit(TOTALS, {"BY k": "BY k HAVING sum(n) > 10"}), [("b", 22)]),
    "after a window": (
        Edit(WINDOWS, {"k, sum(n)": "upper(k) AS k2, -sum(n)", "_end": "_end HAVING sum(n) > 2"}),
        [("A", -9), ("B", -22)],
    ),
    "after OVER": (
        Edit(OVER, {"sum(n)": "100 + sum(n)"}),
        [("a", 1), ("a", 104), ("a", 109), ("b", 122), ("b", 2), ("c", 102)],
    ),
    "after a join": (
        Edit(JOIN, {"y.n AS m": "y.n * 10 AS m"}),
        [(1, 3), (1, 50), (2, 200), (3, 50)],
    ),
    # The keys have expired by the time of LAST, but nothing is taken back.
    "new ttl": (
        Edit(TOTALS, new={"state_ttl": "1m"}),
        [("a", 9), ("b", 22), ("c", 2), ("z", 0)],
    ),
    "other ttl": (
        Edit(JOIN, old={"state_ttl": "1m"}, new={"state_ttl": "1h"}),
        [(1, 3), (1, 5), (2, 20), (3, 5)],
    ),
}

REFUSED = {
    "new aggregate": Edit(TOTALS, {"total": "total, max(n) AS most"}),
    "fewer aggregates": Edit(TOTALS.replace("k,", "k, max(n) AS most,"), {"max(n) AS most,": ""}),
    "other aggregate": Edit(TOTALS, {"sum(n)": "sum(n + 1)"}),
    "other key": Edit(TOTALS, {"SELECT k": "SELECT upper(k) AS u", "BY k": "BY upper(k)"}),
    "other window": Edit(WINDOWS, {"'1' MINUTE": "'2' MINUTE"}),
    "join's column": Edit(JOIN, {"AS m": "AS m, y.ts"}),
    "Top-N's column": Edit(TOP, {"k, n FROM": "k, n, ts FROM"}),
    "between updating parts": Edit(LARGE, {"total > 3": "total > 8"}),
    "after an updating part": Edit(LARGE, {"AS large": "AS large, max(total) AS most"}),
    "zone": Edit(WINDOWS, new={"zone": "Asia/Tokyo"}),
    "no ttl": Edit(TOTALS, old={"state_ttl": "1h"}),
    "CTE's name": Edit(f"WITH sums AS ({TOTALS}) SELECT * FROM sums", {"sums": "totals"}),
    "alias": Edit(JOIN, {"t y": "t w", "y.": "w."}),
}


@COMMANDS
@pytest.mark.parametrize("name", KEPT)
def test_an_edit_keeps_state_that_means_the_same(name: str, command: str, tmp_path: Path) -> None:
    edit, expected = KEPT[name]
    job = edit.job(tmp_path, FIRST)
    with upgraded_by(command, job) as live:
        edit.apply(job)
        assert "keeps its state" in live.upgrade()
        live.feed(SECOND + LAST)
    assert result(job) == expected
    assert not job.text("dead.jsonl")


@COMMANDS
@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_edit_changes_nothing_until_its_state_is_dropped(
    name: str, command: str, tmp_path: Path
) -> None:
    edit = REFUSED[name]
    job = edit.job(tmp_path / "job", FIRST)
    with upgraded_by(command, job) as live:
        edit.apply(job)
        flags = drop_flags(live.upgrade(code=1))
        edit.revert(job)
        live.feed(SECOND)
        edit.apply(job)
        live.upgrade(*flags)
        live.feed(THIRD + LAST)

    old = edit.job(tmp_path / "old", FIRST + SECOND)
    old.run("--until-idle")
    new = edit.job(tmp_path / "new", THIRD + LAST)
    edit.apply(new)
    new.run("--until-idle")
    assert new.rows()
    assert job.rows() == old.rows() + new.rows()


def test_a_part_that_takes_rows_back_is_dropped_with_the_part_that_it_feeds(tmp_path: Path) -> None:
    job = job_on(tmp_path, LARGE, t=FIRST)
    job.run("--until-idle")
    set_query(job, LARGE.replace("AS large", "AS many"))
    refusal = tidemill(tmp_path, "run", "--drop-state", "query--aggregate", code=1).stderr
    assert "would take back rows" in refusal
    assert "--drop-state=query--sums-aggregate" in drop_flags(refusal)


def test_renaming_the_operator_is_refused_until_its_state_is_dropped(tmp_path: Path) -> None:
    job = job_on(tmp_path, TOTALS, t=FIRST)
    job.run("--until-idle")
    job.sections["operators.renamed"] = job.sections.pop("operators.query")
    job.set("sinks.out", inputs=["renamed"])
    job.append("t.jsonl", lines(SECOND))
    flags = drop_flags(tidemill(tmp_path, "run", code=1).stderr)
    job.run(*flags)
    assert job.rows()[len(FIRST)] == {"op": "c", "before": None, "after": {"k": "a", "total": 5}}


@COMMANDS
def test_a_groups_row_changes_only_with_its_next_row_and_an_edit_can_be_undone(
    command: str, tmp_path: Path
) -> None:
    edit = Edit(TOTALS, {"sum(n)": "sum(n) * 10"})
    job = edit.job(tmp_path, FIRST)
    with upgraded_by(command, job) as live:
        edit.apply(job)
        live.upgrade()
        live.feed([event(3, k="a", n=1), event(3, k="c", n=1)])
        edit.revert(job)
        live.upgrade()
        live.feed([event(4, k="a", n=1)])
    assert result(job) == [("a", 6), ("b", 2), ("c", 10)]


@COMMANDS
def test_a_new_ttl_starts_with_a_keys_next_row(command: str, tmp_path: Path) -> None:
    job = job_on(tmp_path, TOTALS, t=FIRST)
    with upgraded_by(command, job) as live:
        job.set("operators.query", state_ttl="1m")
        live.upgrade()
        live.feed([event(3, k="a", n=1), *LAST, event(601, k="a", n=1), event(601, k="b", n=1)])
    assert [row["after"] for row in job.rows()[-2:]] == [
        {"k": "a", "total": 1},
        {"k": "b", "total": 3},
    ]


@COMMANDS
def test_one_part_is_dropped_or_added_while_the_others_keep_their_state(
    command: str, tmp_path: Path
) -> None:
    def union(*calls: str) -> str:
        parts = [
            f"{call}s AS (SELECT '{call}' AS f, {call}(n) AS v FROM t WHERE k = 'a')"
            for call in calls
        ]
        selects = " UNION ALL ".join(f"SELECT * FROM {call}s" for call in calls)
        return f"WITH {', '.join(parts)} {selects}"

    job = job_on(tmp_path, union("sum", "min"), t=FIRST)
    with upgraded_by(command, job) as live:
        set_query(job, union("max", "sum", "min"))
        live.upgrade()
        live.feed(SECOND)
        set_query(job, union("max", "sum"))
        flags = drop_flags(live.upgrade(code=1))
        assert len(flags) == 1 and "mins" in flags[0]
        live.upgrade(*flags)
        live.feed(THIRD)
    assert result(job) == [("max", 9), ("min", 1), ("sum", 25)]


def test_a_swap_that_fails_its_trial_loses_and_repeats_nothing(tmp_path: Path) -> None:
    job = job_on(tmp_path, TOTALS, t=FIRST)
    with running(job) as live, ThreadPoolExecutor() as pool:
        set_query(job, TOTALS.replace("sum(n)", "100 / (sum(n) - 22)"))
        swap = pool.submit(tidemill, tmp_path, "swap", "--trial", "5m", code=1)
        live.status_when(lambda status: swap.done() or status["trial"])
        live.feed(SECOND)
        assert "failed its trial" in swap.result().stderr
        live.feed(THIRD)
    assert result(job) == [("a", 25), ("b", 22), ("c", 9)]
    assert len(job.rows()) == 9
    assert not job.text("dead.jsonl")


def test_a_swaps_savepoint_brings_back_the_state_that_it_dropped(tmp_path: Path) -> None:
    edit = REFUSED["other aggregate"]
    job = edit.job(tmp_path, FIRST)
    with running(job) as live:
        edit.apply(job)
        live.upgrade("--drop-state", "query", "--savepoint", "before")
        live.feed(SECOND)
    edit.revert(job)
    job.run("--from-savepoint", "before", "--rewind", "--until-idle")
    assert [row["after"]["total"] for row in job.rows()] == [1, 2, 4, 6, 21, 3, 9, 22, 2]
