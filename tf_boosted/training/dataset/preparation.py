"""Settles what training data implies: classes, columns, vocabularies and default settings."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tf_boosted.data import labels, slips
from tf_boosted.data.columns import Categories
from tf_boosted.data.encoding import EncodedTable, conformed, sources_of
from tf_boosted.data.examples import Examples, check_weights
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.schema import MANY_LISTED_CATEGORIES, Schema, infer_schema
from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.training import agreement, defaults
from tf_boosted.training.copies import find_repeats
from tf_boosted.training.objective_choice import implied_link
from tf_boosted.training.output_scales import output_scales
from tf_boosted.training.plan import Plan
from tf_boosted.training.start import Start
from tf_boosted.training.task import Items
from tf_boosted.training.team import Team


def describe_labels(plan: Plan, examples: Examples) -> LabelSpec:
    spec = agreement.label_spec(plan.team, plan.task.head, examples.labels)
    spec = plan.team.gather(spec.with_names_of(examples.labels))[0]  # In the chief's order.
    head = plan.task.head
    if spec.classes and head.declared() is None and not spec.one_hot:
        slips.check_classes(spec.classes, plan.team.count(len(examples)))
    return dataclasses.replace(spec, link=implied_link(plan.task, plan.loss))


def with_class_weights(examples: Examples, class_weight: Any, spec: LabelSpec) -> Examples:
    if class_weight is None:
        return examples
    factors = check_weights("class_weight", labels.class_factors(class_weight, spec.classes))
    indices = labels.class_indices(spec.in_order(examples.labels), spec.classes)
    return examples.reweighted(factors[indices])


def weighted_rows(examples: Examples, team: Team) -> Examples:
    """Without rows of zero weight; there must be others, on some worker."""
    kept = examples.without_zero_weights()
    num_kept, num_rows = team.sum([len(kept), len(examples)])
    if not num_kept:
        cause = "every row has zero weight" if num_rows else "x has no rows"
        raise ValueError(f"There is nothing to train on: {cause}.")
    return kept


def _largest_weight(examples: Examples) -> float:
    if examples.weights is None:
        return 1.0 if len(examples) else 0.0
    return float(examples.weights.max(initial=0))


def _first_schema(plan: Plan, items: Items, whole_data: bool) -> Schema:
    task, team = plan.task, plan.team
    blank = infer_schema(
        items.table.without(task.reserved_columns),
        task.select(items.table),
        task.categorical_features,
        absent_is_zero=task.sparse_absent == "zero",
    )
    blank = agreement.common_schema(team, blank)
    schema = agreement.extended_schema(team, blank, items.table, whole_data)
    if not whole_data or not schema.num_categories.any():
        return schema
    # A large column drops the categories of one row. If that row's copies saved its category,
    # being known would give away the label that was oversampled.
    found = conformed(schema, sources_of(schema, items.table))
    sizes = [len(column.values) if isinstance(column, Categories) else 0 for column in found]
    if team.sum(sizes).max() <= MANY_LISTED_CATEGORIES:
        return schema
    columns = EncodedTable(schema, items.table).dense_columns
    first = find_repeats(columns, schema.num_categories, items.labels, team).originals
    if first is None:
        return schema
    once = agreement.extended_schema(team, blank, items.table.take(np.flatnonzero(first)), True)
    pairs = zip(once.columns, schema.columns, strict=True)
    specs = tuple(new if old.kind == "category" else old for new, old in pairs)
    return dataclasses.replace(schema, columns=specs)


def _first_state(plan: Plan, spec: LabelSpec, items: Items, whole_data: bool) -> State:
    schema = _first_schema(plan, items, whole_data)
    found = conformed(schema, sources_of(schema, items.table))
    features = {
        s.name: column
        for s, column in zip(schema.columns, found, strict=True)
        if s.kind in ("number", "category") and s.source not in plan.task.added_columns
    }
    slips.check_label_copies(features, items.labels, bool(spec.classes))
    if not spec.classes:
        slips.check_values(items.labels, spec.link, plan.dtype)
    start = Start(plan, spec, items)
    chosen = defaults.choose(start, schema, whole_data)
    metadata = Metadata(schema, spec, chosen, items.weight_unit, output_scales(start))
    return State(metadata, np.zeros(spec.num_outputs) if whole_data else start.stream_bias())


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
    task, team, metadata = plan.task, plan.team, state.metadata
    needs_rows = state.is_new or whole_data
    examples = weighted_rows(examples, team) if needs_rows else examples.without_zero_weights()
    spec = metadata.labels if metadata else describe_labels(plan, examples)
    examples = with_class_weights(examples, class_weight, spec)
    examples = weighted_rows(examples, team) if needs_rows else examples.without_zero_weights()
    if metadata is not None and not state.is_new:
        items = task.items(examples, spec, metadata.weight_unit)
        schema = agreement.extended_schema(team, metadata.schema, items.table, whole_data)
        if schema is not metadata.schema:
            metadata = dataclasses.replace(metadata, schema=schema)
            state = dataclasses.replace(state, metadata=metadata)
        return state, examples, items
    items = task.items(examples, spec, float(team.max(_largest_weight(examples))))
    return _first_state(plan, spec, items, whole_data), examples, items
