"""Generates each input once, and keeps it in the cache folder."""

import hashlib
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

GENERATOR_SOURCES = Path(__file__).parents[1] / "src" / "generate"
READ_BYTES = 1 << 20


@dataclass(frozen=True)
class Input:
    """A folder that holds only the input files, each in time order."""

    folder: Path

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.iterdir())

    def count_records(self) -> int:
        """Reads every file, which also brings them into the page cache."""
        records = 0
        for path in self.files:
            with path.open("rb") as file:
                while block := file.read(READ_BYTES):
                    records += block.count(b"\n")
        return records


def prepare(generator: Path, cache: Path, kind: str, count: int, files: int) -> Input:
    source = b"".join(path.read_bytes() for path in sorted(GENERATOR_SOURCES.glob("*.rs")))
    folder = cache / f"{kind}-{count}-in-{files}-{hashlib.sha256(source).hexdigest()[:8]}"
    if not folder.exists():
        # Renamed when whole, so that an interrupted run leaves nothing to be mistaken for input.
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        paths = [partial / f"{number:03}.jsonl" for number in range(files)]
        subprocess.run([generator, "generate", kind, str(count), *paths], check=True)
        partial.rename(folder)
    return Input(folder)
