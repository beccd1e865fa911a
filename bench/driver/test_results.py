"""The right runs count, and the table and the chart show a loss as a loss."""

import unittest
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from . import chart, report, results
from .measure import Cost
from .results import Results, Run, Scenario, Workload


def run(engine: str, seconds: float, job: str = "q3", add: bool = False, records: int = 100) -> Run:
    return Run(job, engine, not add, Workload(records, 2, 2, 512), {}, Cost(seconds, 1, 1 << 20), 5)


def stored(*lines: Run | Scenario) -> Results:
    with TemporaryDirectory() as folder:
        file = Path(folder, "results.jsonl")
        for line in lines:
            results.append(file, line)
        return results.load(file)


class ResultsTest(unittest.TestCase):
    def test_added_runs_give_a_median(self) -> None:
        more = (run("tidemill", seconds, add=True) for seconds in (2, 9))
        measured = stored(run("tidemill", 1), run("rocksdb", 10), *more)
        self.assertEqual(measured.speedup("q3", "rocksdb"), 5)

    def test_a_new_series_replaces_only_its_own_engine_and_job(self) -> None:
        measured = stored(
            run("tidemill", 1), run("rocksdb", 10), run("tidemill", 5), run("tidemill", 7, "q4")
        )
        self.assertEqual(measured.comparisons(), [("q3", "rocksdb", 2)])

    def test_different_workloads_are_neither_mixed_nor_compared(self) -> None:
        other = run("tidemill", 2, add=True, records=200)
        measured = stored(run("tidemill", 1), run("rocksdb", 10), other)
        self.assertEqual(measured.runs["q3", "tidemill"], [other])
        self.assertIn("No like run", report.tables(measured))

    def test_the_last_run_of_a_scenario_counts(self) -> None:
        measured = stored(*(Scenario("swap", 256, [("Pause", took)]) for took in ("9 ms", "6 ms")))
        self.assertTrue(report.tables(measured).endswith("|---|---|\n| Pause | 6 ms |"))

    def test_speedups_are_rounded_down_and_losses_are_named(self) -> None:
        times = {"q3": 5, "q4": 4.99, "q5": 0.5}
        ours = (run("tidemill", 1, job) for job in times)
        measured = stored(*ours, *(run("rocksdb", time, job) for job, time in times.items()))
        for cells in ("| 5.0 |\n", "| 4.9 |\n", "| 0.5 |\n"):
            self.assertIn(cells, report.tables(measured))
        labels = set(ElementTree.fromstring(chart.svg(measured)).itertext())
        self.assertLess({"5.0", "4.9", "0.5, slower than Flink"}, labels)
