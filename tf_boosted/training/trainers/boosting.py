"""What in-memory and streaming training share: starting the learner, and taking in its trees."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_boosted._native.learner import TRAINING_SET, NativeLearner, RoundUpdate
from tf_boosted.data.examples import EncodedExamples
from tf_boosted.ensemble.state import State
from tf_boosted.training.dataset.binning import without_derived
from tf_boosted.training.run import Run
from tf_boosted.training.start import defaults
from tf_boosted.training.trainers.constraints import constraint_inputs
from tf_boosted.training.trainers.template import template_of

# The fields that are compared with sums of weighted derivatives.
_SUM_FIELDS = (
    "l1",
    "l2",
    "tree_complexity",
    "min_node_weight",
    "dead_node_threshold",
    "category_smoothing",
)
_PLAIN_FIELDS = (
    "max_tree_depth",
    "subsample",
    "sampling_method",
    "split_noise",
    "weak_learner_type",
    "growing_mode",
    "pruning_mode",
    "multi_class_strategy",
    "max_categories_per_split",
    "dropout_probability",
    "probability_of_skipping_dropout",
)
# Beyond this ratio of weights, 16-bit statistics would blur the lightest rows.
_MOST_NARROW_WEIGHT_RATIO = 64


def even_weights(encoded: EncodedExamples, run: Run) -> bool:
    weights = np.ones(min(len(encoded.labels), 1)) if encoded.weights is None else encoded.weights
    top, minus_bottom = run.team.max([weights.max(initial=0), -weights.min(initial=np.inf)])
    return bool(top <= _MOST_NARROW_WEIGHT_RATIO * -minus_bottom)


def start_learner(
    state: State, run: Run, bins: Mapping[str, Any], *, streaming: bool, allow_narrow: bool
) -> NativeLearner:
    """A learner that goes on from `state`, an unfinished tree included."""
    metadata = state.known
    config = defaults.resolved(run.config, metadata.defaults, streaming)
    native = run.objective(metadata.labels).native
    template = template_of(config.each_tree_start, metadata.schema).arrays
    max_step = config.max_step or run.head.max_step(metadata.labels)
    scales = np.reshape(metadata.output_scales, (-1, 3))
    scales[:, 2] = config.max_step or np.minimum(scales[:, 2], max_step)
    return NativeLearner(
        **(without_derived(bins, metadata.schema) if streaming else bins),
        **constraint_inputs(config, metadata),
        **state.ensemble.arrays,
        **{f"start_{name}": array for name, array in template.items()},
        **{name: getattr(config, name) / metadata.weight_unit for name in _SUM_FIELDS},
        **{name: getattr(config, name) for name in _PLAIN_FIELDS},
        columns=metadata.schema.column_ids,
        bias=state.bias,
        attempt=state.num_attempts - state.ensemble.has_unfinished,
        loss="external" if native is None else native.name,
        loss_parameters=np.array(() if native is None else native.parameters, np.float64),
        counted=streaming or config.min_examples_per_leaf > 1,
        allow_narrow=allow_narrow,
        weight_unit=metadata.weight_unit,
        output_scales=scales,
        min_examples_per_leaf=float(config.min_examples_per_leaf),
        max_step=math.inf if metadata.output_scales else max_step,
        set_splits=config.categorical_split == "set",
        feature_fraction_per_tree=config.feature_fraction_per_tree or 1.0,
        feature_fraction_per_level=config.feature_fraction_per_level or 1.0,
        max_unique_columns=config.max_number_of_unique_feature_columns or 0,
        max_leaves=config.max_leaves or 0,
        seed=run.settings.seed,
    )


def supply_derivatives(
    learner: NativeLearner, state: State, run: Run, encoded: EncodedExamples, whole_data: bool
) -> float | None:
    """Returns the total loss, or None if the loss is native and the learner derives it itself."""
    objective = run.objective(state.known.labels)
    if objective.native is not None:
        return None
    full_hessian = run.config.multi_class_strategy == "full_hessian"
    logits = learner.logits(TRAINING_SET, for_training=True)
    derive = objective.derive_whole if whole_data else objective.derive
    derivatives = derive(logits, encoded, full_hessian)
    learner.set_derivatives(derivatives)
    return derivatives.total_loss


def with_update(state: State, update: RoundUpdate) -> State:
    """A step that finds no tree unfinished begins an attempt, whatever comes of it."""
    return dataclasses.replace(
        state,
        ensemble=state.ensemble.with_round(update.trees, update.earlier_weights),
        num_attempts=state.num_attempts + (not state.ensemble.has_unfinished),
    )
