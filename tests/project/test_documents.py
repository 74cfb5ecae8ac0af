"""The examples, and the code in the README and the docs, run."""

import dataclasses
import re
import runpy

import pytest
from support import ROOT

import tf_boosted as tfbt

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


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [
        f.name for f in dataclasses.fields(tfbt.LearnerConfig) if f"`{f.name}`" not in page
    ] == []
