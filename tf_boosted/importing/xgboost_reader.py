"""Reads XGBoost's JSON and UBJSON model files."""

import contextlib
import dataclasses
import itertools
import json
import math
import re
from typing import Any

import numpy as np

from tf_boosted._util.checks import preview, warn
from tf_boosted.data.labels import MAX_OUTPUTS
from tf_boosted.importing import ubjson
from tf_boosted.importing.fields import Fields
from tf_boosted.importing.foreign import ForeignModel, ForeignObjective, ForeignTree
from tf_boosted.importing.layout import MAX_COLUMNS

_NEWEST_MAJOR_VERSION = 3
# The releases from which XGBoost behaves so.
_CLIPS_BASE_SCORE, _SORTS_QUANTILES, _SAVES_ANY_TEXT = (3, 2), (3, 4), (3, 4)
_LEAST_PROBABILITY = 1e-6
_LOG_OF_ZERO = -104.0  # A bias must be finite, and in float32 the exponential of this one is zero.
_UNSIGNED_TYPES = {10: np.uint8, 12: np.uint16, 14: np.uint32, 16: np.uint64}  # Of categories.
# XGBoost doubles every backslash but one before a u, and writes only control characters as \u00XX.
_OWN_JSON, _BACKSLASH = b'{"learner":{', re.compile(rb"\\\\|\\(?=u(?!00[01][0-9a-f]))")
_KINDS = {
    "reg:squarederror": "squared",
    "reg:linear": "squared",
    "reg:absoluteerror": "absolute",
    "reg:squaredlogerror": "squared_log",
    "reg:pseudohubererror": "huber",
    "reg:quantileerror": "quantile",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
    "reg:logistic": "sigmoid",
    "count:poisson": "poisson",
    "binary:logistic": "binary",
    "binary:logitraw": "logit",
    "multi:softprob": "softmax",
    "multi:softmax": "softmax",
    "rank:pairwise": "ranking",
    "rank:ndcg": "ranking",
    "rank:map": "ranking",
    "survival:cox": "cox",
    "survival:aft": "aft",
}
_PARAMETERS = {
    "aft": ("aft_loss_param", "aft_loss_distribution_scale", 1.0),
    "huber": ("pseudo_huber_param", "huber_slope", 1.0),
    "quantile": ("quantile_loss_param", "quantile_alpha", None),
    "tweedie": ("tweedie_regression_param", "tweedie_variance_power", None),
}


def _parse(content: bytes) -> Fields:
    if not content.lstrip().startswith(b"{"):
        raise ValueError(
            "it is neither JSON nor UBJSON from save_model. Load a pickle or the old binary "
            "format in XGBoost, and call save_model('model.json'); a dump lacks the base score."
        )
    if content[1:2] in (b"i", b"U", b"I", b"l", b"L", b"#"):
        return Fields(ubjson.decode(content), "the file")
    if content.startswith(_OWN_JSON):
        content = _BACKSLASH.sub(rb"\\\\", content)
    try:
        return Fields(json.loads(content), "the file")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its JSON is malformed: {error}.") from None


def _single(values: Any) -> np.ndarray:
    """The float32 that JSON's digits stand for, as float64."""
    return np.asarray(values, np.float32).astype(np.float64)


def _last_below(limits: Any) -> np.ndarray:
    """The greatest float64 that rounds to a float32 below each limit.

    XGBoost rounds inputs to float32 and then tests `<`. Testing `<=` on these gives the same
    answer, without the rounding.
    """
    limits = np.asarray(limits, np.float32)
    ends = np.array([np.nextafter(limits, np.float32(-np.inf)), limits], np.float64)
    middle = np.clip(ends, -(2.0**128), 2.0**128).mean(axis=0)
    return np.where(_single(middle) < limits, middle, np.nextafter(middle, -np.inf))


def _objective(fields: Fields, version: tuple[int, ...]) -> ForeignObjective:
    name = fields.text("name")
    if name not in _KINDS:
        raise ValueError(f"the objective {name!r} is not supported; {', '.join(_KINDS)} are.")
    if (kind := _KINDS[name]) not in _PARAMETERS:
        return ForeignObjective(kind)
    group, key, default = _PARAMETERS[kind]
    values = fields.child(group, optional=True).numbers(
        key, None if kind == "quantile" else 1, default
    )
    if kind == "quantile" and version >= _SORTS_QUANTILES:
        kind = "sorted_quantile"
    variant = fields.child(group).text("aft_loss_distribution") if kind == "aft" else ""
    return ForeignObjective(kind, tuple(float(str(v)) for v in values.astype(np.float32)), variant)


def _bias(settings: Fields, kind: str, num_outputs: int, version: tuple[int, ...]) -> np.ndarray:
    """The base score is a prediction, except that a softmax's is in logits."""
    score = _single(settings.numbers("base_score"))
    if kind in ("binary", "sigmoid"):
        if version >= _CLIPS_BASE_SCORE and ((score >= 0) & (score <= 1)).all():
            score = _single(np.clip(score, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
        score = -np.log(_single(_single(1 / score) - 1))
    elif kind in ("poisson", "tweedie", "gamma", "cox", "aft"):
        score = np.maximum(np.log(score), _LOG_OF_ZERO)
    if len(score) not in (1, num_outputs) or not np.isfinite(score).all():
        raise settings.refusal("base_score", f"suit the objective and its {num_outputs} outputs")
    return np.resize(score, num_outputs)


def _split_codes(fields: Fields, is_split: np.ndarray) -> dict[int, np.ndarray]:
    size = len(is_split)
    types = fields.integers("split_type", size, default=np.zeros(size, int)) * is_split
    if types.max() > 1:
        raise fields.refusal("split_type", "be 0 or 1")
    if not (by_set := types == 1).any():
        return {}
    codes, nodes = fields.integers("categories"), fields.integers("categories_nodes", high=size - 1)
    starts = fields.integers("categories_segments", len(nodes))
    ends = starts + fields.integers("categories_sizes", len(nodes))
    if (np.append(starts[1:], len(codes)) < ends).any():
        raise fields.refusal("categories_segments", "divide the categories in order")
    found = {n: codes[a:b] for n, a, b in zip(nodes.tolist(), starts, ends, strict=True)}
    if not found.keys() >= set(np.flatnonzero(by_set).tolist()):
        raise fields.refusal("categories_nodes", "list every categorical split")
    return {node: codes for node, codes in found.items() if by_set[node]}


def _vector_values(fields: Fields, children: np.ndarray, width: int) -> np.ndarray:
    if "leaf_weights" not in fields:
        return fields.numbers("base_weights", len(children) * width).reshape(-1, width)
    # Since 3.2, a leaf's right child is its row in this table.
    is_leaf = children[:, 0] < 0
    table = fields.numbers("leaf_weights", int(is_leaf.sum()) * width).reshape(-1, width)
    rows = np.where(is_leaf, children[:, 1], 0)
    if not 0 <= rows.min() <= rows.max() < len(table):
        raise fields.refusal("right_children", "give each leaf a row of leaf_weights")
    return table[rows]


def _tree(fields: Fields, num_columns: int, num_outputs: int, **place: Any) -> ForeignTree:
    shape = fields.child("tree_param")
    size, width = shape.integer("num_nodes", 1), shape.integer("size_leaf_vector", default=1) or 1
    if width not in (1, num_outputs):
        raise shape.refusal("size_leaf_vector", f"be 1 or the number of outputs, {num_outputs}")
    children = np.column_stack(
        [fields.integers(name, size, low=-1) for name in ("left_children", "right_children")]
    )
    is_split = children[:, 0] >= 0
    # A pruned node keeps its place, with every bit of its feature set.
    features = fields.integers("split_indices", size, -1, 2**32 - 1) * is_split
    if not 0 <= features.min() <= features.max() < num_columns:
        raise fields.refusal("split_indices", f"be below num_feature, {num_columns}")
    conditions = fields.numbers("split_conditions", size, finite=False)
    values = conditions[:, None] if width == 1 else _vector_values(fields, children, width)
    missing_left = fields.integers("default_left", size, high=1).astype(bool)
    codes = _split_codes(fields, is_split)
    # The listed categories go right in XGBoost, so those nodes are mirrored.
    mirrored = list(codes)
    children[mirrored], missing_left[mirrored] = children[mirrored, ::-1], ~missing_left[mirrored]
    return ForeignTree(
        children,
        features,
        _last_below(conditions),
        missing_left,
        codes,
        gains=fields.numbers("loss_changes", size, np.zeros(size)),
        covers=fields.numbers("sum_hessian", size) if "sum_hessian" in fields else None,
        values=_single(values),
        has_inner_values=False,  # base_weights lack the learning rate, which is not saved.
        **place,
    )


def _rounds(model: Fields, num_trees: int, num_outputs: int) -> np.ndarray:
    if "iteration_indptr" not in model:
        parallel = model.child("gbtree_model_param").integer("num_parallel_tree", 1, default=1)
        return np.arange(num_trees) // (parallel * num_outputs)
    starts = model.integers("iteration_indptr")
    if starts[:1].tolist() != [0] or starts[-1] != num_trees or (np.diff(starts) < 1).any():
        raise model.refusal("iteration_indptr", f"ascend from 0 to {num_trees}")
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def _trees(booster: Fields, model: Fields, num_columns: int, num_outputs: int) -> list[ForeignTree]:
    listed = model.children("trees", "tree")
    count = len(listed)
    if model.child("gbtree_model_param").integer("num_trees") != count:
        raise model.child("gbtree_model_param").refusal("num_trees", f"count the {count} trees")
    outputs = model.integers("tree_info", count, high=num_outputs - 1)
    rounds = _rounds(model, count, num_outputs)
    default = None if booster.text("name") == "dart" else np.ones(count)
    weights = (model if "weight_drop" in model else booster).numbers("weight_drop", count, default)
    trees = []
    for index, fields in enumerate(listed):
        fields.integer("id", index, index)
        place = {"output": outputs[index], "round": rounds[index], "weight": weights[index]}
        trees.append(_tree(fields, num_columns, num_outputs, **place))
    if len({tree.values.shape[1] for tree in trees}) > 1:
        raise ValueError("it mixes trees of one output with multi_output_tree.")
    return trees


def _stored_categories(entry: Fields, name: str, version: tuple[int, ...]) -> list[Any] | None:
    if "offsets" not in entry:
        values = entry.integers("values", low=-(2**63), high=2**63 - 1)
        # UBJSON has no wide unsigned types, so their bits are stored as signed numbers.
        unsigned = _UNSIGNED_TYPES.get(entry.integer("type", default=0))
        return values.astype(unsigned or np.int64).tolist() or None
    letters = entry.integers("values", low=-128, high=255).astype(np.uint8).tobytes()
    offsets = entry.integers("offsets", high=len(letters)).tolist()
    if sorted(offsets) != offsets:
        raise entry.refusal("offsets", "ascend")
    # Earlier releases count pandas's characters but store bytes, which cuts and shifts the names.
    if letters.isascii() or version >= _SAVES_ANY_TEXT:
        with contextlib.suppress(UnicodeDecodeError):  # It may have loaded such a model.
            return [letters[a:b].decode() for a, b in itertools.pairwise(offsets)] or None
    warn(
        f"Column {name!r} has categories that are not ASCII, whose names XGBoost garbles before "
        "3.4. The imported model takes that column's codes instead."
    )
    return None


def _categories(
    learner: Fields,
    model: Fields,
    trees: list[ForeignTree],
    num_columns: int,
    version: tuple[int, ...],
) -> dict[int, list[Any] | None]:
    types, names = (learner.texts(key, num_columns) for key in ("feature_types", "feature_names"))
    columns = {column for column, kind in enumerate(types) if kind == "c"}
    columns |= {int(tree.features[node]) for tree in trees for node in tree.codes}
    for index, tree in enumerate(trees):
        by_number = tree.children[:, 0] >= 0
        by_number[list(tree.codes)] = False
        if mixed := columns.intersection(tree.features[by_number].tolist()):
            raise ValueError(f"tree {index} tests categorical column {preview(mixed)} as a number.")
    stored = model.child("cats").children("enc", "cats of column") if "cats" in model else []
    if len(stored) not in (0, num_columns):
        raise model.child("cats").refusal("enc", f"have {num_columns} entries")
    return {
        column: _stored_categories(stored[column], names[column] if names else str(column), version)
        if stored
        else None
        for column in sorted(columns)
    }


def read(content: bytes, from_wrapper: bool = False) -> ForeignModel:
    """As in XGBoost, only a scikit-learn wrapper, or a file it saved, ends at its best round."""
    document = _parse(content)
    learner = document.child("learner")
    version = tuple(document.integers("version", 3).tolist())
    if version[0] > _NEWEST_MAJOR_VERSION:
        raise document.refusal("version", f"be at most {_NEWEST_MAJOR_VERSION}.x")
    booster, settings = learner.child("gradient_booster"), learner.child("learner_model_param")
    if (name := booster.text("name")) not in ("gbtree", "dart"):
        raise ValueError(f"the booster {name!r} is not supported; gbtree and dart are.")
    model = (booster.child("gbtree") if "gbtree" in booster else booster).child("model")
    objective = _objective(learner.child("objective"), version)
    num_columns = settings.integer("num_feature", 1, MAX_COLUMNS)
    num_outputs = max(
        settings.integer("num_class", 0, MAX_OUTPUTS),
        settings.integer("num_target", 1, MAX_OUTPUTS, default=1),
    )
    trees = _trees(booster, model, num_columns, num_outputs)
    attributes = learner.child("attributes", optional=True)
    if "best_iteration" in attributes and (from_wrapper or "scikit_learn" in attributes):
        best = attributes.integer("best_iteration", high=int(trees[-1].round) if trees else 0)
        trees = [tree for tree in trees if tree.round <= best]
    return ForeignModel(
        trees,
        _bias(settings, objective.kind, num_outputs, version),
        objective,
        num_columns,
        learner.texts("feature_names", num_columns),
        _categories(learner, model, trees, num_columns, version),
        absent_is_zero=False,
        keeps_other_codes=True,
        may_lack_categories=True,
    )


def read_live(model: Any) -> ForeignModel:
    """A Booster, or a scikit-learn wrapper, which also has classes and a missing value."""
    if not hasattr(model, "get_booster"):
        return read(bytes(model.save_raw("ubj")))
    foreign = read(bytes(model.get_booster().save_raw("ubj")), from_wrapper=True)
    foreign = dataclasses.replace(foreign, classes=getattr(model, "classes_", None))
    if model.missing is None or math.isnan(model.missing):
        return foreign
    marker = np.float32(model.missing)
    low, high = _last_below([marker, np.nextafter(marker, np.float32(np.inf))]).tolist()
    bounds = (math.nextafter(low, math.inf), math.inf if marker == np.inf else high)
    sizes = {column: len(values) for column, values in foreign.categories.items() if values}
    if float(marker) in range(max(sizes.values(), default=0)):
        raise ValueError(f"missing={model.missing} is not supported: it is a category's code too.")
    columns = [c for c in range(foreign.num_columns) if c not in sizes] if sizes else None
    return dataclasses.replace(foreign, missing_range=bounds, missing_columns=columns)
