"""A query whose outputs differ fails, and gets no ratio. `src/check` tests the summaries."""

import unittest
from dataclasses import replace

from .expected import WrongOutput
from .measure import Cost
from .results import Run, Workload
from .scenarios.sql import expect_shop_totals
from .sql import report
from .sql.queries import FOLDER, QUERIES
from .sql.summary import Summary
from .test_results import stored

RIGHT = Summary(written=9, rows=5, hash=100, columns={"auction": 1, "price": 2})
WRONG = {
    "5 rows and the other 4": replace(RIGHT, rows=4),
    "differ in price": replace(RIGHT, hash=101, columns={"auction": 1, "price": 3}),
    "differ in extra": replace(RIGHT, hash=101, columns={**RIGHT.columns, "extra": 3}),
    "different rows": replace(RIGHT, hash=101),
}


def run(engine, seconds, summary=RIGHT, query="q0", add=False, events=100):
    load, cost = Workload(events, 2, 2, 512), Cost(seconds, 1, 0)
    return Run(QUERIES[query].job, engine, not add, load, {}, cost, summary.rows, summary)


class Comparison(unittest.TestCase):
    def test_equal_tables_agree_however_many_changes_led_to_them(self):
        measured = stored(run("tidemill", 1), run("rocksdb", 4, replace(RIGHT, written=5)))
        self.assertIsNone(report.disagreement(measured, QUERIES["q0"]))
        self.assertIn("| 1.00 | 4.00 | 4.0 | 1.0 | 1.0 | 9 | 5 |", report.table(measured))

    def test_a_wrong_table_is_rejected_and_has_no_ratio(self):
        for message, wrong in WRONG.items():
            with self.subTest(message):
                measured = stored(run("tidemill", 1), run("rocksdb", 4, wrong))
                self.assertIn(message, report.disagreement(measured, QUERIES["q0"]))
                self.assertIn("| Outputs differ |", report.table(measured))
                self.assertNotIn("Geometric mean", report.table(measured))

    def test_one_wrong_run_among_right_ones_is_rejected(self):
        wrong = run("tidemill", 1, WRONG["different rows"], add=True)
        measured = stored(run("tidemill", 1), run("rocksdb", 4), wrong)
        self.assertIsNotNone(report.disagreement(measured, QUERIES["q0"]))

    def test_two_empty_tables_prove_nothing(self):
        empty = Summary(0, 0, 0, {})
        measured = stored(run("tidemill", 1, empty), run("rocksdb", 4, empty))
        self.assertIsNotNone(report.disagreement(measured, QUERIES["q0"]))

    def test_runs_on_different_inputs_are_not_compared(self):
        measured = stored(run("tidemill", 1), run("rocksdb", 4, replace(RIGHT, rows=9), events=200))
        self.assertIsNone(report.disagreement(measured, QUERIES["q0"]))
        self.assertIn("| Not compared |", report.table(measured))

    def test_the_mean_is_geometric_and_says_how_many_queries_it_covers(self):
        times = {"q0": 2, "q1": 8.1}
        ours = (run("tidemill", 1, query=query) for query in [*times, "q2"])
        theirs = (run("rocksdb", seconds, query=query) for query, seconds in times.items())
        self.assertIn("2 of the 22 queries | | | 4.0 |", report.table(stored(*ours, *theirs)))

    def test_every_query_has_a_file_and_every_file_a_query(self):
        self.assertEqual({query.file for query in QUERIES.values()}, set(FOLDER.iterdir()))


class Answer(unittest.TestCase):
    def test_only_the_right_totals_pass(self):
        orders = [("a", 1), ("b", 5), ("a", 2)]
        a, b = '{"shop":"a","total":3}\n', '{"shop":"b","total":5}\n'
        expect_shop_totals(b + a, orders)
        for wrong in (a, a + b + b, a + b.replace("5", "6")):
            with self.subTest(wrong), self.assertRaises(WrongOutput):
                expect_shop_totals(wrong, orders)
