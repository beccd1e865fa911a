"""Tidemill's SQL alone: a window beside the `window` example, and the time to a first answer."""

import glob
import json
import os
import shutil
from statistics import median

from ..bench_job import BenchJob, toml_string
from ..expected import WrongOutput
from ..measure import CHECKPOINT_INTERVAL_SECONDS, Cost
from ..sql.summary import Summary, difference, summarise
from ..tidemill import ENDING
from .rows import Rows, spread, spread_ms

WINDOW_RUNS = 3
WINDOW_SETTINGS = """inputs = ["bids"]
key = "auction"
config = { kind = "tumbling", size = "10s", \
aggregates = { n = "count", peak = "max(price)", total = "sum(price)" } }"""
# Its columns have the names and types that the example writes.
WINDOW_QUERY = """
SELECT
  CAST(auction AS STRING) AS `key`,
  EXTRACT(EPOCH FROM window_start) * 1000 AS `start`,
  EXTRACT(EPOCH FROM window_end) * 1000 AS `end`,
  COUNT(*) AS n, MAX(price) AS peak, SUM(price) AS total
FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
GROUP BY auction, window_start, window_end
"""

ANSWER_RUNS = 9
ANSWER_ROWS = 1000
ANSWER_SHOPS = 5


def window(job: BenchJob, scale: int) -> Rows:
    records = max(1, scale // 2)
    path = toml_string(glob.escape(str(job.bids(records))))
    start = f'name = "bench"\n[sources.bids]\npath = {path}\ntime = {{ field = "date_time" }}\n'
    ending = ENDING.format(inputs='["job"]', interval=CHECKPOINT_INTERVAL_SECONDS)
    module = toml_string(str(job.operators / "window.wasm"))
    operators = {
        "in Wasm": f"module = {module}\n{WINDOW_SETTINGS}",
        "in SQL": f"sql = {toml_string(WINDOW_QUERY)}",
    }
    costs: dict[str, list[Cost]] = {title: [] for title in operators}
    summaries = []
    # The first round fills the compile cache and the page cache, and does not count.
    for _ in range(1 + WINDOW_RUNS):
        for title, operator in operators.items():
            job.pipeline.write_text(f"{start}[operators.job]\n{operator}{ending}", encoding="utf-8")
            cost, summary = _run_afresh(job)
            costs[title].append(cost)
            summaries.append(summary)
            if found := difference(summaries[0], summary):
                raise WrongOutput(f"the windows {title} are not those of the first run: {found}")
    for title, (_, *timed) in costs.items():
        cpu = median(cost.cpu_seconds for cost in timed)
        result = f"{spread([cost.seconds for cost in timed])}, {cpu:.1f} s of CPU"
        yield f"A tumbling window over {records:,} bids, {title}", result


def _run_afresh(job: BenchJob) -> tuple[Cost, Summary]:
    os.sync()
    cost = job.run()
    summary = summarise(job.generator, [job.output])
    shutil.rmtree(job.home)
    job.output.unlink()
    return cost, summary


def answer(job: BenchJob, _scale: int) -> Rows:
    orders = [(f"shop-{number % ANSWER_SHOPS}", number) for number in range(ANSWER_ROWS)]
    job.feed(["shop,cents\n", *(f"{shop},{cents}\n" for shop, cents in orders)], "orders.csv")
    path = glob.escape(str(job.folder / "orders.csv")).replace("'", "''")
    query = f"SELECT shop, SUM(cents) AS total FROM '{path}' GROUP BY shop"
    seconds = []
    for _ in range(ANSWER_RUNS):
        os.sync()
        seconds.append(job.measure("sql", query).seconds)
        expect_shop_totals((job.folder / "stdout").read_text(encoding="utf-8"), orders)
    yield f"`tidemill sql`, a sum by key over {ANSWER_ROWS:,} rows of CSV", spread_ms(seconds)


def expect_shop_totals(printed: str, orders: list[tuple[str, int]]) -> None:
    totals: dict[str, int] = {}
    for shop, cents in orders:
        totals[shop] = totals.get(shop, 0) + cents
    found = sorted((row["shop"], row["total"]) for row in map(json.loads, printed.splitlines()))
    if found != sorted(totals.items()):
        raise WrongOutput(f"the totals are {found}, and should be {totals}")
