"""The jobs: their inputs and Tidemill's pipelines. Peer.java has Flink's side."""

from dataclasses import dataclass, replace

# Nexmark's proportions.
SHARES = {"persons": 1, "auctions": 3, "bids": 46}

# The back ends of Flink that a job is compared with.
BOTH_BACKENDS = ("rocksdb", "heap")
ROCKSDB_ONLY = ("rocksdb",)


@dataclass(frozen=True)
class Stage:
    """An operator. The first reads all of a job's inputs, and each other the one before it."""

    module: str
    key: str
    """In TOML, as is `config`."""
    config: str


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    inputs: tuple[str, ...]
    time_field: str | None
    stages: tuple[Stage, ...]
    peers: tuple[str, ...]
    shrunk_by: int = 1

    @property
    def logic(self) -> str:
        """Its name to Flink and to the checker, which take no note of size."""
        return self.name.removesuffix("-tenth")

    @property
    def large(self) -> bool:
        return self.inputs == ("keys",)

    def counts(self, bids: int, keys: int) -> dict[str, int]:
        """How much of each input to generate."""
        if self.large:
            return {"keys": max(1, keys // self.shrunk_by)}
        return {kind: -(-bids * SHARES[kind] // SHARES["bids"]) for kind in self.inputs}


def _count(key: str, windows: str) -> Stage:
    return Stage("window", f'"{key}"', f'{{ {windows}, aggregates = {{ n = "count" }} }}')


def _nexmark(stage: str, key: str) -> Stage:
    return Stage("nexmark-queries", key, f'{{ stage = "{stage}" }}')


_SLIDING = _count("auction", 'kind = "sliding", size = "10s", slide = "2s"')
_BY_SELLER = '{ persons = "id", auctions = "seller" }'

_BASIC = (
    Job(
        name="running-total",
        title="Running total per bidder",
        inputs=("bids",),
        time_field=None,
        stages=(Stage("running-total", '"bidder"', '{ field = "price" }'),),
        peers=BOTH_BACKENDS,
    ),
    Job(
        name="sliding",
        title="Count per auction, 10 s sliding by 2 s",
        inputs=("bids",),
        time_field="date_time",
        stages=(_SLIDING,),
        peers=BOTH_BACKENDS,
    ),
    Job(
        name="sessions",
        title="Sessions per bidder, 10 s gap",
        inputs=("bids",),
        time_field="date_time",
        stages=(_count("bidder", 'kind = "session", gap = "10s"'),),
        peers=BOTH_BACKENDS,
    ),
)

_QUERIES = (
    Job(
        name="q3",
        title="q3, local items",
        inputs=("persons", "auctions"),
        time_field=None,
        stages=(_nexmark("local-items", _BY_SELLER),),
        peers=ROCKSDB_ONLY,
    ),
    Job(
        name="q4",
        title="q4, average price per category",
        inputs=("auctions", "bids"),
        time_field="date_time",
        stages=(
            _nexmark("winning-bids", '{ auctions = "id", bids = "auction" }'),
            _nexmark("category-average", '"category"'),
        ),
        peers=ROCKSDB_ONLY,
    ),
    Job(
        name="q5",
        title="q5, hot items",
        inputs=("bids",),
        time_field="date_time",
        stages=(_SLIDING, _nexmark("hot-items", '"start"')),
        peers=ROCKSDB_ONLY,
    ),
    Job(
        name="q7",
        title="q7, highest bid",
        inputs=("bids",),
        time_field="date_time",
        stages=(_nexmark("highest-bid", '"auction"'), _nexmark("highest-bid", '"@key"')),
        peers=ROCKSDB_ONLY,
    ),
    Job(
        name="q8",
        title="q8, new sellers",
        inputs=("persons", "auctions"),
        time_field="date_time",
        stages=(_nexmark("new-sellers", _BY_SELLER),),
        peers=ROCKSDB_ONLY,
    ),
    Job(
        name="q18",
        title="q18, last bid",
        inputs=("bids",),
        # So that the files are read side by side: reading one ahead would skip upserts.
        time_field="date_time",
        stages=(_nexmark("last-bid", '["bidder", "auction"]'),),
        peers=ROCKSDB_ONLY,
    ),
)

_LARGE = (
    Job(
        name="large-dedup",
        title="Dedup, large state",
        inputs=("keys",),
        time_field="ts",
        stages=(Stage("dedup", '"k"', '{ within = "24h" }'),),
        peers=ROCKSDB_ONLY,
    ),
    Job(
        name="large-total",
        title="Running total, large state",
        inputs=("keys",),
        time_field=None,
        stages=(Stage("running-total", '"k"', '{ field = "v" }'),),
        peers=ROCKSDB_ONLY,
    ),
)


def _tenth(job: Job) -> Job:
    """Tidemill alone, to show whether its peak grows with the state."""
    title = f"{job.title}, a tenth of the keys"
    return replace(job, name=f"{job.name}-tenth", title=title, peers=(), shrunk_by=10)


JOBS = {job.name: job for job in (*_BASIC, *_QUERIES, *_LARGE, *map(_tenth, _LARGE))}

GROUPS = {
    "basic": [job.name for job in _BASIC],
    "queries": [job.name for job in _QUERIES],
    "large": [name for name, job in JOBS.items() if job.large],
}
