"""The code in `docs/guides/python-sdk.md` runs, each block after those before it."""

import re
import sys
from pathlib import Path
from types import ModuleType


def test_the_manuals_code_runs(monkeypatch):
    page = Path(__file__).parents[3] / "docs" / "guides" / "python-sdk.md"
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    module = ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    for block in blocks:
        exec(block, vars(module))
