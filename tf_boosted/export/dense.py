"""From inputs to a dense matrix of features, for formats that have operators of their own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tf_boosted._checks import preview
from tf_boosted.data.derived import Derived
from tf_boosted.data.input_rules import OTHER_CODE
from tf_boosted.data.schema import ColumnSpec
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.trees import FEATURE
from tf_boosted.export.inputs import Input, infer_inputs
from tf_boosted.export.outputs import tensorflow_parts
from tf_boosted.export.rules import dense_rules
from tf_boosted.training.plan import Plan


class Encoder(Protocol):
    """A format's operators. Every tensor is a matrix with a row for each example."""

    def take(self, matrix: Any, indices: Sequence[int]) -> Any:
        """Some of its columns."""

    def join(self, matrices: Sequence[Any]) -> Any:
        """Side by side."""

    def numbers(self, raw: Any, item: Input, spec: ColumnSpec, features: Sequence[int]) -> Any:
        """Less the spec's origin, with NaN for missing."""

    def ids(self, raw: Any, item: Input, spec: ColumnSpec, floor: bool = False) -> Any:
        """Each value's place in the vocabulary, or NaN; with `floor`, that of its whole part."""

    def fill(self, encoded: Any, raw: Any, low: float, high: float, value: float) -> Any:
        """With `value` wherever the raw float lies in a closed range."""

    def holds(self, ids: Any, wanted: Sequence[int]) -> Any:
        """For each wanted id, 1 in the rows that have it, and otherwise 0."""

    def derived(self, dense: Any, table: Derived) -> Any:
        """The table's features."""


def check_expressible(format: str, state: State, plan: Plan, inputs: Sequence[Input]) -> None:
    if parts := tensorflow_parts(state, plan):
        raise ValueError(
            f"format={format!r} holds only trees, but this model has {preview(parts)}. Export a "
            "SavedModel."
        )
    usual = {item.column: item for item in infer_inputs(state, plan)}
    for item in inputs:
        like = usual.pop(item.column, None)
        if like is None or not isinstance(item.spec, tf.TensorSpec):
            raise ValueError(
                f"For format={format!r}, input_signature may only give a dense type to the model's "
                f"own inputs; {item.column!r} is {item.spec}."
            )
        shape, own = item.spec.shape, like.spec.shape
        widths = {s[1:].num_elements() for s in (shape, own)}
        if shape.rank not in (1, 2) or (len(widths) > 1 and item.kind not in ("set", "offset")):
            raise ValueError(f"{item.column!r} has shape {own}; input_signature gives {shape}.")
        dtypes = {tf.float32, tf.float64, like.spec.dtype}
        if plan.task.feature_engineering_fn is None:
            dtypes |= {tf.int32, tf.int64}
        if item.spec.dtype not in dtypes:
            names = preview(sorted(dtype.name for dtype in dtypes))
            raise TypeError(
                f"{item.column!r} must be one of {names}; found {item.spec.dtype.name}."
            )
    if usual:
        raise ValueError(f"input_signature lacks {preview(usual)}.")


def feature_matrix(
    state: State, plan: Plan, inputs: Sequence[Input], raw: Mapping[str, Any], encoder: Encoder
) -> tuple[Any, np.ndarray]:
    """The matrix, and each feature's column in it. Of sparse features it has those in use."""
    schema = state.known.schema
    rules = dense_rules(plan.task, schema)
    by_place = {(item.source, item.index): item for item in inputs}

    def input_of(spec: ColumnSpec) -> Input:
        return by_place.get((spec.source, spec.index)) or by_place[spec.source, None]

    def run_of(feature: int) -> Any:
        """Neighbouring numbers of one matrix are read together."""
        spec = schema.dense[feature]
        return (
            feature
            if spec.kind == "category"
            else (input_of(spec), spec.kind, spec.origin, rules[feature])
        )

    blocks = []
    for _, run in itertools.groupby(range(len(schema.dense)), run_of):
        features = list(run)
        spec = schema.dense[features[0]]
        item = input_of(spec)
        values = raw[item.column]
        if item.index is None and spec.index is not None:
            values = encoder.take(values, [schema.dense[f].index or 0 for f in features])
        missing_range, last_code = rules[features[0]]
        if spec.kind == "category":
            block = encoder.ids(values, item, spec, floor=last_code is not None)
        else:
            block = encoder.numbers(values, item, spec, features)
        if last_code is not None:
            other = spec.positions.get(str(OTHER_CODE), math.nan)
            block = encoder.fill(block, values, -math.inf, math.nextafter(0, -1), other)
            block = encoder.fill(block, values, last_code + 1, math.inf, other)
        if missing_range is not None and item.spec.dtype.is_floating:
            block = encoder.fill(block, values, missing_range[0], missing_range[1], math.nan)
        blocks.append(block)
    if schema.derived:
        dense = encoder.join(blocks)
        blocks = [dense, *(encoder.derived(dense, table) for table in schema.derived)]
    order, used = (
        list(range(schema.num_dense)),
        set(state.trees.arrays["nodes"][:, FEATURE].tolist()),
    )
    for spec in schema.sparse:
        # At least one, so that every input is read.
        kept = [at for at, feature in enumerate(spec.features) if feature in used] or [0]
        item, features = input_of(spec), [spec.features[at] for at in kept if spec.features]
        if spec.kind == "set":
            block = encoder.holds(encoder.ids(raw[item.column], item, spec), kept)
        else:
            values = encoder.take(raw[item.column], [(spec.keys or (0,))[at] for at in kept])
            block = encoder.numbers(values, item, spec, features)
        blocks.append(block)
        order += features or [schema.num_features]
    places = np.zeros(schema.num_features + 1, np.int64)
    places[order] = np.arange(len(order))
    return encoder.join(blocks), places
