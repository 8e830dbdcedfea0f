"""Every Python block in the README and the docs runs, and prints the text block that follows it, if one does."""

import re
from pathlib import Path

import pytest

import jaxmle

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if b"```python" in page.read_bytes()], ids=lambda p: p.name)
def test_the_code_on_the_page_runs(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code, shown = block.groups()
        lines_before = text.count("\n", 0, block.start(1))  # so that a traceback points into the page
        exec(compile("\n" * lines_before + code, str(page), "exec"), namespace)
        printed = capsys.readouterr().out
        assert shown is None or printed.split() == shown.split(), f"Line {lines_before + 1} prints:\n{printed}"


def test_the_reference_has_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")))
    assert set(jaxmle.__all__) - words == {"special"}  # which has a page of its own
