"""A query is an operator like any other to savepoints, `state`, `status` and `rehearse`."""

from hashlib import sha256
from pathlib import Path

from fixed import event, job_on, lines, result
from job import Job, parse_lines, tidemill
from live import running, set_query

FIRST = [event(0, k="a", n=1), event(1, k="b", n=2), event(2, k="a", n=3)]
SECOND = [event(61, k="a", n=5), event(62, k="b", n=20), event(63, k="c", n=2)]

TOTALS = "SELECT k, sum(n) AS total FROM t GROUP BY k"
WINDOWS = """SELECT k, sum(n) AS total
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY k, window_start, window_end"""


def saved_after_first(folder: Path, sql: str) -> Job:
    job = job_on(folder, sql, t=FIRST)
    job.run("--until-idle", "--workers", "1")
    tidemill(folder, "savepoint", "--to", "saved")
    job.append("t.jsonl", lines(SECOND))
    return job


def test_a_running_jobs_savepoint_is_restored_with_more_workers(tmp_path: Path) -> None:
    job = job_on(tmp_path, WINDOWS, t=FIRST)
    with running(job, "--workers", "1") as live:
        tidemill(tmp_path, "savepoint", "--to", "saved")
        live.feed(SECOND)
    job.reset()
    job.set("sources.t", follow=False)
    assert " 3 in, 5 out" in job.run("--from-savepoint", "saved", "--workers", "4")
    assert result(job) == [("a", 4), ("a", 5), ("b", 2), ("b", 20), ("c", 2)]


def test_status_and_state_get_show_a_running_querys_parts(tmp_path: Path) -> None:
    job = job_on(tmp_path, WINDOWS, t=FIRST)
    with running(job) as live:
        live.feed([*SECOND, event(3, k="a", n=100)])
        status = live.status_when(lambda status: status["totals"]["read"] == 7)
        assert "query--window" in tidemill(tmp_path, "status").stdout
        get = ("state", "get", "pipeline.toml")
        entries = parse_lines(tidemill(tmp_path, *get, "b", "--only", "query").stdout)
        assert "has no state" in tidemill(tmp_path, *get, "z", code=1).stderr
    assert status["totals"]["late"] == 1
    assert {part["query"] for part in status["operators"]} == {"query"}
    (window,) = (part for part in status["operators"] if part["name"] == "query--window")
    assert (window["late"], window["timers_fired"]) == (1, 2)
    totals, timer = entries
    assert (totals["operator"], totals["value"]["total: sum"]) == ("query--window", 20)
    assert timer["time"] == event(120)["ts"]


def test_an_imported_total_is_the_start_of_the_next_change(tmp_path: Path) -> None:
    job = saved_after_first(tmp_path, TOTALS)
    get = tidemill(tmp_path, "state", "get", "pipeline.toml", "a", "--only", "query.totals")
    (entry,) = parse_lines(get.stdout)
    entry["value"]["total: sum"] = 100
    job.append("repair.jsonl", lines([entry]))
    tidemill(tmp_path, "state", "import", "pipeline.toml", "repair.jsonl")
    job.run()
    assert result(job) == [("a", 105), ("b", 22), ("c", 2)]


def test_rehearse_shows_what_an_edit_changes_and_writes_nothing(tmp_path: Path) -> None:
    job = saved_after_first(tmp_path, WINDOWS)
    rehearse = ("rehearse", "--from-savepoint", "saved")
    assert "sink out: 5 old, 5 new, 0 differ" in tidemill(tmp_path, *rehearse).stdout

    set_query(job, WINDOWS.replace("sum(n)", "least(sum(n), 10)"))
    report = tidemill(tmp_path, *rehearse, code=1).stdout
    assert 'old {"k":"b","total":20}\n  new {"k":"b","total":10}' in report
    assert "sink out: 5 old, 5 new, 1 differ" in report
    assert "state: 6 old, 6 new, 0 differ" in report

    set_query(job, WINDOWS.replace("sum(n)", "max(n)"))
    assert "--drop-state query--window" in tidemill(tmp_path, *rehearse, code=1).stderr
    report = tidemill(tmp_path, *rehearse, "--drop-state", "query", code=1).stdout
    assert "sink out: 5 old, 3 new" in report
    assert not job.text()


def test_operators_before_and_after_a_query_keep_their_state_when_it_is_swapped(
    tmp_path: Path,
) -> None:
    sql = "SELECT 'all' AS label, k, n FROM unseen"
    job = job_on(tmp_path, sql, t=FIRST)
    schema = {"k": "STRING", "n": "BIGINT"}
    dedup = {"module": "builtin:dedup", "key": "n", "config": {"within": "1h"}}
    job.set("operators.unseen", inputs=["t"], schema=schema, **dedup)
    hourly = {"kind": "tumbling", "size": "1h", "aggregates": {"total": "sum(n)"}}
    job.set("operators.hourly", module="builtin:window", inputs=["query"], key="k", config=hourly)
    job.set("sinks.out", inputs=["hourly"])
    with running(job) as live:
        set_query(job, sql.replace("k, n", "k, 10 * n AS n"))
        live.upgrade()
        live.feed([*SECOND, event(7200, k="z", n=0)])
    # The row of `c` repeats an `n` from before the swap.
    assert {row["key"]: row["total"] for row in job.rows()} == {"a": 54, "b": 202}


def test_a_query_that_reads_another_keeps_its_state_only_if_the_rows_mean_the_same(
    tmp_path: Path,
) -> None:
    job = job_on(tmp_path, "SELECT count(*) AS keys, sum(total) FROM totals", t=FIRST)
    job.set("operators.totals", sql=TOTALS)
    with running(job) as live:
        job.set("operators.totals", sql=TOTALS.replace("GROUP", "WHERE n > 2 GROUP"))
        assert "`totals--aggregate` keeps its state" in live.upgrade()
        live.feed(SECOND)
        job.set("operators.totals", sql=TOTALS.replace("sum(n)", "max(n)"))
        assert "--drop-state query--aggregate" in live.upgrade("--drop-state", "totals", code=1)
        live.upgrade("--drop-state", "totals", "--drop-state", "query")
        live.feed([event(64, k="a", n=7), event(65, k="a", n=8)])
    assert result(job) == [(1, 8), (2, 31)]


def test_state_far_larger_than_the_memory_survives_a_swap(tmp_path: Path) -> None:
    """Each row of 100 bytes is stored as 8 KB, which makes 160 MB."""
    count = 20_000
    sql = """WITH wide AS (SELECT id, side, repeat(text, 128) AS text FROM t)
    SELECT a.id, a.text = b.text AS same FROM wide a JOIN wide b
    ON a.id = b.id AND a.side = 0 AND b.side = 1"""
    rows = [{"id": n, "side": 0, "text": sha256(b"%d" % n).hexdigest()} for n in range(count)]
    job = job_on(tmp_path, sql, t=rows)
    with running(job, "--memory", "16MiB") as live:
        set_query(job, sql.replace("a.id,", "-a.id AS id,"))
        assert "keeps its state" in live.upgrade()
        live.feed([{**row, "side": 1} for row in rows[::20]])
        peak_bytes = live.peak_memory_bytes()
    assert job.rows() == [{"id": -n, "same": True} for n in range(0, count, 20)]
    left, _ = parse_lines(tidemill(tmp_path, "state", "list", "--json").stdout)
    assert peak_bytes < left["bytes"] and left["bytes"] > 9 * (16 << 20)
