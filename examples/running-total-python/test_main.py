"""Tests of the running total."""

from main import RunningTotal
from tidemill.testing import Harness


def test_each_key_has_its_own_exact_total():
    job = Harness(RunningTotal, {"field": "a.b"})
    job.record("x", 1, {"a": {"b": 2**64 - 1}})
    job.record("y", 2, {"a.b": "0.5"})
    job.record("x", 3, {"a": {"b": "2"}})
    assert job.take_output() == [
        {"key": "x", "count": 1, "total": 2**64 - 1},
        {"key": "y", "count": 1, "total": 0.5},
        {"key": "x", "count": 2, "total": 2**64 + 1},
    ]


def test_a_record_with_no_number_costs_only_itself():
    job = Harness(RunningTotal, {"field": "v"}, dead_letters=True)
    for record in ({}, {"v": "many"}, {"v": 1}):
        job.record("x", 0, record)
    assert [letter.error.splitlines()[0] for letter in job.take_dead_letters()] == [
        "field `v`: missing",
        "field `v`: expected a number, found 'many'",
    ]
    assert job.take_output() == [{"key": "x", "count": 1, "total": 1}]


def test_money_adds_up_exactly():
    job = Harness(RunningTotal, {"field": "v"})
    for amount in (19.99, "4.99", 0.99):
        job.record("x", 0, {"v": amount})
    assert job.take_output()[-1]["total"] == 25.97
