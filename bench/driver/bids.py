"""Nexmark bids alone, for the scenarios."""

from pathlib import Path

from .inputs import Input, prepare

Bids = Input


def generate(generator: Path, cache: Path, records: int, files: int) -> Bids:
    return prepare(generator, cache, "bids", records, files)
