"""Turns `each_tree_start`, which names columns and categories, into a tree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_boosted._util.checks import preview, suggest
from tf_boosted.data.columns import category_text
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
