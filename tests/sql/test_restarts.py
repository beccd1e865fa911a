"""Random queries give the same output when the job is killed, or stopped as its input grows."""

import signal
import time
from pathlib import Path
from random import Random

import pytest

from cases import Case, large_case, pipeline_case, seeds
from checks import assert_right_output, assert_same_bytes, job_for, reporting
from job import Job


def random_flags(random: Random) -> list[str]:
    return ["--workers", str(random.randint(1, 4)), "--memory", random.choice(["16MiB", "512MiB"])]


class GrowingInput:
    """Appends a case's records to its files a share at a time. A lookup table is whole at once."""

    def __init__(self, case: Case, job: Job) -> None:
        self._job = job
        self._tables = case.tables
        self._written = {table.name: 0 for table in case.tables}
        self.names = [table.name for table in case.tables if "preload" not in table.settings]

    @property
    def records(self) -> int:
        return sum(self._written.values())

    def grow_to(self, share: float) -> None:
        for table in self._tables:
            end = len(table.records)
            if table.name in self.names:
                end = max(1, int(end * share))
            self._job.append(table.file, "".join(table.records[self._written[table.name] : end]))
            self._written[table.name] = end

    def follow(self, is_followed: bool) -> None:
        for name in self.names:
            self._job.set(f"sources.{name}", follow=is_followed)

    @property
    def can_be_followed(self) -> bool:
        """`max_delay = "all"` is only for input that ends."""
        return all(t.settings.get("time", {}).get("max_delay") != "all" for t in self._tables)


@pytest.mark.parametrize("seed", seeds(22))
def test_stops_and_kills_over_growing_input_change_nothing(seed: int, tmp_path: Path) -> None:
    random = Random(seed)
    case = pipeline_case(seed, tmp_path)
    job = job_for(case, tmp_path / "job", has_input=False)
    job.set("checkpoints", interval="10ms")
    files = GrowingInput(case, job)
    shares = sorted(random.uniform(0, 0.95) for _ in range(6))
    with reporting(case, job.folder):
        endings = ["idle", "kill", "kill"] if files.can_be_followed else ["idle"] * 3
        for stage, ending in enumerate(random.sample(endings, 3)):
            files.grow_to(shares[2 * stage])
            files.follow(ending == "kill")
            if ending == "idle":
                job.run("--until-idle", *random_flags(random))
                assert job.records_committed() == files.records
                continue
            with job.started(*random_flags(random)) as process:
                job.wait_for_commit(process, files.records)
                files.grow_to(shares[2 * stage + 1])
                time.sleep(random.uniform(0, 0.05))
            assert process.returncode == -signal.SIGKILL, "the job ended before it was killed"
            assert job.records_committed() > 0
        files.grow_to(1)
        files.follow(False)
        assert job.records_committed() < files.records
        job.run(*random_flags(random))
        assert_right_output(case, job)

        # How two files interleave depends on when each grew, and so does the order of the output.
        if len(files.names) == 1:
            whole = job_for(case, tmp_path / "whole")
            whole.run()
            assert_same_bytes(job, whole.text(), "After stops and kills")


def kill_repeatedly(job: Job, records: int, random: Random) -> int:
    """Kills a job at random points, and returns how many kills left it with part of its input."""
    mid_run = 0
    for target in sorted(random.sample(range(1, records), 3)):
        with job.started(*random_flags(random)) as process:
            job.wait_for_commit(process, target)
            time.sleep(random.choice([0, 0, random.uniform(0, 0.05)]))
        mid_run += process.returncode == -signal.SIGKILL and job.records_committed() < records
    return mid_run


@pytest.mark.parametrize("seed", seeds(4))
def test_kills_and_a_small_budget_change_no_byte_of_a_large_run(seed: int, tmp_path: Path) -> None:
    random = Random(seed)
    case = large_case(seed, tmp_path)
    job = job_for(case, tmp_path / "job")
    job.set("checkpoints", interval="10ms")
    with reporting(case, job.folder):
        job.run("--workers", "1")
        assert_right_output(case, job)
        reference = job.text()
        records = job.records_committed()
        # A job can outrun its killer, which proves nothing.
        for _ in range(20):
            job.reset()
            if kill_repeatedly(job, records, random):
                break
        else:
            raise AssertionError("no kill landed while the job had input left")
        job.run("--workers", "3", "--memory", "16MiB")
        assert_same_bytes(job, reference, "After kills")
