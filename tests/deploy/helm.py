"""Renders the chart. No Helm command here contacts a cluster."""

import json
import subprocess
from pathlib import Path
from typing import Any

import yaml

from common import CHART, PATIENCE_SECONDS

Manifest = dict[str, Any]
# A release has at most one object of each kind.
Release = dict[str, Manifest]


class Refused(Exception):
    """Helm's message."""


def _helm(*arguments: str, folder: Path | None = None, values: str = "") -> str:
    done = subprocess.run(
        ["helm", *arguments],
        cwd=folder,
        input=values,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE_SECONDS,
    )
    if done.returncode != 0:
        raise Refused(done.stderr + done.stdout)
    return done.stdout


def _parse(text: str) -> Release:
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text) if manifest}


def template(arguments: list[str], folder: Path) -> Release:
    """Takes the arguments of `helm upgrade --install`, which start with the name and the chart."""
    _helm("lint", "--strict", *arguments[1:], folder=folder)
    return _parse(_helm("template", "--namespace=default", *arguments, folder=folder))


def render(values: Manifest, name: str = "test") -> Release:
    arguments = ("template", "--namespace=default", name, str(CHART), "--values=-")
    return _parse(_helm(*arguments, values=json.dumps(values)))
