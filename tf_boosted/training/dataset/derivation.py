"""Decides which derived features a model gets, and gives them bins."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted._native.batch import Batch, Kind
from tf_boosted._native.booster import Binning
from tf_boosted._native.sketch import Cuts, Sketches
from tf_boosted.data.examples import EncodedRows
from tf_boosted.ensemble.state import State
from tf_boosted.features.derived import Derived, Member
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.schema import Schema
from tf_boosted.training.dataset.binning import bin_inputs, without_derived
from tf_boosted.training.dataset.target_statistics import TargetStatistics
from tf_boosted.training.run import Run
from tf_boosted.training.trainers.constraints import directions, template_of

_MANY_CATEGORIES = 48  # A column with so many gets statistics, and turns them on by default.
_MOST_SET_CATEGORIES = 255  # A column with more is then not split into sets.
_MOST_SINGLES = 64
_FEW_VALUES = 64  # A number with no more keeps them all apart as a member.
_COARSE_BINS = 8  # For any other number.
_NUM_BINS = 64  # Of a derived feature.


class Prepared(NamedTuple):
    state: State
    bins: Binning
    out_of_fold: Sequence[np.ndarray] = ()  # The training rows' derived features, if not looked up.


def _members(schema: Schema, run: Run, cuts: Cuts) -> dict[int, Member]:
    """The features that may be members: numbers in a few coarse bins, and categories."""
    members, barred = {}, directions(run.config, schema)
    for feature, spec in enumerate(schema.dense):
        own = cuts.cuts[slice(*cuts.cut_splits[feature : feature + 2])]
        own = own[np.isfinite(own)]
        if len(own) >= _FEW_VALUES:
            own = own[np.arange(1, _COARSE_BINS) * len(own) // _COARSE_BINS]
        if not barred[feature] and (len(spec.keys) or len(own)):
            size = len(own) + 2 if len(own) else len(spec.keys) + 1
            members[feature] = Member(feature, size, tuple(own.tolist()))
    return members


def _is_wanted(schema: Schema, run: Run) -> bool:
    wanted, most = run.config.category_statistics, schema.num_categories.max(initial=0)
    if run.settings.grouping.is_relative:
        if wanted:
            raise ValueError("category_statistics and ranking cannot be combined.")
        return False
    return bool(most >= _MANY_CATEGORIES if wanted is None else wanted and most)


def _cuts_of(table: Derived) -> list[np.ndarray]:
    """From the table alone, so they lie between its keys' values, not between a key's folds'."""
    rows = slice(None, None, len(table.values) // (1 << 14) + 1)
    kinds = np.full(table.width, Kind.NUMBER, np.int32)
    values = table.values[rows] - np.eye(table.width, dtype=np.float32)[-1]
    sketches = Sketches().add(Batch(values), kinds, np.maximum(values[:, -1], 1), 1 / 512)
    *means, counts = sketches.cuts(_NUM_BINS).by_feature()
    # With a number among the members, a count says little and costs as much as any feature.
    return [*means, counts[:0] if any(member.cuts for member in table.members) else counts]


def _allows_combinations(run: Run) -> bool:
    config = run.config
    is_limited = config.max_number_of_unique_feature_columns
    return config.interaction_constraints is None and not is_limited


def _wanted_tables(
    schema: Schema, run: Run, cuts: Cuts, rows: TargetStatistics
) -> list[tuple[Member, ...]]:
    members = _members(schema, run, cuts)
    # If statistics were asked for and no column is large, the largest stand in.
    least = min(_MANY_CATEGORIES, schema.num_categories.max())
    large = [m for m in members.values() if not m.cuts and m.size > least]
    singles: list[tuple[Member, ...]] = [(m,) for m in sorted(large, key=lambda m: -m.size)]
    combined = rows.combinations(members, large) if _allows_combinations(run) else []
    return singles[:_MOST_SINGLES] + combined


def _bins_with(schema: Schema, run: Run, cuts: Cuts, place: slice, hides: bool) -> Binning:
    """With the derived features' cuts put at `place`. `hides` retires the largest categories."""
    lists, own = cuts.by_feature(), []
    num_categories, monotone = schema.num_categories.copy(), directions(run.config, schema)
    in_template = template_of(run.config.each_tree_start, schema).features
    for table in schema.derived:
        (feature, size, _), *others = table.members
        # The constraints may be newer than the table.
        barred = any(monotone[member.feature] for member in table.members)
        barred |= bool(others) and not _allows_combinations(run)
        own += [some[:0] if barred else some for some in _cuts_of(table)]
        # Sets chosen among so many categories overfit, and their statistics do better alone.
        if hides and not others and size - 1 > _MOST_SET_CATEGORIES and feature not in in_template:
            num_categories[feature] = 0
    lists[place] = own
    return bin_inputs(schema, Cuts.joined(lists))._replace(num_categories=num_categories)


def prepare_features(
    state: State, run: Run, encoded: EncodedRows, table: EncodedTable, cuts: Cuts, is_new: bool
) -> Prepared:
    """Makes a new model's tables, or finds whether an older one's were made from these rows.

    If they were not, they may hold some of these rows' labels, so new trees do without them.
    """
    schema = state.known.schema
    if not (schema.derived or (is_new and _is_wanted(schema, run))):
        return Prepared(state, bin_inputs(schema, cuts))
    rows, wanted = TargetStatistics(state, run, encoded, table), [t.members for t in schema.derived]
    wanted = _wanted_tables(schema, run, cuts, rows) if is_new else wanted
    made = [found for members in wanted if (found := rows.tabulate(members))]
    place = slice(len(schema.dense), schema.num_dense)
    if is_new:
        schema = schema.with_derived(tuple(derived for derived, _ in made))
        state = dataclasses.replace(state, metadata=dataclasses.replace(state.known, schema=schema))
    same = len(made) == len(schema.derived) and all(
        np.array_equal(new.keys, old.keys) and np.array_equal(new.values, old.values)
        for (new, _), old in zip(made, schema.derived, strict=False)
    )
    if not same:
        return Prepared(state, without_derived(bin_inputs(schema, cuts), schema))
    bins = _bins_with(schema, run, cuts, place, hides=rows.width > len(state.bias))
    return Prepared(state, bins, [feature for _, features in made for feature in features])
