"""The build tool, short of the minute that a real build takes."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SDK = Path(__file__).parents[1]
sys.path.append(str(SDK / "tools"))
import component  # noqa: E402
import native  # noqa: E402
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
    monkeypatch.setattr(component, "libraries", lambda *_: [tmp_path])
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
        ("orders.jsonl", False),
    ],
)
def test_only_a_changed_source_leads_to_a_build(builds, tmp_path, file, is_source):
    assert builds()
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("# changed")
    assert builds() == is_source
    assert not builds()


@pytest.mark.parametrize(
    ("main", "is_source"),
    [("", False), ("import fees", True), ("import rules", True), ("load('fees')", True)],
)
def test_another_operator_is_a_source_only_if_it_is_named(builds, tmp_path, main, is_source):
    (tmp_path / "main.py").write_text(main)
    (tmp_path / "rules.py").write_text("import fees\nclass Rules(Operator): pass")
    (tmp_path / "fees.py").write_text("class Fees(tidemill.Operator): pass")
    assert builds()
    (tmp_path / "fees.py").write_text("class Fees(tidemill.Operator): rate = 2")
    assert builds() == is_source


@pytest.mark.parametrize(
    ("file", "is_bundled"),
    [
        ("model [1].json", True),
        ("rules/eu/cards.csv", True),
        ("words/en.txt", True),
        ("words/en.csv", False),
        ("rules/.secret", False),
    ],
)
def test_only_a_changed_file_of_the_bundle_leads_to_a_build(builds, tmp_path, file, is_bundled):
    for name in ("model [1].json", "rules/eu/cards.csv", "words/en.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    listing = "\ufeff# Data\r\n\r\nmodel [1].json\r\nrules/\r\n words/*.txt"
    (tmp_path / "bundle.txt").write_bytes(listing.encode())
    assert builds()
    (tmp_path / file).write_text("changed")
    assert builds() == is_bundled


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("modle.json", "no file matches `modle.json`"),
        ("../model.json", "outside the project"),
        ("/model.json", "outside the project"),
        ("./", "name the data files"),
    ],
)
def test_a_bad_line_of_the_bundle_is_named(builds, tmp_path, line, cause):
    (tmp_path / "bundle.txt").write_text(f"# Data\n{line}\n")
    with pytest.raises(packages.ToolError, match=f"bundle.txt, line 2: .*{cause}"):
        builds()


def install(folder, name, files, requires=()):
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    headers = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {each}" for each in requires)]
    (info / "METADATA").write_text("\n".join(headers))
    (info / "RECORD").write_text("".join(f"{file},,\n" for file in files))


def test_a_native_package_is_refused_by_its_name_and_that_of_its_user(tmp_path):
    install(tmp_path, "models", ["models/__init__.py"], ["Models.Core==1.0"])
    install(tmp_path, "plots", ["plots.py"], ['models-core; extra == "all"'])
    install(tmp_path, "models_core", ["models_core/_core.cpython-311-x86_64-linux-gnu.so"])
    problem = native.refusal(tmp_path, "models\nplots  # native code is optional")
    assert problem.startswith("the package models-core 1.0, which models requires, has native code")
    assert native.refusal(tmp_path, "models\nModels_Core>=1  # native code is optional") is None


def test_a_package_that_has_python_in_place_of_its_native_code_is_taken(tmp_path):
    install(tmp_path, "PyYAML", ["yaml/_yaml.abi3.so"])
    install(tmp_path, "compiled", ["c/fast.py", "c/fast.abi3.so", "81d2__mypyc.abi3.so"])
    assert native.refusal(tmp_path, "") is None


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
