"""The rules of `docs/architecture.md`, checked on the syntax trees."""

import ast
import graphlib
import re

import keras
import pytest
from support import ROOT

import tf_boosted as tfbt

PACKAGE = ROOT / "tf_boosted"
TREES = {path: ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))}


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_of(path): path for path in TREES}


def imports_of(module):
    """The package's own modules that this one imports, anywhere in it and in any form."""
    found = set()
    for node in ast.walk(TREES[MODULES[module]]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import."
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in inner}
    return found & MODULES.keys()


def part_of(module):
    return module.split(".")[1]


def reached_from(module):
    reached = [module]
    for each in reached:
        reached += imports_of(each) - set(reached)
    return reached


def test_each_part_imports_only_from_those_above_it_in_the_table():
    page = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(
        r"^\| (`.*?) \|", page.split("## The Python package")[1].split("\n## ")[0], re.M
    )
    order = [name for row in rows for name in re.findall(r"`(\w+)(?:/|\.py)`", row)]
    inner = MODULES.keys() - {"tf_boosted"}
    assert set(order) == set(map(part_of, inner))
    for module in inner:
        for imported in imports_of(module):
            assert order.index(part_of(imported)) <= order.index(part_of(module)), module


def test_no_modules_import_each_other():
    graph = {module: imports_of(module) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize("part", ["ensemble", "explaining", "export", "importing"])
def test_a_trained_model_is_used_without_training(part):
    own = [module for module in MODULES if module.startswith(f"tf_boosted.{part}.")]
    reached = {part_of(found) for module in own for found in reached_from(module)}
    assert part in reached
    assert not reached & {"training", "network", "models"}


def test_a_models_private_names_stay_in_their_folder():
    for path, tree in TREES.items():
        if path.parent.name in ("models", "_compat"):  # The second holds Keras's own.
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr):
                assert not re.search(r"model_?$", ast.unparse(node.value)), f"{path}:{node.lineno}"


def test_a_model_has_at_most_three_of_our_classes_in_its_ancestry():
    models = [c for c in vars(tfbt).values() if isinstance(c, type) and issubclass(c, keras.Model)]
    assert len(models) == 8
    for model in models:
        assert sum(base.__module__.startswith("tf_boosted") for base in model.__mro__) <= 3


def test_no_folder_has_over_sixteen_python_files():
    for folder in {path.parent for top in (PACKAGE, ROOT / "tests") for path in top.rglob("*.py")}:
        assert len(list(folder.glob("*.py"))) <= 16, folder
