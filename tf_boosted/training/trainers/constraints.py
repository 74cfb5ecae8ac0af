"""Turns the constraints and `each_tree_start`, which name columns, into the booster's inputs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tf_boosted._native.batch import Kind
from tf_boosted._util.checks import preview, suggest
from tf_boosted.config import LearnerConfig
from tf_boosted.data.columns import category_text
from tf_boosted.ensemble.state import Metadata
from tf_boosted.ensemble.trees import Ensemble, Tree
from tf_boosted.features.schema import Schema


def _test_of(split: Mapping[str, Any], schema: Schema) -> tuple[int, float, list[int]]:
    name = split["feature"]
    if name not in schema.names:
        raise ValueError(
            f"each_tree_start names no feature: {name!r}.{suggest(name, schema.names)}"
        )
    feature = schema.names.index(name)
    spec = schema.dense[feature] if feature < len(schema.dense) else None
    categorical = spec is not None and spec.kind == "category"
    if schema.is_indicator[feature] or categorical != ("categories" in split):
        raise ValueError(
            f"each_tree_start cannot test {name!r} this way: numbers take a 'threshold', "
            "categories take 'categories', and set-valued columns take neither."
        )
    if spec is None or not categorical:
        return feature, split["threshold"] - (spec.origin if spec else 0), []
    texts = {category_text(category) for category in split["categories"]}
    if unknown := sorted(texts - spec.positions.keys()):
        raise ValueError(f"each_tree_start names {preview(unknown)}, not seen in column {name!r}.")
    return feature, 0.0, sorted(spec.positions[text] for text in texts)


def template_of(root: Mapping[str, Any] | None, schema: Schema) -> Ensemble:
    if root is None:
        return Ensemble()
    queue: list[tuple[Mapping[str, Any] | None, int]] = [(root, 0)]
    tests, categories = [], {}
    for node, (split, depth) in enumerate(queue):  # The queue grows as it is read.
        if split is None:
            tests.append((-1, 0.0, False))
            continue
        feature, threshold, categories[node] = _test_of(split, schema)
        tests.append((feature, threshold, bool(split.get("missing_left"))))
        queue += [(split.get(side), depth + 1) for side in ("left", "right")]
    features, thresholds, missing_left = np.array(tests, np.float64).T
    tree = Tree(features, thresholds, missing_left, categories, np.zeros((len(tests), 1)), weight=0)
    return Ensemble.of([tree._replace(num_layers=queue[-1][1], is_finished=False)])


def _features(argument: str, names: Iterable[str], schema: Schema) -> dict[str, list[int]]:
    """By name. A matrix's name stands for all of its columns."""
    found: dict[str, list[int]] = {name: [] for name in names}
    if not found:
        return found
    sources = [spec.source for spec in schema.dense]
    sources += [""] * (schema.num_features - len(sources))
    for spec in schema.sparse:
        for feature in spec.features:
            sources[feature] = spec.source
    for feature, (name, source) in enumerate(zip(schema.names, sources, strict=True)):
        for key in found.keys() & {name, source} if source else ():
            found[key].append(feature)
    for name, features in found.items():
        if not features and not schema.has_sparse_dimension(name):
            raise ValueError(
                f"{argument} names {name!r}, which is not a feature of this model."
                f"{suggest(name, schema.names)}"
            )
    return found


def directions(config: LearnerConfig, schema: Schema) -> np.ndarray:
    """For each feature 1, -1 or 0."""
    given, found = config.monotone_constraints or {}, np.zeros(schema.num_features, np.int32)
    for name, features in _features("monotone_constraints", given, schema).items():
        unordered = (schema.kinds[features] == Kind.CATEGORY) | schema.is_indicator[features]
        if given[name] and unordered.any():
            raise ValueError(
                f"monotone_constraints names {name!r}, whose categories have no order. "
                "Pass the column as numbers."
            )
        found[features] = given[name]
    return found


def constraint_inputs(config: LearnerConfig, metadata: Metadata) -> dict[str, np.ndarray]:
    schema, labels = metadata.schema, metadata.labels
    signs = directions(config, schema)
    if signs.any() and labels.classes and labels.num_outputs > 1:
        raise ValueError(
            "monotone_constraints cannot be combined with a logit for each class: the "
            "probabilities add up to 1, so they cannot all rise."
        )
    tested = template_of(config.each_tree_start, schema).features
    if signs[tested[tested >= 0]].any():
        raise ValueError("each_tree_start cannot test a column that is in monotone_constraints.")
    groups = config.interaction_constraints
    groups = () if groups is None else groups or [()]
    known = _features("interaction_constraints", (n for group in groups for n in group), schema)
    ids = [np.unique(schema.column_ids[[f for n in group for f in known[n]]]) for group in groups]
    return {
        "directions": signs if signs.any() else signs[:0],
        "group_columns": np.concatenate([signs[:0], *ids]),
        "group_splits": np.cumsum([0, *map(len, ids)], dtype=np.int64),
    }
