"""The ensemble as JSON. `docs/export.md` describes it."""

from __future__ import annotations

import collections
import json
import math
from collections.abc import Sequence
from typing import Any

from tf_boosted.data.schema import ColumnSpec, Schema
from tf_boosted.data.table import BARE
from tf_boosted.ensemble.averaging import prediction_weights
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.trees import OUTPUT, ROOT, ROUND
from tf_boosted.export.inputs import MATRIX, Input, describe_inputs
from tf_boosted.export.outputs import link_name, sort_order, tensorflow_parts
from tf_boosted.export.rules import dense_rules
from tf_boosted.ops.batch import Kind
from tf_boosted.training.plan import Plan

DUMP_VERSION = 1


def listed_trees(state: State, plan: Plan) -> list[dict[str, Any]]:
    """Each tree with its own list of nodes, and the weight that prediction gives it."""
    arrays, kinds = state.trees.arrays, state.known.schema.kinds.tolist()
    categories = collections.defaultdict(list)
    for key in arrays["categories"].tolist():
        categories[key >> 32].append(key & 0xFFFFFFFF)
    nodes, thresholds, stats = (arrays[k].tolist() for k in ("nodes", "thresholds", "node_stats"))

    def node(index: int, root: int) -> dict[str, Any]:
        (feature, left, missing_left), (gain, cover) = nodes[index], stats[index]
        if feature < 0:
            return {"values": arrays["values"][index].tolist(), "cover": cover}
        by_set = kinds[feature] == Kind.CATEGORY
        return {
            "feature": feature,
            **({"categories": categories[index]} if by_set else {"threshold": thresholds[index]}),
            "missing_left": bool(missing_left),
            "left": left - root,
            "right": left + 1 - root,
            "gain": gain,
            "cover": cover,
        }

    weights = prediction_weights(state, plan.config, None).tolist()
    ends = [*arrays["trees"][1:, ROOT].tolist(), len(nodes)]
    return [
        {
            "round": tree[ROUND],
            "output": tree[OUTPUT],
            "weight": weight,
            "nodes": [node(index, tree[ROOT]) for index in range(tree[ROOT], end)],
        }
        for tree, weight, end in zip(arrays["trees"].tolist(), weights, ends, strict=False)
    ]


def _features(schema: Schema, plan: Plan) -> list[dict[str, Any]]:
    def read_from(spec: ColumnSpec, index: int | None, **more: Any) -> dict[str, Any]:
        column = MATRIX if spec.source == BARE else spec.source
        return {"kind": spec.kind, "column": column, "index": index, **more}

    found, rules = {}, dense_rules(plan.task, schema)
    for feature, spec in enumerate(schema.dense):
        more = {"categories": spec.keys} if spec.kind == "category" else {"origin": spec.origin}
        rule = {k: v for k, v in rules[feature]._asdict().items() if v is not None}
        found[feature] = read_from(spec, spec.index, **more, **rule)
    for number, table in enumerate(schema.derived):
        for index in range(table.width):
            found[len(found)] = {"kind": "derived", "table": number, "index": index}
    for spec in schema.sparse:
        for key, feature in zip(spec.keys, spec.features, strict=True):
            is_set = spec.kind == "set"
            found[feature] = read_from(spec, None, category=key) if is_set else read_from(spec, key)
    return [{"name": name, **found[feature]} for feature, name in enumerate(schema.names)]


def _finite(value: Any) -> Any:
    """JSON has no infinities, so they are spelt out."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def dump_bytes(state: State, plan: Plan, inputs: Sequence[Input], with_leaves: bool) -> bytes:
    schema, labels = state.known.schema, state.known.labels
    link = link_name(labels, plan)
    dump = {
        "format": "tf_boosted",
        "version": DUMP_VERSION,
        "omitted": tensorflow_parts(state, plan),
        "inputs": describe_inputs(inputs),
        "sparse_absent": "zero" if schema.absent_is_zero else "missing",
        "features": _features(schema, plan),
        "tables": [
            {
                "members": [member._asdict() for member in table.members],
                "keys": [str(key) for key in table.keys.tolist()],
                "values": table.values.tolist(),
            }
            for table in schema.derived
        ],
        "bias": state.bias.tolist(),
        "offset_column": plan.task.offset_column_name,
        "link": link,
        "order": sort_order(plan) if link == "sort" else None,
        "classes": plan.task.with_classes(labels).classes,
        "trees": listed_trees(state, plan),
    }
    return json.dumps(_finite(dump)).encode()
