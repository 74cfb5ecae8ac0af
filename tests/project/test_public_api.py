"""The public names and their signatures are a promise. `public_api.txt` may only ever gain."""

import inspect
import runpy

from support import ROOT

from tf_boosted.models.base import BoostedTreesModel
from tf_boosted.models.combined import CombinedModel
from tf_boosted.models.estimators import TreeModel

reference = runpy.run_path(str(ROOT / "docs/build_api.py"))


def surface():
    """The keywords that models share are those of their private base classes."""
    names = list(reference["public_names"]())
    lines = {}
    for name, thing in names:
        key = thing if inspect.isroutine(thing) or isinstance(thing, property) else name
        lines.setdefault(key, []).append(name)
    things = dict(names)
    found = [" ".join(same) + reference["signature"](things[same[0]]) for same in lines.values()]
    for name, base in {"all": BoostedTreesModel, "trees": TreeModel, "both": CombinedModel}.items():
        parameters = inspect.signature(base.__init__).parameters.values()
        keywords = [f"{p.name}={p.default!r}" for p in parameters if p.kind is p.KEYWORD_ONLY]
        found.append(f"{name}({', '.join(keywords)})")
    return found


def test_public_names_and_signatures_are_pinned():
    assert surface() == (ROOT / "tests/public_api.txt").read_text().splitlines()


def test_the_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == reference["page"](), "Run docs/build_api.py."
