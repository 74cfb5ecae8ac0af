"""What in-memory and streaming training share: starting the learner, and taking in its trees."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from tf_boosted.ensemble.state import State
from tf_boosted.ops.booster import BinMaps, BinnedDataset, Booster, BoosterOptions, RoundUpdate
from tf_boosted.training import binning, defaults
from tf_boosted.training.constraints import constraint_inputs
from tf_boosted.training.objectives import Objective
from tf_boosted.training.plan import Plan
from tf_boosted.training.task import Items
from tf_boosted.training.template import template_arrays

# A booster takes the config's other fields as they stand.
_ADAPTED = {"max_step", "max_leaves", "feature_fraction_per_tree", "feature_fraction_per_level"}
# Beyond this ratio of weights, 16-bit statistics would blur the lightest rows.
_MOST_NARROW_WEIGHT_RATIO = 64


def even_weights(items: Items, plan: Plan) -> bool:
    weights = np.ones(min(len(items.labels), 1)) if items.weights is None else items.weights
    top, minus_bottom = plan.team.max([weights.max(initial=0), -weights.min(initial=np.inf)])
    return bool(top <= _MOST_NARROW_WEIGHT_RATIO * -minus_bottom)


def start_learner(
    state: State, plan: Plan, bins: binning.Binning, *, streaming: bool, allow_narrow: bool
) -> Booster:
    """A learner that goes on from `state`, an unfinished tree included."""
    metadata, schema = state.known, state.known.schema
    config = defaults.resolved(plan.config, metadata.defaults, streaming)
    native = plan.objective(metadata.labels).native
    max_step = config.max_step or plan.task.head.max_step(metadata.labels)
    scales = np.reshape(metadata.output_scales, (-1, 3))
    scales[:, 2] = config.max_step or np.minimum(scales[:, 2], max_step)
    given = dict(vars(config), **constraint_inputs(config, metadata))
    options = BoosterOptions(
        **{n: given[n] for n in BoosterOptions.__annotations__ if n in given and n not in _ADAPTED},
        columns=schema.column_ids,
        loss="external" if native is None else native.name,
        loss_parameters=np.array(() if native is None else native.parameters, np.float64),
        counted=streaming or config.min_examples_per_leaf > 1,
        allow_narrow=allow_narrow,
        weight_unit=metadata.weight_unit,
        output_scales=scales,
        max_step=math.inf if metadata.output_scales else max_step,
        set_splits=config.categorical_split == "set",
        feature_fraction_per_tree=config.feature_fraction_per_tree or 1.0,
        feature_fraction_per_level=config.feature_fraction_per_level or 1.0,
        max_unique_columns=config.max_number_of_unique_feature_columns or 0,
        max_leaves=config.max_leaves or 0,
        seed=plan.seed,
    )
    bins = binning.without_derived(bins, schema) if streaming else bins
    maps = BinMaps(bins, state.trees.arrays, template_arrays(config.each_tree_start, schema))
    return Booster(maps, options, state.bias, state.num_attempts - state.trees.has_unfinished)


def supply_derivatives(
    learner: Booster, data: BinnedDataset, objective: Objective, items: Items, whole_data: bool
) -> float | None:
    """Returns the total loss, or None if the loss is native and the learner derives it itself."""
    if objective.native is not None:
        return None
    full_hessian = learner.options.multi_class_strategy == "full_hessian"
    logits = learner.logits(data, for_training=True)
    derive = objective.derive_whole if whole_data else objective.derive
    derivatives = derive(logits, items, full_hessian)
    learner.set_derivatives(data, derivatives)
    return derivatives.total_loss


def with_update(state: State, update: RoundUpdate) -> State:
    """A step that finds no tree unfinished begins an attempt, whatever comes of it."""
    return dataclasses.replace(
        state,
        trees=state.trees.with_round(update.trees, update.earlier_weights),
        num_attempts=state.num_attempts + (not state.trees.has_unfinished),
    )
