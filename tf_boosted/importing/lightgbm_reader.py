"""Reads LightGBM's text model files."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tf_boosted.data.labels import MAX_OUTPUTS
from tf_boosted.importing import pandas_columns
from tf_boosted.importing.fields import Fields
from tf_boosted.importing.foreign import ForeignModel, ForeignObjective, ForeignTree
from tf_boosted.importing.layout import MAX_COLUMNS

_VERSIONS = ("v2", "v3", "v4")
_KINDS = {
    "regression": "squared",
    "custom": "squared",
    "regression_l1": "absolute",
    "mape": "percentage",
    "huber": "huber",
    "fair": "huber",
    "quantile": "quantile",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie",
    "binary": "binary",
    "cross_entropy": "sigmoid",
    "xentropy": "sigmoid",
    "multiclass": "softmax",
    "multiclassova": "one_versus_all",
    "lambdarank": "ranking",
    "rank_xendcg": "ranking",
}
_WITH_LINKS = ("poisson", "gamma", "tweedie", "binary", "sigmoid", "softmax", "one_versus_all")
_PARAMETERS = {
    "huber": ("alpha", 0.9),
    "fair": ("fair_c", 1.0),
    "quantile": ("alpha", 0.9),
    "tweedie": ("tweedie_variance_power", 1.5),
}
# A decision type has two flags, and above them the values that are missing.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NONE_MISSING, _ZERO_MISSING, _NAN_MISSING = range(3)
# LightGBM reads anything this small as zero. The second is for files that state no version.
_ZERO, _EARLY_ZERO = float(np.float32(1e-35)), float(np.float32(1e-20))
_MAX_ORDERED_CODES = 1 << 24


def _section(lines: Iterable[str], separator: str, path: str) -> Fields:
    pairs = (line.partition(separator) for line in lines)
    return Fields({name: value for name, _, value in pairs}, path)


def _objective(header: Fields, parameters: Fields) -> tuple[ForeignObjective, float]:
    """And what the trees' sum is multiplied by before the link."""
    name, *words = header.text("objective", "custom").split(" ")
    options = _section(words, ":", "the objective")
    if name not in _KINDS:
        raise ValueError(f"the objective {name!r} is not supported; {', '.join(_KINDS)} are.")
    if "sqrt" in options:
        raise ValueError("reg_sqrt is not supported.")
    scale = options.number("sigmoid") if name in ("binary", "multiclassova") else 1.0
    if scale <= 0:
        raise options.refusal("sigmoid", "be positive")
    values = (parameters.number(*_PARAMETERS[name]),) if name in _PARAMETERS else ()
    return ForeignObjective(_KINDS[name], values), scale


def _had_no_link(header: Fields, objective: ForeignObjective, text: str) -> bool:
    """Whether an early release's trees hold predictions, where later ones hold logits."""
    if "average_output" in header and "\nend of trees" not in text:  # Up to 2.1.
        return objective.kind in _WITH_LINKS
    return objective.kind == "poisson" and "\nleaf_parent=" in text  # Up to 2.0.6.


def _decision_types(fields: Fields, thresholds: np.ndarray) -> np.ndarray:
    types = fields.integers("decision_type", len(thresholds), high=11)
    if "default_value" not in fields:
        return types
    # Up to 2.0.4, each split puts a number of its own in place of zero and NaN.
    if types.any():
        raise ValueError("categorical splits are not supported before LightGBM 2.0.5.")
    goes_left = fields.numbers("default_value", len(thresholds)) <= thresholds
    return _ZERO_MISSING << 2 | goes_left * _DEFAULT_LEFT


def _split_codes(fields: Fields, nodes: np.ndarray, sets: np.ndarray) -> dict[int, np.ndarray]:
    """A categorical split's threshold is the index of a bit set, which is in 32-bit words."""
    if not len(nodes):
        return {}
    words = fields.integers("cat_threshold", high=2**32 - 1).astype("<u4")
    bounds = fields.integers("cat_boundaries", fields.integer("num_cat") + 1, high=len(words))
    if (np.diff(bounds) < 0).any():
        raise fields.refusal("cat_boundaries", "ascend")
    if len(np.intersect1d(sets, np.arange(len(bounds) - 1))) < len(sets):
        raise fields.refusal("threshold", "give each categorical split a set of its own")
    bits = (words[bounds[at] : bounds[at + 1]].view(np.uint8) for at in sets.astype(int))
    codes = (np.flatnonzero(np.unpackbits(own, bitorder="little")) for own in bits)
    return dict(zip(nodes.tolist(), codes, strict=True))


def _tree(fields: Fields, num_columns: int, **place: Any) -> tuple[ForeignTree, np.ndarray]:
    """The tree, splits before leaves, and what each of its splits on numbers takes as missing."""
    if fields.integer("is_linear", default=0):
        raise ValueError("linear_tree is not supported.")
    num_leaves = fields.integer("num_leaves", 1)
    count = num_leaves - 1
    is_blank = not count and "leaf_parent" in fields  # Up to 2.0.6, a lone leaf adds nothing.
    leaf_values = np.zeros(1) if is_blank else fields.numbers("leaf_value", num_leaves)

    def padded(of_splits: np.ndarray, fill: int = 0) -> np.ndarray:
        return np.concatenate([of_splits, np.full((num_leaves, *of_splits.shape[1:]), fill)])

    children = np.column_stack(
        [
            fields.integers(f"{side}_child", count, -num_leaves, count - 1)
            for side in ("left", "right")
        ]
    )
    features = fields.integers("split_feature", count, high=num_columns - 1)
    thresholds = fields.numbers("threshold", count, finite=False)
    types = _decision_types(fields, thresholds)
    by_set, missing = types & _CATEGORICAL > 0, types >> 2
    codes = _split_codes(fields, np.flatnonzero(by_set), thresholds[by_set])
    # Where nothing was missing in training, NaN counts as zero. In a set it always goes right.
    missing_left = np.where(missing == _NONE_MISSING, thresholds >= 0, types & _DEFAULT_LEFT > 0)
    around_zero = np.where(thresholds < 0, np.nextafter(-_ZERO, -1), _ZERO)
    # Counts, not Hessians, because LightGBM's own explanations weigh by them.
    leaf_counts = fields.numbers("leaf_count", num_leaves) if count else np.ones(1)
    tree = ForeignTree(
        padded(np.where(children < 0, count + ~children, children), -1),
        padded(features),
        padded(np.where(np.abs(thresholds) <= _ZERO, around_zero, thresholds)),
        padded(missing_left & ~by_set),
        codes,
        gains=padded(fields.numbers("split_gain", count)),
        covers=np.append(fields.numbers("internal_count", count), leaf_counts),
        values=np.append(fields.numbers("internal_value", count), leaf_values)[:, None],
        has_inner_values=True,
        **place,
    )
    return tree, np.column_stack([features, missing])[~by_set]


def _vocabularies(footer: str) -> list[list[Any]]:
    found = re.search(r"^pandas_categorical:(.*)", footer, re.MULTILINE)
    try:
        lists = (json.loads(found[1]) if found else None) or []
    except (ValueError, RecursionError) as error:
        raise ValueError(f"pandas_categorical is malformed: {error}.") from None
    if not isinstance(lists, list) or not all(
        isinstance(values, list) and all(isinstance(v, (str, int, float)) for v in values)
        for values in lists
    ):
        raise ValueError("pandas_categorical must hold lists of text or numbers.")
    return lists


def _categories(
    header: Fields, parameters: Fields, footer: str, trees: Sequence[ForeignTree], num_columns: int
) -> dict[int, list[Any] | None]:
    if not (infos := header.texts("feature_infos", num_columns)):
        raise ValueError("the header lacks feature_infos.")
    columns = {c for c, info in enumerate(infos) if info != "none" and not info.startswith("[")}
    columns |= {int(tree.features[node]) for tree in trees for node in tree.codes}
    # Only the parameters tell of a categorical column that was constant.
    declared = parameters.text("categorical_feature", "").split(",")
    columns |= {c for c, info in enumerate(infos) if info == "none"} & {
        int(word) for word in declared if word.isdecimal()
    }
    vocabularies = _vocabularies(footer)
    located = pandas_columns.locate(vocabularies, infos, columns) if vocabularies else []
    return dict.fromkeys(sorted(columns)) | dict(zip(located, vocabularies, strict=True))


def _with_ordered_categories(
    trees: Sequence[ForeignTree], categories: Mapping[int, list[Any] | None], zero_missing: set[int]
) -> list[ForeignTree]:
    """LightGBM tests an ordered category's code as a number. Here that becomes a set."""
    changed, total = [], 0
    for index, tree in enumerate(trees):
        codes = dict(tree.codes)
        for node in np.flatnonzero(tree.children[:, 0] >= 0).tolist():
            column = int(tree.features[node])
            if node in codes or column not in categories:
                continue
            if (values := categories[column]) is None:
                raise ValueError(f"tree {index} tests categorical column {column} as a number.")
            if (total := total + len(values)) > _MAX_ORDERED_CODES:
                raise ValueError(f"ordered column {column} has too many categories and splits.")
            goes_left = np.arange(len(values)) <= tree.thresholds[node]
            if column in zero_missing:
                goes_left[:1] = tree.missing_left[node]
            codes[node] = np.flatnonzero(goes_left)
        changed.append(dataclasses.replace(tree, codes=codes))
    return changed


def _centred(trees: list[ForeignTree], num_outputs: int) -> tuple[list[ForeignTree], np.ndarray]:
    """Moves the first trees' means to the bias, where float64 keeps a large offset exact."""
    bias, trees = np.zeros(num_outputs), list(trees)
    for index, tree in enumerate(trees[:num_outputs]):
        mean = tree.values[0, 0]
        bias[index] = mean * tree.weight
        trees[index] = dataclasses.replace(tree, values=tree.values - mean)
    return trees, bias


def read(content: bytes) -> ForeignModel:
    content = content.replace(b"\r\n", b"\n")
    if not content.startswith(b"tree\n"):
        raise ValueError(
            "it is not the text that save_model writes, which begins with 'tree'. Load a pickle in "
            "Python, and pass the model itself or call its Booster's save_model('model.txt')."
        )
    text = content.decode()
    # Up to 2.1 no line marks the end of the trees, but the importances follow them.
    body, *rest = re.split("\n(?:end of trees|feature importances:)", text, maxsplit=1)
    if not rest:
        raise ValueError("it is cut short: the line 'end of trees' is missing.")
    (footer,) = rest
    top, *blocks = body.split("\nTree=")
    header = _section(top.split("\n"), "=", "the header")
    if header.text("version", _VERSIONS[0]) not in _VERSIONS:
        raise header.refusal("version", f"be one of {', '.join(_VERSIONS)}")
    lines = (line[1:-1] for line in footer.split("\n") if line.startswith("["))
    parameters = _section(lines, ": ", "the parameters")
    if "\nparameters:" in footer and "\nend of parameters" not in footer:
        raise ValueError("it is cut short: the line 'end of parameters' is missing.")
    num_columns = header.integer("max_feature_idx", high=MAX_COLUMNS - 1) + 1
    num_outputs = header.integer("num_tree_per_iteration", 1, MAX_OUTPUTS)
    header.integer("num_class", num_outputs, num_outputs)
    if "tree_sizes" in header:
        header.integers("tree_sizes", len(blocks))
    if len(blocks) % num_outputs:
        raise ValueError(f"its {len(blocks)} trees do not make rounds of {num_outputs}.")
    objective, scale = _objective(header, parameters)
    if _had_no_link(header, objective, text):
        objective, scale = ForeignObjective("squared"), 1.0
    weight = scale / (max(len(blocks) // num_outputs, 1) if "average_output" in header else 1)

    trees, missing = [], [np.empty((0, 2), np.int64)]
    for index, block in enumerate(blocks):
        fields = _section(block.split("\n")[1:], "=", f"tree {index}")
        round_, output = divmod(index, num_outputs)
        tree, rules = _tree(fields, num_columns, output=output, round=round_, weight=weight)
        trees.append(tree)
        missing.append(rules)
    columns, kinds = np.concatenate(missing).T
    zero_missing = set(columns[kinds == _ZERO_MISSING].tolist())
    if mixed := zero_missing.intersection(columns[kinds == _NAN_MISSING].tolist()):
        raise ValueError(f"column {min(mixed)} has zero_as_missing in only some of its splits.")

    categories = _categories(header, parameters, footer, trees, num_columns)
    trees, bias = _centred(_with_ordered_categories(trees, categories, zero_missing), num_outputs)
    names = header.texts("feature_names", num_columns)
    if all(name == f"Column_{column}" for column, name in enumerate(names)):
        names = []
    foreign = ForeignModel(
        trees,
        bias,
        objective,
        num_columns,
        names,
        categories,
        absent_is_zero=True,
        may_lack_categories=any(categories.values()),
    )
    if not (zero_missing := zero_missing - categories.keys()):
        return foreign
    zero = _ZERO if "version" in header else _EARLY_ZERO
    foreign = dataclasses.replace(foreign, missing_range=(-zero, zero))
    if categories or (kinds == _NAN_MISSING).any():
        return dataclasses.replace(foreign, missing_columns=sorted(zero_missing))
    return dataclasses.replace(foreign, absent_is_zero=False)


def read_live(model: Any) -> ForeignModel:
    """A Booster or a scikit-learn wrapper. Its text ends at its best round, as its predict does."""
    booster = model if hasattr(model, "model_to_string") else model.booster_
    foreign = read(booster.model_to_string().encode())
    return dataclasses.replace(foreign, classes=getattr(model, "classes_", None))
