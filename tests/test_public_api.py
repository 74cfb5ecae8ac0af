"""The public names and their signatures are a promise. `public_api.txt` may only ever gain."""

import inspect
import re
import runpy

from support import ROOT

from tf_boosted.models.base import BoostedTreesModel
from tf_boosted.models.combined_base import CombinedModel

reference = runpy.run_path(str(ROOT / "docs/build_api.py"))


def surface():
    """The keywords that all models share are those of their base classes."""
    names = [*reference["public_names"](), ("trees", BoostedTreesModel), ("both", CombinedModel)]
    lines = {}
    for name, thing in names:
        key = thing if inspect.isroutine(thing) or isinstance(thing, property) else name
        lines.setdefault(key, []).append(name)
    things = dict(names)
    return [
        " ".join(aliases) + reference["signature"](things[aliases[0]]) for aliases in lines.values()
    ]


def test_public_names_and_signatures_are_pinned():
    assert surface() == (ROOT / "tests/public_api.txt").read_text().splitlines()


def test_the_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == reference["page"](), "Run docs/build_api.py."


def test_imports_point_one_way():
    page = (ROOT / "docs/architecture.md").read_text()
    folders = re.findall(r"^\| `tf_boosted/(\w+)`", page, re.MULTILINE)
    assert set(folders) == {p.parent.name for p in ROOT.glob("tf_boosted/*/__init__.py")}
    for place, folder in enumerate(folders):
        for path in ROOT.glob(f"tf_boosted/{folder}/*.py"):
            imported = re.findall(r"from tf_boosted\.(\w+)", path.read_text())
            later = set(folders[place + 1 :]) - ({"data"} if path.stem == "accumulators" else set())
            assert not later.intersection(imported), path
