"""Run with `sh tidemill-sdk/tool.sh test`."""

from main import Visits
from tidemill import Duration
from tidemill.testing import Harness


def test_a_visit_ends_when_its_user_goes_quiet():
    job = Harness(Visits, {"gap": "10s"})
    job.record("ada", 0, {"page": "/"})
    job.record("ada", 9_000, {"page": "/tea"})
    job.advance_watermark(18_999)
    assert job.take_output() == []
    job.advance_watermark(19_000)
    assert job.take_output() == [{"user": "ada", "visit": 1, "pages": ["/", "/tea"]}]


def test_a_user_who_stays_away_is_forgotten():
    job = Harness(Visits, {"gap": "10s"})
    for time in ("0d", "1d", "32d"):
        job.record("ada", Duration(time), {"page": "/"})
    job.finish()
    assert [report["visit"] for report in job.take_output()] == [1, 2, 1]
