"""What in-memory and streaming training share: starting the booster, and taking in its trees."""

import contextlib
import dataclasses
import functools
import math

import numpy as np

from tf_boosted._native.booster import BinMaps, BinnedDataset, Booster, BoosterOptions, RoundUpdate
from tf_boosted.data.examples import EncodedRows
from tf_boosted.ensemble.state import State
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.heads.objective import Objective
from tf_boosted.training.dataset import binning
from tf_boosted.training.dataset.cache import Keeping
from tf_boosted.training.dataset.copies import row_keys
from tf_boosted.training.run import Run
from tf_boosted.training.start import defaults
from tf_boosted.training.trainers.constraints import constraint_inputs, template_of

# A booster takes the config's other fields as they stand.
_ADAPTED = {"max_step", "max_leaves", "feature_fraction_per_tree", "feature_fraction_per_level"}
# Beyond this ratio of weights, 16-bit statistics would blur the lightest rows.
_MOST_NARROW_WEIGHT_RATIO = 64


def _has_even_weights(encoded: EncodedRows, run: Run) -> bool:
    weights = np.ones(min(len(encoded.labels), 1)) if encoded.weights is None else encoded.weights
    top, minus_bottom = run.team.max([weights.max(initial=0), -weights.min(initial=np.inf)])
    return bool(top <= _MOST_NARROW_WEIGHT_RATIO * -minus_bottom)


def start_booster(
    state: State, run: Run, bins: binning.Binning, in_memory: EncodedRows | None
) -> Booster:
    """Goes on from `state`, an unfinished tree included. Without rows, it is for a stream."""
    metadata, schema, streaming = state.known, state.known.schema, in_memory is None
    config = defaults.resolved(run.config, metadata.defaults, streaming)
    native = run.objective(metadata.labels).native
    max_step = config.max_step or run.head.max_step(metadata.labels)
    scales = np.reshape(metadata.output_scales, (-1, 3))
    scales[:, 2] = config.max_step or np.minimum(scales[:, 2], max_step)
    is_even = not run.head.units(metadata.labels)  # A learned scale weighs the rows too.
    given = dict(vars(config), **constraint_inputs(config, metadata))
    options = BoosterOptions(
        **{n: given[n] for n in BoosterOptions.__annotations__ if n in given and n not in _ADAPTED},
        columns=schema.column_ids,
        loss="external" if native is None else native.name,
        loss_parameters=np.array(() if native is None else native.parameters, np.float64),
        counted=streaming or config.min_examples_per_leaf > 1,
        allow_narrow=in_memory is not None and is_even and _has_even_weights(in_memory, run),
        weight_unit=metadata.weight_unit,
        output_scales=scales,
        max_step=math.inf if metadata.output_scales else max_step,
        set_splits=config.categorical_split == "set",
        feature_fraction_per_tree=config.feature_fraction_per_tree or 1.0,
        feature_fraction_per_level=config.feature_fraction_per_level or 1.0,
        max_unique_columns=config.max_number_of_unique_feature_columns or 0,
        max_leaves=config.max_leaves or 0,
        seed=run.settings.seed,
    )
    bins = binning.without_derived(bins, schema) if streaming else bins
    maps = BinMaps(bins, state.ensemble.arrays, template_of(config.each_tree_start, schema).arrays)
    return Booster(maps, options, state.bias, state.num_attempts - state.ensemble.has_unfinished)


def binned(
    booster: Booster,
    run: Run,
    table: EncodedTable,
    rows: EncodedRows,
    place: int | None,
    keep: Keeping | None = None,
) -> BinnedDataset:
    """Rows to train on have a `place`, which gives each of a layer's batches other draws."""
    parts = table.batch, rows.labels, rows.weights, rows.offsets
    make = functools.partial(
        BinnedDataset.of, booster.maps, *parts, place is not None, block_rows=table.block_rows
    )
    data = keep(make) if keep and table.num_rows else make()
    if place is None or booster.options.subsample == 1:
        return data
    with contextlib.closing(data):
        keys = row_keys(data.row_hashes(), rows.group_splits, run.team)
        keys += np.uint64(place)
        return data.with_row_keys(keys)


def supply_derivatives(
    booster: Booster, objective: Objective, rows: EncodedRows, data: BinnedDataset, whole: bool
) -> float | None:
    """Returns the total loss, or None if the loss is native and the booster derives it itself."""
    if objective.native is not None:
        return None
    full_hessian = booster.options.multi_class_strategy == "full_hessian"
    logits = booster.logits(data, for_training=True)
    derive = objective.derive_whole if whole else objective.derive
    derivatives = derive(logits, rows, full_hessian)
    booster.set_derivatives(data, derivatives)
    return derivatives.total_loss


def with_update(state: State, update: RoundUpdate) -> State:
    """A step that finds no tree unfinished begins an attempt, whatever comes of it."""
    return dataclasses.replace(
        state,
        ensemble=state.ensemble.with_round(update.trees, update.earlier_weights),
        num_attempts=state.num_attempts + (not state.ensemble.has_unfinished),
    )
