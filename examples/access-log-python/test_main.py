"""Tests of the routes, with cells of text as a CSV source gives them."""

from main import Routes
from tidemill.testing import Harness

ROW = {"method": "GET", "url": "/v2/orders/17?full=1", "status": "503", "seconds": "0.25"}


def test_a_request_is_keyed_by_its_route():
    job = Harness(Routes, {"crawlers": "bot"})
    job.record("", 5, ROW)
    (hit,) = job.take_records()
    assert (hit.key, hit.time) == ("GET /v2/orders/:id", 5)
    assert hit.value == {"millis": 250, "failed": 1}


def test_a_crawler_is_set_aside():
    job = Harness(Routes, {"crawlers": "bot"})
    job.record("", 5, {**ROW, "agent": "ExampleBot"})
    assert job.take_output() == []
    assert [request["status"] for request in job.take_output("crawled")] == [503]
