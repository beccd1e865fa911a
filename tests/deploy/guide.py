"""Follows a guide in `docs/guides`, one section at a time.

A block whose first line is a comment with a file name is saved as that file. An `sh` block is a
script. A `console` block holds commands that start with `$ `, each followed by its output, in
which `…` matches any text within a line.
"""

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from common import BINARY, CHART, PATIENCE_SECONDS, ROOT

HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]+)$|^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|--) (\w+\.\w+)\n")
CLUSTER_COMMAND = re.compile(r"^(?:helm|kubectl) .*\n", re.MULTILINE)


class Guide:
    def __init__(
        self, page: str, folder: Path, cluster: Callable[[list[str], Path], object] | None = None
    ) -> None:
        """`cluster` gets the `helm` and `kubectl` commands, which never reach those programs."""
        self.folder = folder
        self.sections: dict[str, list[tuple[str, str]]] = {}
        self._cluster = cluster
        section = ""
        text = (ROOT / "docs/guides" / page).read_text(encoding="utf-8")
        for heading, language, block in HEADING_OR_BLOCK.findall(text):
            section = heading or section
            if language:
                self.sections.setdefault(section, []).append((language, block))
        programs = folder / ".bin"
        programs.mkdir(parents=True)
        (programs / "tidemill").symlink_to(BINARY)
        self.environment = os.environ | {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "CHART": str(CHART),
            "TIDEMILL_LOG": "error",
        }

    def follow(self, section: str) -> None:
        for language, block in self.sections[section]:
            if language == "sh":
                self._run_script(block)
            elif language == "console":
                self._run_and_compare(block)
            else:
                name = FILE_NAME.match(block)
                assert name, f"this block does not start with its file's name:\n{block}"
                (self.folder / name[1]).write_text(block, encoding="utf-8")

    def files(self, section: str) -> dict[str, str]:
        blocks = (block for _, block in self.sections[section])
        return {name[1]: block for block in blocks if (name := FILE_NAME.match(block))}

    def shell(self, script: str) -> str:
        done = subprocess.run(
            ["sh", "-euc", script],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == 0, f"`{script}` gave {done.returncode}:\n{done.stdout}"
        return done.stdout

    def _run_script(self, script: str) -> None:
        script = script.replace("\\\n", "")
        for part in filter(None, re.split(f"({CLUSTER_COMMAND.pattern})", script, flags=re.M)):
            if CLUSTER_COMMAND.match(part):
                assert self._cluster, f"this guide has no cluster for `{part}`"
                words = self.shell(f"printf '%s\\0' {part}").split("\0")[:-1]
                self._cluster(words, self.folder)
            else:
                assert not re.search(r"\b(helm|kubectl|docker)\b", part), f"cannot run `{part}`"
                self.shell(part)

    def _run_and_compare(self, block: str) -> None:
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = step.partition("\n")
            output = self.shell(command)
            pattern = ".*".join(map(re.escape, shown.split("…")))
            assert re.fullmatch(pattern, output), f"`{command}` printed\n{output}and not\n{shown}"
