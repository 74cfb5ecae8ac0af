"""The examples, and the code in the README and the docs, run."""

import inspect
import re
import runpy

import pytest
from support import ROOT, Ranker

from tf_boosted._util.hints import hint

PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_code_in_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), str(page), "exec"), {"__name__": "page"})


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_learns(example, capsys):
    runpy.run_path(str(example))
    assert float(re.search(r"Test accuracy ([\d.]+)", capsys.readouterr().out)[1]) > 0.9


def test_the_readmes_links_lead_somewhere():
    """The manual's own are checked when it is built."""
    for page in ("README.md", "CONTRIBUTING.md"):
        links = re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", (ROOT / page).read_text())
        assert links
        for path, anchor in links:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text().lower(), re.MULTILINE)
            assert anchor in ["", *(re.sub(r"\W+", "-", heading) for heading in headings)]


def test_the_table_of_other_boosters_names_agrees_with_the_hints():
    table = (ROOT / "docs/other_boosters.md").read_text().split("## Settings")[1].split("\n## ")[0]
    rows = [re.findall(r"`(\w\w+)`", line) for line in table.splitlines() if line.startswith("| `")]
    known = inspect.signature(Ranker).parameters
    pairs = [(own, name) for own, *names in filter(None, rows) for name in names if name != own]
    assert len(pairs) > 40
    assert [(own, name) for own, name in pairs if repr(own) not in hint(name, known)] == []
