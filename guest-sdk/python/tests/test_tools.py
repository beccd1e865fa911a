"""The build tool, short of the minute that a real build takes."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SDK = Path(__file__).parents[1]
sys.path.append(str(SDK / "tools"))
import component  # noqa: E402
import packages  # noqa: E402


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Builds a project and tells whether componentize-py was called."""
    calls = []

    def componentize(programs, stage, dependencies, source):
        calls.append(source)
        (stage / "out.wasm").write_bytes(b"\0asm")

    def build():
        calls.clear()
        component.build(tmp_path / "main.py", tmp_path / "build" / "out.wasm")
        return bool(calls)

    monkeypatch.setattr(component, "_componentize", componentize)
    monkeypatch.setattr(component, "tool", lambda *_: tmp_path)
    monkeypatch.setattr(component, "libraries", lambda *_: tmp_path)
    (tmp_path / "main.py").touch()
    return build


@pytest.mark.parametrize(
    ("file", "is_source"),
    [
        ("main.py", True),
        ("rules/cards.py", True),
        ("requirements.txt", True),
        ("test_main.py", False),
        (".venv/lib.py", False),
        ("pipeline.toml", False),
    ],
)
def test_only_a_changed_source_leads_to_a_build(builds, tmp_path, file, is_source):
    assert builds()
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("# changed")
    assert builds() == is_source
    assert not builds()


def test_a_missing_package_is_cut_down_to_its_trace_and_the_way_out():
    log = (
        "Traceback (most recent call last):\n"
        '  File "/1/_tidemill_entry.py", line 2, in <module>\n'
        '  File "/0/main.py", line 3, in <module>\n'
        "    import numpy\n"
        "ModuleNotFoundError: No module named 'numpy'\n\nCaused by:\n    wasm trap\n"
    )
    assert component.explain(log).splitlines() == [
        '  File "main.py", line 3, in <module>',
        "    import numpy",
        "ModuleNotFoundError: No module named 'numpy'",
        "Name packages in requirements.txt. Only pure Python runs in the sandbox.",
    ]


def test_a_missing_venv_names_its_package(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ensurepip", None)
    with pytest.raises(packages.ToolError, match=r"apt-get install python3\.\d+-venv"):
        packages.tool(packages.PYTEST)


def test_an_old_python_names_the_command_that_installs_a_newer(tmp_path):
    old = tmp_path / "python3"
    old.write_text('#!/bin/sh\n[ "$1" = --version ] && echo Python 3.8.10\n')
    old.chmod(0o755)
    command = [shutil.which("sh"), SDK / "tool.sh", "test"]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "this machine has Python 3.8.10" in done.stderr
    assert "apt-get install python3" in done.stderr
