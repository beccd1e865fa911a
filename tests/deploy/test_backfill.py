"""Follows `docs/guides/backfill.md`, and compares its pipelines with one pass over the data."""

import json
import random
import re
import subprocess
from datetime import datetime, timezone

import pytest

from common import BINARY, PATIENCE_SECONDS, wait_for
from guide import Guide
from topics import Topic

MINUTE = 60_000
CUTOVER = int(datetime(2025, 3, 3, 10, 30, tzinfo=timezone.utc).timestamp() * 1000)
QUERY = 'sql_file = "hourly.sql"'
BUILT_IN = """module = "builtin:window"
inputs = ["sales"]
key = "shop"
config = { kind = "tumbling", size = "1h", aggregates = { n = "count", cents = "sum(cents)" } }"""


class Backfill:
    """The guide's pipelines, on eight hours of sales that arrive up to four minutes late."""

    def __init__(self, folder, operator=QUERY):
        self.guide = Guide("backfill.md", folder)
        self.folder = folder
        self.topic = Topic(folder.name, 3)
        self.operator = operator
        files = self.guide.files("Reading the history")
        self.both = files["pipeline.toml"]
        self.live = self.guide.files("Moving to the topic")["pipeline.toml"]
        self.history = re.sub(
            r"\[sources.live\].*?\n\n|UNION ALL\n.*?\n", "", self.both, flags=re.S
        )
        (folder / "hourly.sql").write_text(files["hourly.sql"])
        (folder / "archive").mkdir()

        chance = random.Random(1)
        self.arrivals = {}
        for arrival in range(CUTOVER - 300 * MINUTE, CUTOVER + 180 * MINUTE, 5000):
            # Whole minutes put records exactly on the cutover, and on the windows' edges.
            time = (arrival // MINUTE - chance.randrange(4)) * MINUTE
            shop = f"shop-{chance.randrange(5)}"
            self.arrivals[arrival] = {"shop": shop, "cents": chance.randrange(9999), "ts": time}

    def between(self, start, end):
        """The sales that arrive between two numbers of minutes from the cutover."""
        arrivals = self.arrivals.items()
        return [sale for at, sale in arrivals if start * MINUTE <= at - CUTOVER < end * MINUTE]

    def archive(self, end, is_new=False):
        for start, stop in [(-300, -200), (-200, -50), (-50, end)]:
            self.write(f"archive/{start}.jsonl", self.between(start, stop))
        if not is_new:
            # An old file is idle as soon as it has been read.
            self.guide.shell("touch -t 202503040000 archive/*")

    def write(self, name, sales):
        (self.folder / name).write_text("".join(json.dumps(sale) + "\n" for sale in sales))

    def use(self, pipeline):
        pipeline = pipeline.replace('topic = "sales"', f'topic = "{self.topic.name}"')
        pipeline = pipeline.replace(QUERY, self.operator)
        (self.folder / "pipeline.toml").write_text(pipeline)

    def run(self, pipeline):
        self.use(pipeline)
        return self.guide.shell("tidemill run --until-idle")

    def results(self, name="hourly.jsonl"):
        path = self.folder / name
        return sorted(path.read_text().splitlines()) if path.exists() else []

    def one_pass(self):
        """Reads every sale once, from one file, with no cutover."""
        self.write("all.jsonl", self.arrivals.values())
        pipeline = re.sub(r" WHERE .*", "", self.history).replace("archive/*", "all")
        self.run(pipeline.replace('"takings"', '"once"').replace("hourly.jsonl", "once.jsonl"))
        results = self.results("once.jsonl")
        assert len(results) == 8 * 5
        return results


def test_the_guide_gives_the_output_that_it_shows(tmp_path):
    guide = Guide("backfill.md", tmp_path)
    assert len(guide.sections) == 3
    for section in guide.sections:
        guide.follow(section)


@pytest.mark.parametrize(
    ("operator", "are_files_new", "closed_hours"),
    [(QUERY, False, 5), (BUILT_IN, False, 5), (QUERY, True, 2)],
    ids=["sql", "builtin", "new-files"],
)
def test_a_backfill_equals_one_pass(tmp_path, operator, are_files_new, closed_hours):
    """The sixth hour has the cutover, and is open at the move. New files keep more hours open."""
    job = Backfill(tmp_path, operator)
    job.archive(end=50, is_new=are_files_new)
    job.topic.write(job.between(-40, 10))
    job.run(job.both)
    assert len(job.results()) == closed_hours * 5
    job.guide.shell("rm -r archive")
    job.topic.write(job.between(10, 180))
    assert "is upgraded" in job.run(job.live)
    assert job.results() == job.one_pass()


def test_a_job_that_keeps_running_moves_on_by_itself_and_survives_a_kill(tmp_path):
    job = Backfill(tmp_path)
    job.archive(end=50)
    job.topic.write(job.between(-40, 45))
    job.use(job.both)
    process = subprocess.Popen([BINARY, "run"], cwd=tmp_path)
    try:
        # The sixth hour ends after the cutover, so the watermark has passed that.
        wait_for(lambda: len(job.results()), 6 * 5)
    finally:
        process.kill()
        process.wait(PATIENCE_SECONDS)
    job.topic.write(job.between(45, 180))
    job.run(job.live)
    assert job.results() == job.one_pass()


@pytest.mark.parametrize(("archive_end", "is_right"), [(4, True), (50, False)])
def test_files_alone_work_unless_the_watermark_passes_the_cutover(tmp_path, archive_end, is_right):
    job = Backfill(tmp_path)
    job.archive(end=archive_end)
    watermark = re.search(r"the watermark is (\S+),", job.run(job.history))[1]
    assert (watermark <= "2025-03-03T10:30:00Z") == is_right
    job.topic.write(job.between(-40, 180))
    job.run(job.live)
    assert (job.results() == job.one_pass()) == is_right
