"""Builds an operator into a component, unless the one that is there has the same sources."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from packages import COMPONENTIZE, MSGPACK, TZDATA, ToolError, libraries, say, tool

SDK = Path(__file__).resolve().parent.parent
_ENTRY = "_tidemill_entry"
_BUNDLE = "bundle.txt"
_NOT_SOURCE = re.compile(r"\..*|__pycache__|tests|test_.*\.py|.*_test\.py|conftest\.py")
_OPERATOR = re.compile(rb"^class \w+\([^)]*\bOperator\b", re.MULTILINE)


def build(source: Path, output: Path) -> None:
    if not source.is_file() or source.suffix != ".py":
        raise ToolError(f"{source} is not a Python file; name the one that holds the operator")
    project = source.absolute().parent
    files = _gather(project, source.name)
    stamp = _stamp(files)
    # Builds are not reproducible, and a job treats a module with different bytes as an upgrade.
    if output.is_file() and output.read_bytes().endswith(stamp):
        say(f"{output} is up to date")
        return
    programs, dependencies = tool(COMPONENTIZE), libraries(project, COMPONENTIZE)
    say(f"Building {output} from {source}")
    with tempfile.TemporaryDirectory(prefix="tidemill-python-") as scratch:
        stage = Path(scratch)
        for name, content in files.items():
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).write_bytes(content)
        _componentize(programs, stage, dependencies, source)
        output.parent.mkdir(parents=True, exist_ok=True)
        # A running job may read the file at any moment.
        partial = output.with_name(f".{output.name}.{os.getpid()}")
        partial.write_bytes((stage / "out.wasm").read_bytes() + stamp)
        partial.replace(output)


def _gather(project: Path, main: str) -> dict[str, bytes]:
    """Every file that the build can read, by its path in the staging folder."""
    # A project carries the WIT in its copy of the SDK; the repository keeps one for all SDKs.
    wit = SDK / "wit" if (SDK / "wit").is_dir() else SDK.parent.parent / "wit"
    paths = {"operator.wit": wit / "operator.wit", f"app/{main}": project / main}
    own = [*_sources_of(project, main), *_data_files(project)]
    paths |= {f"app/{path.relative_to(project)}": path for path in own}
    for path in _python_files(SDK / "tidemill"):
        if "testing" not in path.relative_to(SDK).parts:
            paths[f"sdk/{path.relative_to(SDK)}"] = path
    if (requirements := project / "requirements.txt").is_file():
        paths[requirements.name] = requirements
    entry = (
        "from tidemill._component import Migration, Processor, load\n"
        f"load({main.removesuffix('.py')!r})\n"
    )
    files = {name: path.read_bytes() for name, path in paths.items()}
    return files | {f"sdk/{_ENTRY}.py": entry.encode()}


def _sources_of(project: Path, main: str) -> list[Path]:
    """Leaves out the project's other operators, so that an edit of one rebuilds only that one."""
    texts = {path: path.read_bytes() for path in _python_files(project)}
    beside = (path for path in texts if path.parent == project and path.name != main)
    left_out = {path for path in beside if _OPERATOR.search(texts[path])}

    def is_named(module: Path) -> bool:
        word = re.compile(rb"\b%b\b" % re.escape(os.fsencode(module.stem)))
        return any(word.search(text) for path, text in texts.items() if path not in left_out)

    # Any mention counts as an import, since `importlib` takes a name as text.
    while imported := set(filter(is_named, left_out)):
        left_out -= imported
    return [path for path in texts if path not in left_out]


def _python_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if _NOT_SOURCE.fullmatch(path.name):
            continue
        if path.is_file() and path.suffix == ".py":
            yield path
        # Skip folders that cannot be imported, which include the project's `tidemill-sdk`.
        elif path.is_dir() and path.name.isidentifier() and not (path / "pyvenv.cfg").exists():
            yield from _python_files(path)


def _data_files(project: Path) -> Iterator[Path]:
    """The files that `bundle.txt` lists. Each line is a file, a folder or a glob pattern."""
    listing = project / _BUNDLE
    text = listing.read_text("utf-8-sig", "replace") if listing.is_file() else ""
    for number, line in enumerate(text.splitlines(), 1):
        pattern = line.strip()
        if not pattern or pattern.startswith("#"):
            continue
        place = f"{listing}, line {number}"
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise ToolError(f"{place}: `{pattern}` is outside the project; copy it into {project}")
        if not Path(pattern).parts:
            raise ToolError(f"{place}: this would build in the whole project; name the data files")
        try:
            is_literal = (project / pattern).exists()
            matches = [project / pattern] if is_literal else list(project.glob(pattern))
        except ValueError as error:
            raise ToolError(f"{place}: `{pattern}` is not a pattern: {error}") from None
        files = [file for match in matches for file in _files_at(match)]
        if not files:
            raise ToolError(f"{place}: no file matches `{pattern}`; correct or remove the line")
        yield from files


def _files_at(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for child in path.iterdir():
            if not child.name.startswith(".") and child.name != "__pycache__":
                yield from _files_at(child)


def _stamp(files: dict[str, bytes]) -> bytes:
    """A Wasm custom section with a digest of the sources. A separate stamp file could go stale."""
    digests = sorted((name, hashlib.sha256(data).digest()) for name, data in files.items())
    digest = hashlib.sha256(repr((COMPONENTIZE, MSGPACK, TZDATA, digests)).encode())
    name = b"tidemill-sources"
    content = bytes([len(name)]) + name + digest.hexdigest().encode()
    return bytes([0, len(content)]) + content


def _componentize(programs: Path, stage: Path, dependencies: list[Path], source: Path) -> None:
    command = [str(programs / "componentize-py"), "-d", "operator.wit", "-w", "operator"]
    command += ["componentize", "-p", "app", "-p", "sdk"]
    for folder in dependencies:
        command += ["-p", str(folder)]
    command += ["-o", "out.wasm", _ENTRY]
    # It would otherwise add the packages of whichever environment is active.
    (stage / "empty" / "lib" / "site-packages").mkdir(parents=True)
    environment = {**os.environ, "VIRTUAL_ENV": str(stage / "empty")}
    environment.pop("PYTHONPATH", None)
    done = subprocess.run(command, cwd=stage, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ToolError(f"{source} could not be built:\n{explain(done.stderr)}")


def explain(log: str) -> str:
    """Cuts componentize-py's report down to the author's traceback, and adds advice."""
    found = re.search(r'^  File "/0/.*?^\w[^\n]*', log, re.MULTILINE | re.DOTALL)
    found = found or re.search(r"^TypeError: .*tidemill\.Operator.*", log, re.MULTILINE)
    trace = re.sub(r'File "/[0-9]+/', 'File "', found[0]) if found else log.strip()
    if re.search("^(ModuleNotFound|Import)Error", trace, re.MULTILINE):
        trace += "\nName packages in requirements.txt. Only pure Python runs in the sandbox."
    return trace
