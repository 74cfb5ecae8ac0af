"""The public names and their signatures are a promise. `public_api.txt` may only ever gain."""

import inspect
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
