"""The ensemble as JSON. `docs/format.md` describes it."""

import itertools
import json
import math
from collections.abc import Sequence
from typing import Any

from tf_boosted._native.batch import Kind
from tf_boosted.data.table import BARE
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.export.signature import MATRIX, Input, describe_inputs
from tf_boosted.features.pipeline import FeaturePipeline
from tf_boosted.features.schema import SET_KINDS, ColumnSpec

DUMP_VERSION = 1


def listed_trees(model: TrainedModel) -> list[dict[str, Any]]:
    """Each tree with its own list of nodes, and the weight that prediction gives it."""
    trees, kinds = model.ensemble, model.schema.kinds.tolist()
    tests = trees.features, trees.thresholds, trees.missing_left
    by_node = *tests, trees.lefts, trees.gains, trees.covers
    nodes = list(zip(*(column.tolist() for column in by_node), strict=True))

    def node(index: int, root: int) -> dict[str, Any]:
        feature, threshold, missing_left, left, gain, cover = nodes[index]
        if feature < 0:
            return {"values": trees.values[index].tolist(), "cover": cover}
        by_set = kinds[feature] == Kind.CATEGORY
        return {
            "feature": feature,
            **({"categories": trees.categories_of(index)} if by_set else {"threshold": threshold}),
            "missing_left": bool(missing_left),
            "left": left - root,
            "right": left + 1 - root,
            "gain": gain,
            "cover": cover,
        }

    spans = itertools.pairwise([*trees.roots.tolist(), len(nodes)])
    by_tree = (column.tolist() for column in (trees.rounds, trees.outputs, model.tree_weights()))
    return [
        {
            "round": at,
            "output": output,
            "weight": weight,
            "nodes": [node(i, root) for i in range(root, end)],
        }
        for (root, end), at, output, weight in zip(spans, *by_tree, strict=True)
    ]


def _features(pipeline: FeaturePipeline) -> list[dict[str, Any]]:
    schema = pipeline.schema

    def read_from(spec: ColumnSpec, index: int | None, **more: Any) -> dict[str, Any]:
        column = MATRIX if spec.source == BARE else spec.source
        return {"kind": spec.kind, "column": column, "index": index, **more}

    found = {}
    for feature, spec in enumerate(schema.dense):
        more = {"categories": spec.keys} if spec.kind == "category" else {"origin": spec.origin}
        given = pipeline.rule_of(feature)
        rule = {k: v for k, v in given._asdict().items() if v is not None}
        found[feature] = read_from(spec, spec.index, **more, **rule)
    for calendar in schema.calendars:
        spec = schema.dense[calendar.feature]
        for part in calendar.parts:
            reading = read_from(spec, spec.index, part=part, **vars(calendar.clock))
            found[len(found)] = reading | {"kind": "calendar"}
    for number, table in enumerate(schema.derived):
        for index in range(table.width):
            found[len(found)] = {"kind": "derived", "table": number, "index": index}
    for index in range(schema.num_dense - schema.first_sum):
        found[len(found)] = {"kind": "sum", "index": index}
    for spec in schema.sparse:
        for key, feature in zip(spec.keys, spec.features, strict=True):
            is_set = spec.kind in SET_KINDS
            found[feature] = read_from(spec, None, category=key) if is_set else read_from(spec, key)
    return [{"name": name, **found[feature]} for feature, name in enumerate(schema.names)]


def _finite(value: Any) -> Any:
    """JSON has no infinities, so they are spelt out."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def dump_bytes(model: TrainedModel, inputs: Sequence[Input], with_leaves: bool) -> bytes:
    schema = model.schema
    dump = {
        "format": "tf_boosted",
        "version": DUMP_VERSION,
        "omitted": model.tensorflow_parts,
        "inputs": describe_inputs(inputs),
        "sparse_absent": "zero" if schema.absent_is_zero else "missing",
        "features": _features(model.pipeline),
        "tables": [
            {
                "members": [member._asdict() for member in table.members],
                "keys": [str(key) for key in table.keys.tolist()],
                "values": table.values.tolist(),
            }
            for table in schema.derived
        ],
        "bias": model.bias.tolist(),
        "offset_column": model.prelude.offset_column,
        "link": model.link.name,
        "order": model.link.order,
        "classes": model.classes,
        "trees": listed_trees(model),
    }
    if schema.sums:
        members = [member._asdict() for member in schema.sums.members]
        dump["sums"] = schema.sums.to_json() | {"members": members}
    if model.calibration is not None:
        dump["calibration"] = model.calibration.to_json()
    return json.dumps(_finite(dump)).encode()
