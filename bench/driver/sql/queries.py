"""Lists the queries, and the tables that each reads."""

from dataclasses import dataclass
from pathlib import Path

from .tables import AUCTIONS, BIDS, LABELS, PERSONS, Table

FOLDER = Path(__file__).parents[2] / "nexmark"


@dataclass(frozen=True)
class Query:
    name: str
    title: str
    tables: tuple[Table, ...] = (BIDS,)
    is_updating: bool = False
    """Whether Flink takes rows back, and so needs a format for changes."""
    counts_distinct: bool = False
    clock_window_seconds: int = 0
    """The size of its windows of processing time, if it has any."""
    totals: tuple[str, str] | None = None
    """A key column and a count column, if only each key's total is the same on every run."""

    @property
    def file(self) -> Path:
        return FOLDER / f"{self.name}.sql"

    @property
    def job(self) -> str:
        """Its name in the results file."""
        return f"sql-{self.name}"


_QUERIES = (
    Query("q0", "pass through"),
    Query("q1", "currency conversion"),
    Query("q2", "selection"),
    Query("q3", "local items", (PERSONS, AUCTIONS)),
    Query("q4", "average price per category", (AUCTIONS, BIDS), is_updating=True),
    Query("q5", "hot items"),
    Query("q7", "highest bid"),
    Query("q8", "new sellers", (PERSONS, AUCTIONS)),
    Query("q9", "winning bids", (AUCTIONS, BIDS), is_updating=True),
    Query("q10", "log with day and minute"),
    Query("q11", "sessions"),
    Query(
        "q12", "processing-time windows", clock_window_seconds=10, totals=("bidder", "bid_count")
    ),
    Query("q13", "lookup join", (BIDS, LABELS)),
    Query("q14", "calculation"),
    Query("q15", "statistics per day", is_updating=True, counts_distinct=True),
    Query("q16", "statistics per channel", is_updating=True, counts_distinct=True),
    Query("q17", "statistics per auction", is_updating=True),
    Query("q18", "last bid", is_updating=True),
    Query("q19", "top ten bids", is_updating=True),
    Query("q20", "bids with their auctions", (AUCTIONS, BIDS)),
    Query("q21", "channel ids"),
    Query("q22", "URL folders"),
)

QUERIES = {query.name: query for query in _QUERIES}
