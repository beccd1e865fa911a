"""What the sandbox costs: the same operator's source in Wasm, and linked into the process."""

import filecmp
import glob
import os
import shutil
from statistics import median

from ..bench_job import BenchJob, toml_string
from ..expected import WrongOutput
from ..measure import Cost, measure
from .rows import Rows, spread

RUNS = 5
WORKERS = 2
INTERVAL_SECONDS = 5


def sandbox(job: BenchJob, scale: int) -> Rows:
    records = max(1, scale // 2)
    bids = glob.escape(str(job.bids(records)))
    source, config = f"path = {toml_string(bids)}", '{ field = "price" }'
    job.define("running-total", config, source, key="bidder", interval_seconds=INTERVAL_SECONDS)
    # Untimed, to fill the compile cache and the page cache.
    job.run()
    program, folder = job.generator.with_name("tidemill-native"), job.folder / "native"

    sandboxed: list[Cost] = []
    linked: list[Cost] = []
    for _ in range(RUNS):
        shutil.rmtree(job.home)
        job.output.unlink()
        os.sync()
        sandboxed.append(job.run(f"--workers={WORKERS}"))
        os.sync()
        cost, _ = measure([program, bids, folder, str(WORKERS), str(job.memory_mib)], job.folder)
        linked.append(cost)
        if not filecmp.cmp(job.output, folder / "output.jsonl", shallow=False):
            raise WrongOutput("the linked operator's output differs from the sandboxed one's")
        shutil.rmtree(folder)

    for title, costs in (("in Wasm", sandboxed), ("linked natively", linked)):
        seconds = [cost.seconds for cost in costs]
        nanos = median(cost.cpu_seconds for cost in costs) / records * 1e9
        rate = f"{records / median(seconds):,.0f} records/s, {nanos:,.0f} ns of CPU each"
        yield f"{records:,} bids, {title}", f"{spread(seconds)}, {rate}"
