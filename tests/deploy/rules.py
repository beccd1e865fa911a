"""Reads the alert rules, and runs promtool."""

import re
import subprocess
from pathlib import Path
from typing import Any

import yaml

from common import CHART, PATIENCE_SECONDS

FILE = CHART / "alerts.yaml"
ALERTS: dict[str, dict[str, Any]] = {
    rule["alert"]: rule
    for group in yaml.safe_load(FILE.read_text(encoding="utf-8"))["groups"]
    for rule in group["rules"]
}


def promtool(*arguments: str | Path) -> None:
    done = subprocess.run(
        ["promtool", *arguments], capture_output=True, encoding="utf-8", timeout=PATIENCE_SECONDS
    )
    assert done.returncode == 0, done.stdout + done.stderr


def missing_from(metrics: str) -> set[str]:
    """The metrics that the rules name and this scrape lacks, as in `tidemill_tasks`.

    A rule that selects by `kind` or `phase` needs a series with each value that it lists.
    """
    missing = set()
    for rule in ALERTS.values():
        for name, selector in re.findall(r"(tidemill_\w+)(\{.*?\})?", rule["expr"]):
            wanted = [
                f'{label}="{value}"'
                for label, values in re.findall(r'(\w+)=~?"(.*?)"', selector)
                if label != "job"
                for value in values.split("|")
            ]
            for label in wanted or [""]:
                if not re.search(rf"^{name}\{{.*{label}", metrics, re.MULTILINE):
                    missing.add(name)
    return missing
