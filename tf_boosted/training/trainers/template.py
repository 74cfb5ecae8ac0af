"""Turns `each_tree_start`, which names columns and categories, into a tree's arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_boosted._checks import preview, suggest
from tf_boosted.data.columns import category_text
from tf_boosted.data.schema import Schema
from tf_boosted.ensemble.trees import EMPTY_ARRAYS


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


def template_arrays(root: Mapping[str, Any] | None, schema: Schema) -> Mapping[str, np.ndarray]:
    if root is None:
        return EMPTY_ARRAYS
    queue: list[tuple[Mapping[str, Any] | None, int]] = [(root, 0)]
    nodes, thresholds, keys = [], [], []
    for node, (split, depth) in enumerate(queue):  # The queue grows as it is read.
        if split is None:
            nodes.append((-1, 0, 0))
            thresholds.append(0.0)
            continue
        feature, threshold, ids = _test_of(split, schema)
        nodes.append((feature, len(queue), int(bool(split.get("missing_left")))))
        thresholds.append(threshold)
        keys += [node << 32 | category for category in ids]
        queue += [(split.get(side), depth + 1) for side in ("left", "right")]
    return {
        "trees": np.array([[0, 0, 0, queue[-1][1], 0]], np.int32),
        "weights": np.zeros(1, np.float32),
        "nodes": np.array(nodes, np.int32),
        "thresholds": np.array(thresholds, np.float64),
        "node_stats": np.zeros((len(nodes), 2)),
        "values": np.zeros((len(nodes), 1), np.float32),
        "categories": np.array(keys, np.int64),
    }
