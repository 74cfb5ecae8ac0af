"""Settles what training data implies: classes, columns, vocabularies and default settings."""

import dataclasses
from typing import Any

import numpy as np

from tf_boosted._util.checks import warn
from tf_boosted.data import labels, slips
from tf_boosted.data.columns import Categories
from tf_boosted.data.examples import EncodedRows, Examples, check_weights
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.features.inference import MANY_LISTED_CATEGORIES
from tf_boosted.features.matching import conformed, sources_of
from tf_boosted.features.prelude import NETWORK_FEATURES
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.schema import Schema
from tf_boosted.heads.survival import SurvivalHead, check_events
from tf_boosted.training.dataset import agreement
from tf_boosted.training.dataset.copies import find_repeats
from tf_boosted.training.dataset.dates import with_calendars
from tf_boosted.training.dataset.sources import ExampleSource
from tf_boosted.training.losses.choice import implied_link
from tf_boosted.training.run import Run
from tf_boosted.training.start import defaults
from tf_boosted.training.start.centring import BestConstant
from tf_boosted.training.start.output_scales import output_scales


def _label_spec(run: Run, examples: Examples) -> LabelSpec:
    spec = agreement.label_spec(run.team, run.head, examples.labels)
    return run.team.gather(spec.with_names_of(examples.labels))[0]  # In the chief's order.


def describe_labels(run: Run, examples: Examples) -> LabelSpec:
    spec, head = _label_spec(run, examples), run.head
    if spec.classes and head.declared() is None and not spec.one_hot:
        slips.check_classes(spec.classes, run.team.count(len(examples)))
    spread = head.spread_of(spec.in_order(examples.labels), examples.weights, run.team)
    return dataclasses.replace(spec, link=implied_link(run.settings), spread=spread)


def resolved_class_weight(run: Run, source: ExampleSource, given: Any) -> Any:
    """For "balanced", the factors that give every class the same weight, and keep the total."""
    if not (isinstance(given, str) and given == "balanced"):
        return given
    if run.settings.examples_per_layer is not None:
        raise ValueError(
            "class_weight='balanced' needs all the labels at once, which a stream does not give. "
            "Pass a dict from class to weight."
        )
    examples, metadata = weighted_rows(source.whole(), run.team), run.store.state.metadata
    spec = metadata.labels if metadata else _label_spec(run, examples)
    if not spec.classes:
        return {}  # Which is refused as any other would be.
    indices = labels.class_indices(spec.in_order(examples.labels), spec.classes)
    totals = run.team.sum(np.bincount(indices, examples.weights, len(spec.classes)))
    present = totals > 0
    factors = totals[present].mean() / np.where(present, totals, np.inf)
    # Rounded, as workers add up the weights in another order than one process does.
    return dict(zip(spec.classes, factors.astype(np.float32).tolist(), strict=True))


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


def _first_schema(run: Run, encoded: EncodedRows, whole_data: bool) -> Schema:
    team = run.team
    blank = agreement.common_schema(team, run.settings.blank_schema(encoded.table))
    blank = agreement.with_common_origins(team, blank, encoded.table)
    schema = agreement.extended_schema(team, blank, encoded.table, whole_data)
    if not whole_data or not schema.num_categories.any():
        return schema
    # A large column drops the categories of one row. If that row's copies saved its category,
    # being known would give away the label that was oversampled.
    found = conformed(schema, sources_of(schema, encoded.table))
    sizes = [len(column.values) if isinstance(column, Categories) else 0 for column in found]
    if team.sum(sizes).max() <= MANY_LISTED_CATEGORIES:
        return schema
    columns = EncodedTable(schema, encoded.table).dense_columns
    first = find_repeats(columns, schema.num_categories, encoded.labels, team).originals
    if first is None:
        return schema
    once = agreement.extended_schema(team, blank, encoded.table.take(np.flatnonzero(first)), True)
    pairs = zip(once.columns, schema.columns, strict=True)
    specs = tuple(new if old.kind == "category" else old for new, old in pairs)
    return dataclasses.replace(schema, columns=specs)


def _first_state(run: Run, spec: LabelSpec, encoded: EncodedRows, whole_data: bool) -> State:
    if whole_data and isinstance(run.head, SurvivalHead):  # A stream's events may come later.
        check_events(encoded, run.team)
    schema = _first_schema(run, encoded, whole_data)
    schema = with_calendars(schema, encoded.table, run) if whole_data else schema
    found = conformed(schema, sources_of(schema, encoded.table))
    made = [NETWORK_FEATURES] if run.settings.prelude.network else []
    plain = {s.name for s in schema.dense if s.kind in ("number", "category")}
    pairs = zip(schema.columns, found, strict=True)
    features = {s.name: column for s, column in pairs if s.name in plain and s.source not in made}
    slips.check_label_copies(features, encoded.labels, bool(spec.classes))
    if not spec.classes:
        slips.check_values(encoded.labels, spec.link, run.settings.dtype)
    start = BestConstant(run, spec, encoded)
    chosen = defaults.choose(start, schema, whole_data)
    layout = agreement.common_layout(run.team, run.settings.prelude)
    metadata = Metadata(schema, spec, chosen, encoded.weight_unit, output_scales(start), layout)
    return State(metadata, np.zeros(spec.num_outputs) if whole_data else start.stream_bias())


def uncalibrated(state: State) -> State:
    """For a model that is about to learn more."""
    if state.calibration is not None and state.calibration.num_rows:
        warn("Training changes the model, so its calibration is dropped. Call calibrate again.")
    return state.with_calibration(None)


def prepare(
    state: State, run: Run, examples: Examples, class_weight: Any, whole_data: bool
) -> tuple[State, Examples, EncodedRows]:
    """The state once it knows these examples, and those of them that have any weight.

    `whole_data` is False for one batch of a stream.
    """
    state = uncalibrated(state)
    team, metadata = run.team, state.metadata
    needs_rows = state.is_new or whole_data
    examples = weighted_rows(examples, team) if needs_rows else examples.without_zero_weights()
    spec = metadata.labels if metadata else describe_labels(run, examples)
    examples = with_class_weights(examples, class_weight, spec)
    examples = weighted_rows(examples, team) if needs_rows else examples.without_zero_weights()
    if metadata is not None and not state.is_new:
        encoded = run.settings.encode(examples, spec, metadata.weight_unit)
        schema = agreement.extended_schema(team, metadata.schema, encoded.table, whole_data)
        if schema is not metadata.schema:
            metadata = dataclasses.replace(metadata, schema=schema)
            state = dataclasses.replace(state, metadata=metadata)
        return state, examples, encoded
    encoded = run.settings.encode(examples, spec, float(team.max(_largest_weight(examples))))
    made = metadata.choices._asdict() if metadata else {}  # Behind a network.
    return _first_state(run, spec, encoded, whole_data).with_choices(**made), examples, encoded
