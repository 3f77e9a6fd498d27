"""The manual's examples run: each page's Python blocks in order, and the examples in docstrings."""

import doctest
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lazyops

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def code_of(page):
    return "\n".join(code for skipped, code in BLOCK.findall(page.read_text()) if not skipped)


@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_of(page)],
    ids=lambda p: p.name,
)
def test_page_runs(page, tmp_path):
    ran = subprocess.run([sys.executable, "-c", code_of(page)], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_docstring_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [
        doctest.testmod(importlib.import_module(found.name), extraglobs={"xp": lazyops, "np": np})
        for found in pkgutil.walk_packages(lazyops.__path__, "lazyops.")
    ]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_readme_and_contents_list_every_page():
    readme, contents = (ROOT / "README.md").read_text(), (ROOT / "docs/index.md").read_text()
    pages = [page for page in ROOT.glob("docs/*.md") if page.stem != "index"]
    assert [
        page.name for page in pages if f"docs/{page.name}" not in readme or f"\n{page.stem}\n" not in contents
    ] == []


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_into_the_manual_lead_somewhere(name):
    """Sphinx checks the manual's own links."""
    links = re.findall(r"\]\((docs/[\w-]+\.md)#?([\w-]*)\)", (ROOT / name).read_text("utf-8"))
    assert links
    for page, anchor in links:
        headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text("utf-8"), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)], page


@pytest.mark.parametrize("module", ["lazyops", "lazyops.linalg", "lazyops.fft", "lazyops.da", "lazyops.da.ma"])
def test_reference_lists_every_function(module):
    namespace, reference = importlib.import_module(module), (ROOT / "docs/reference.md").read_text("utf-8")
    part = reference.partition(f".. currentmodule:: {module}\n")[2].partition(".. currentmodule::")[0]
    functions = {name for name in namespace.__all__ if inspect.isfunction(getattr(namespace, name))}
    ours = {name for name in functions if getattr(namespace, name).__module__.startswith("lazyops")}
    assert ours and ours - set(re.findall(r"^   (\w+)$", part, re.MULTILINE)) == set()
