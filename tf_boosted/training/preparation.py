"""Settles what training data implies: classes, columns, vocabularies and default settings."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tf_boosted.data import labels
from tf_boosted.data.encoding import extend_schema
from tf_boosted.data.examples import Examples, check_weights
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.schema import infer_schema
from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.training.plan import Plan
from tf_boosted.training.task import Items

# Defaults, in examples of average weight and of the loss's usual curvature.
_L2 = 1.0
_MIN_NODE_WEIGHT = 1e-3
_CATEGORY_SMOOTHING = 10.0


def constant_logits(bias: np.ndarray, items: Items) -> np.ndarray:
    logits = np.tile(bias, (items.table.num_rows, 1))
    return logits if items.offsets is None else logits + items.offsets


def _defaults(plan: Plan, spec: LabelSpec, items: Items, weight_unit: float) -> dict[str, float]:
    head, objective = plan.task.head, plan.objective(spec)
    curvature = head.curvature(spec) if objective.is_heads_loss else None
    if curvature is None:
        start = head.best_constant(items.labels, items.weights, spec)
        hessians = objective.derive(constant_logits(start, items), items).hessians
        curvature = float(np.average(hessians.mean(axis=1, dtype=float), weights=items.weights))
    weight = 1.0 if items.weights is None else float(items.weights.mean(dtype=float)) * weight_unit
    example = weight * (curvature if 0 < curvature < np.inf else 1.0)
    return {
        "l2": _L2 * example,
        "min_node_weight": _MIN_NODE_WEIGHT * example,
        "category_smoothing": _CATEGORY_SMOOTHING * example,
    }


def _with_class_weights(examples: Examples, class_weight: Any, spec: LabelSpec) -> Examples:
    if class_weight is None:
        return examples
    factors = check_weights("class_weight", labels.class_factors(class_weight, spec.classes))
    indices = labels.class_indices(examples.labels, spec.classes)
    return examples.reweighted(factors[indices]).without_zero_weights()


def _check_not_empty(examples: Examples, given: int) -> None:
    if not len(examples):
        cause = "every row has zero weight" if given else "x has no rows"
        raise ValueError(f"There is nothing to train on: {cause}.")


def prepare(
    state: State,
    plan: Plan,
    examples: Examples,
    class_weight: Any,
    whole_data: bool,
    spec: LabelSpec | None = None,
) -> tuple[State, Examples, Items]:
    """The state once it knows these examples, and those of them that have any weight.

    `whole_data` is False for one batch of a stream. `spec` is from labels beyond the batch.
    """
    task, metadata, given = plan.task, state.metadata, len(examples)
    examples = examples.without_zero_weights()
    if metadata is None:
        _check_not_empty(examples, given)
    spec = metadata.labels if metadata else spec or task.head.describe(examples.labels)
    examples = _with_class_weights(examples, class_weight, spec)
    if metadata is None or whole_data:
        _check_not_empty(examples, given)
    if metadata is not None:
        items = task.items(examples, spec, metadata.weight_unit)
    else:
        unit = 1.0 if examples.weights is None else float(examples.weights.max())
        items = task.items(examples, spec, unit)
        schema = infer_schema(
            items.table.without(task.reserved_columns),
            task.feature_columns,
            task.categorical_features,
            absent_is_zero=task.sparse_absent == "zero",
        )
        metadata = Metadata(schema, spec, _defaults(plan, spec, items, unit), unit)
        state = State(metadata, np.zeros(spec.num_outputs))
    schema = extend_schema(metadata.schema, items.table, whole_data)
    if schema is not metadata.schema:
        state = dataclasses.replace(state, metadata=dataclasses.replace(metadata, schema=schema))
    return state, examples, items
