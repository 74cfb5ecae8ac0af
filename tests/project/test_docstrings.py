"""Every public name explains itself to `help`, and every setting can be found by tools."""

import dataclasses
import functools
import inspect
import re
import textwrap
import typing

import keras
import numpy as np
import pytest
from support import ROOT, Classifier, run_python
from test_public_api import public_names

import tf_boosted as tfbt
from tf_boosted._util.signatures import described
from tf_boosted.models import keywords

THINGS = {thing: name for name, thing in public_names() if callable(thing)}
del THINGS[tfbt.BoostedTreesWarning], THINGS[Classifier.build]
MODELS = [thing for thing, name in THINGS.items() if re.search(r"Boosted\w+$", name)]


def example_of(thing):
    found = re.search(r"Example:\n +```python\n(.*?) +```", thing.__doc__ or "", re.DOTALL)
    return found and textwrap.dedent(found[1])


@pytest.mark.parametrize("thing", THINGS, ids=THINGS.get)
def test_arguments_and_results_are_described(thing):
    signature = inspect.signature(thing)
    names = [name for name in signature.parameters if name != "self"]
    assert sorted(name.lstrip("*") for name in described(thing.__doc__)) == sorted(names)
    if not inspect.isclass(thing):
        assert ("Returns:" in thing.__doc__) == (signature.return_annotation is not None)
    is_method = THINGS[thing].split(".")[-2][0].isupper()
    assert is_method or example_of(thing) or thing is tfbt.ops.Split


@functools.cache
def table():
    names = {"tfbt": tfbt}
    exec(example_of(Classifier), names)
    return names["x"], names["y"]


@pytest.mark.parametrize("thing", list(filter(example_of, THINGS)), ids=THINGS.get)
def test_an_example_runs(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x, y), model = table(), Classifier(num_trees=20)
    model.fit(x, y, verbose=0)
    exec(
        example_of(thing), {"keras": keras, "np": np, "tfbt": tfbt, "x": x, "y": y, "model": model}
    )


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_type_checkers_see_what_inspect_does(model):
    spec, shown = inspect.getfullargspec(model.__init__), inspect.signature(model).parameters
    code = model.__init__.__code__
    own = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    unpacked = re.fullmatch(r"Unpack\[(\w+)\]", list(model.__init__.__annotations__.values())[-2])
    declared = typing.get_type_hints(getattr(keywords, unpacked[1]))
    assert spec.varkw is None and {"num_trees", "max_leaves", "categorical_features"} < {*shown}
    assert sorted([*own, *declared]) == sorted(shown)
    assert declared == {name: shown[name].annotation for name in declared}


def test_the_signature_shows_the_true_defaults():
    shown, plain = inspect.signature(Classifier).parameters, Classifier(name="plain")
    defaults = {name: parameter.default for name, parameter in shown.items()}
    assert Classifier(**defaults | {"name": "plain"}).get_config() == plain.get_config()


def test_the_manual_lists_every_setting_and_every_name():
    settings, reference = ((ROOT / f"docs/{page}.md").read_text() for page in ("settings", "api"))
    fields = [field.name for field in dataclasses.fields(tfbt.LearnerConfig)]
    assert [name for name in fields if f"`{name}`" not in settings] == []
    names = [name for name, _ in public_names() if not name.split(".")[-2][0].isupper()]
    assert [name for name in names if f"::: tf_boosted{name[4:]}\n" not in reference] == []


def test_importing_is_silent():
    code = """
        import os, sys, tempfile
        import keras, tensorflow
        sys.stdout.flush()
        with tempfile.TemporaryFile() as noise:
            kept = os.dup(1)
            os.dup2(noise.fileno(), 1), os.dup2(noise.fileno(), 2)
            import tf_boosted
            sys.stdout.flush()
            os.dup2(kept, 1)
            noise.seek(0)
            print(noise.read())
    """
    assert run_python(code, TF_CPP_MIN_LOG_LEVEL="0") == "b''\n"
