"""Describes the tables that the queries read, and prepares their files."""

import json
from dataclasses import dataclass
from pathlib import Path

from .. import inputs
from ..inputs import Input
from ..jobs import SHARES

TIME_COLUMN = "date_time"
CLOCK_COLUMN = "p_time"
MAX_DELAY_SECONDS = 4
LABEL_COUNT = 10_000


@dataclass(frozen=True)
class Table:
    """Every table but a lookup table also has a watermark and a column of processing time."""

    name: str
    integers: tuple[str, ...]
    texts: tuple[str, ...]
    times: tuple[str, ...] = (TIME_COLUMN,)
    is_lookup: bool = False

    @property
    def columns(self) -> dict[str, str]:
        """Each column's type, which both engines spell alike."""
        return {
            **dict.fromkeys(self.integers, "BIGINT"),
            **dict.fromkeys(self.texts, "STRING"),
            **dict.fromkeys(self.times, "TIMESTAMP(3)"),
        }


PERSONS = Table(
    "persons",
    integers=("id",),
    texts=("name", "email_address", "credit_card", "city", "state", "extra"),
)
AUCTIONS = Table(
    "auctions",
    integers=("id", "initial_bid", "reserve", "seller", "category"),
    texts=("item_name", "description", "extra"),
    times=(TIME_COLUMN, "expires"),
)
BIDS = Table("bids", integers=("auction", "bidder", "price"), texts=("channel", "url", "extra"))
LABELS = Table("labels", integers=("id",), texts=("caption",), times=(), is_lookup=True)

Inputs = dict[Table, Input]


def prepare(generator: Path, cache: Path, events: int, files: int) -> Inputs:
    """Divides the events among persons, auctions and bids in Nexmark's proportions."""
    prepared = {LABELS: _labels(cache)}
    for table in (PERSONS, AUCTIONS, BIDS):
        count = -(-events * SHARES[table.name] // sum(SHARES.values()))
        prepared[table] = inputs.prepare(generator, cache, table.name, count, files)
    return prepared


def _labels(cache: Path) -> Input:
    folder = cache / "labels"
    folder.mkdir(exist_ok=True)
    rows = ({"id": number, "caption": f"label {number}"} for number in range(LABEL_COUNT))
    (folder / "000.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Input(folder)
