"""Paths have the syntax of the WIT, also once the harness has cut a record down."""

from typing import Any

import pytest
from tidemill import Operator, Record, Setup
from tidemill.testing import Harness


class Pick(Operator):
    def __init__(self, path: str, setup: Setup) -> None:
        self.field = setup.select(path, Any)
        self.rows = setup.output()
        setup.expect([path], "Check its spelling")

    def on_record(self, record: Record[Any]) -> None:
        self.rows.emit([self.field.read(record.value)])


@pytest.mark.parametrize(
    ("path", "record", "found"),
    [
        ("labels.app.kubernetes.io/name", {"labels": {"app": 1, "app.kubernetes.io/name": 2}}, 2),
        ("items.0.sku", {"items": [{"sku": 1}]}, 1),
        ("items.01.a.b", {"items": [0, {"a.b": 1}]}, 1),
        ("items.-1", {"items": [1]}, None),
        ("items.\N{ARABIC-INDIC DIGIT ZERO}", {"items": [1]}, None),
        ("a.b.c", {"a.b.c": 1, "a.b": {"c": 2}, "a": {"b.c": 3}}, 3),
        ("a.b.c", {"a.b.c": 1, "a.b": {"c": 2}, "a": {"b": {}}}, 2),
        ("a.b", {"a.b": 1, "a": {"b": None}}, None),
        ("No.", {"No": 0, "No.": 1}, 1),
    ],
)
def test_the_shortest_name_that_leads_to_a_value_is_taken(path, record, found):
    job = Harness(Pick, path)
    job.record("k", 0, record)
    assert job.take_output() == [[found]]


def test_expected_fields_reach_the_host():
    assert Harness(Pick, "a.b").expected_fields() == ["a.b"]
