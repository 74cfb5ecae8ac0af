"""Settles what training data implies: classes, columns, vocabularies and default settings."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tf_boosted._links import SIGMOID, SOFTMAX
from tf_boosted.data import labels
from tf_boosted.data.encoding import extend_schema
from tf_boosted.data.examples import Examples, check_weights
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.schema import infer_schema
from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.training import centring
from tf_boosted.training.objectives import PinballObjective, implied_link
from tf_boosted.training.plan import Plan
from tf_boosted.training.task import Items

# Defaults, in examples of typical weight and curvature.
_L2 = 1.0
_MIN_NODE_WEIGHT = 1e-3
_CATEGORY_SMOOTHING = 10.0


def _defaults(plan: Plan, spec: LabelSpec, items: Items) -> dict[str, float]:
    """Typical values are taken on the low side, so that no output or light row is drowned."""
    head, objective = plan.task.head, plan.objective(spec)
    has_fixed_scale = objective.is_heads_loss or head.link(spec) in (SIGMOID, SOFTMAX)
    curvature = head.curvature(spec) if has_fixed_scale else None
    if curvature is None:
        logits = centring.constant_logits(centring.best_bias(plan, spec, items), items)
        hessians = objective.derive(logits, items).hessians.T
        curvature = min((float(np.median(h[h > 0])) for h in hessians if h.max() > 0), default=1.0)
    weight = 1.0 if items.weights is None else float(np.quantile(items.weights, 0.25))
    example = weight * items.weight_unit * curvature
    # The pinball loss's stand-in curvature is noisy, so splits are better for leaning on it less.
    l2 = (
        np.clip(len(items.labels) / 100, 1, 300) if isinstance(objective, PinballObjective) else _L2
    )
    return {
        "l2": float(l2 * example),
        "min_node_weight": _MIN_NODE_WEIGHT * example,
        "category_smoothing": _CATEGORY_SMOOTHING * example,
    }


def describe_labels(plan: Plan, examples: Examples) -> LabelSpec:
    spec = plan.task.head.describe(examples.labels)
    return dataclasses.replace(spec, link=implied_link(plan.task, plan.loss))


def with_class_weights(examples: Examples, class_weight: Any, spec: LabelSpec) -> Examples:
    if class_weight is None:
        return examples
    factors = check_weights("class_weight", labels.class_factors(class_weight, spec.classes))
    indices = labels.class_indices(examples.labels, spec.classes)
    return examples.reweighted(factors[indices])


def weighted_rows(examples: Examples) -> Examples:
    """Without rows of zero weight; there must be others."""
    kept = examples.without_zero_weights()
    if not len(kept):
        cause = "every row has zero weight" if len(examples) else "x has no rows"
        raise ValueError(f"There is nothing to train on: {cause}.")
    return kept


def prepare(
    state: State,
    plan: Plan,
    examples: Examples,
    class_weight: Any,
    whole_data: bool,
) -> tuple[State, Examples, Items]:
    """The state once it knows these examples, and those of them that have any weight.

    `whole_data` is False for one batch of a stream.
    """
    task, metadata = plan.task, state.metadata
    needs_rows = state.is_new or whole_data
    examples = weighted_rows(examples) if needs_rows else examples.without_zero_weights()
    spec = metadata.labels if metadata else describe_labels(plan, examples)
    examples = with_class_weights(examples, class_weight, spec)
    examples = weighted_rows(examples) if needs_rows else examples.without_zero_weights()
    if metadata is not None and not state.is_new:
        items = task.items(examples, spec, metadata.weight_unit)
    else:
        items = task.items(examples, spec)
        schema = infer_schema(
            items.table.without(task.reserved_columns),
            task.select(items.table),
            task.categorical_features,
            absent_is_zero=task.sparse_absent == "zero",
        )
        metadata = Metadata(schema, spec, _defaults(plan, spec, items), items.weight_unit)
        state = State(metadata, np.zeros(spec.num_outputs))
    schema = extend_schema(metadata.schema, items.table, whole_data)
    if schema is not metadata.schema:
        state = dataclasses.replace(state, metadata=dataclasses.replace(metadata, schema=schema))
    return state, examples, items
