"""Decides which derived features a model gets, and gives them bins."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted._native.batch import Batch, Kind
from tf_boosted._native.booster import Binning
from tf_boosted._native.sketch import Cuts, Sketches
from tf_boosted.ensemble.state import State
from tf_boosted.features.attribution import feature_label
from tf_boosted.features.derived import Derived, Member
from tf_boosted.features.schema import Schema
from tf_boosted.training.dataset.binning import bin_inputs, coarsened, without_derived
from tf_boosted.training.dataset.dates import date_cuts
from tf_boosted.training.dataset.target_statistics import TargetStatistics
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.dataset.unseen import Tabulated
from tf_boosted.training.run import Run
from tf_boosted.training.trainers.constraints import directions, template_of

_MANY_CATEGORIES = 48  # A column with so many gets statistics, and turns them on by default.
_MOST_SET_CATEGORIES = 255  # A column with more is then not split into sets.
_TELLING_ROWS = 16  # Unless its rows for each category, times the share that it explains, are more.
_MOST_SINGLES = 64
_FEW_VALUES = 64  # A number with no more keeps them all apart as a member.
_COARSE_BINS = 8  # For any other number.
_NUM_BINS = 64  # Of a derived feature.
_NEAR_ZERO = 2.0**-40


class Prepared(NamedTuple):
    state: State
    bins: Binning
    features: Mapping[int, np.ndarray] = {}  # Those that training has in place of the table's own.
    tables: Sequence[Tabulated] = ()


def _rounding_boundary(value: float) -> np.float64:
    """The largest number that rounds to the same float32. Any other cut needs a float64 input."""
    low = np.float32(value)
    middle = np.mean([low, np.nextafter(low, np.float32("inf"))], dtype=np.float64)
    return middle if np.float32(middle) == low else np.nextafter(middle, -np.inf)


def _member_cuts(own: np.ndarray, values: np.ndarray, run: Run) -> np.ndarray:
    """A number beyond those of training gets a code that no key has, as a later day should."""
    own = own[np.isfinite(own)]
    if len(own) >= _FEW_VALUES:
        own = coarsened(own, _COARSE_BINS)
    if not len(own):
        return own
    finite = values[np.isfinite(values)].astype(np.float64)
    top = float(run.team.max(finite.max(initial=-np.inf)))
    if not own[-1] < top < 1e38 or own[-1] < -1e38:
        return own
    return np.append(own, _rounding_boundary(top + (top - own[-1]) / 2))


def _members(schema: Schema, run: Run, rows: TrainingRows) -> dict[int, Member]:
    """The features that may be members: numbers in a few coarse bins, and categories.

    A date is none, as it does not recur. Its calendar parts are.
    """
    members, barred, cuts = {}, directions(run.config, schema), rows.cuts.by_feature()
    for feature, values in enumerate(rows.table.dense_columns):
        spec = feature_label(schema, feature)[1]
        own = _member_cuts(cuts[feature], values, run) if spec.kind == "number" else np.empty(0)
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
    # An unseen key gets bins of its own.
    means = [np.union1d(own, [-_NEAR_ZERO, _NEAR_ZERO]) for own in means]
    counts = np.union1d(counts, [1.5])
    # With a number among the members, a count says little and costs as much as any feature.
    return [*means, counts[:0] if any(member.cuts for member in table.members) else counts]


def allows_combinations(run: Run) -> bool:
    config = run.config
    is_limited = config.max_number_of_unique_feature_columns
    return config.interaction_constraints is None and not is_limited


def _wanted_tables(
    schema: Schema, run: Run, members: dict[int, Member], rows: TargetStatistics
) -> list[tuple[Member, ...]]:
    # If statistics were asked for and no column is large, the largest stand in.
    least = min(_MANY_CATEGORIES, schema.num_categories.max())
    large = [m for m in members.values() if not m.cuts and m.size > least]
    singles: list[tuple[Member, ...]] = [(m,) for m in sorted(large, key=lambda m: -m.size)]
    combined = rows.combinations(members, large) if allows_combinations(run) else []
    return singles[:_MOST_SINGLES] + combined


def _hidden(made: Sequence[Tabulated]) -> set[int]:
    """Sets chosen among very many categories overfit, unless each category's rows tell much."""
    vague = (found for found in made if found.strength * found.rows_per_key < _TELLING_ROWS)
    alone = (found.table.members[0] for found in vague if len(found.table.members) == 1)
    return {member.feature for member in alone if member.size - 1 > _MOST_SET_CATEGORIES}


def _bins_with(schema: Schema, run: Run, cuts: Cuts, place: slice, hidden: set[int]) -> Binning:
    """With the derived features' cuts put at `place`. The `hidden` categories are retired."""
    lists, own = cuts.by_feature(), []
    num_categories, monotone = schema.num_categories.copy(), directions(run.config, schema)
    in_template = template_of(run.config.each_tree_start, schema).features
    for table in schema.derived:
        # The constraints may be newer than the table.
        barred = any(monotone[member.feature] for member in table.members)
        barred |= len(table.members) > 1 and not allows_combinations(run)
        own += [some[:0] if barred else some for some in _cuts_of(table)]
    num_categories[list(hidden.difference(in_template))] = 0
    lists[place] = own
    return bin_inputs(schema, Cuts.joined(lists))._replace(num_categories=num_categories)


def prepare_features(state: State, run: Run, training: TrainingRows) -> Prepared:
    """Makes a new model's tables, or finds whether an older one's were made from these rows.

    If they were not, they may hold some of these rows' labels, so new trees do without them.
    """
    schema, is_new = state.known.schema, training.is_new
    cuts = date_cuts(training.cuts, schema, training.structure.time_column, run)
    if schema.sums and not is_new:  # The constraints may be newer than the sums.
        return Prepared(state, without_derived(bin_inputs(schema, cuts), schema))
    if not (schema.derived or (is_new and _is_wanted(schema, run))):
        return Prepared(state, bin_inputs(schema, cuts))
    rows, wanted = TargetStatistics(state, run, training), [t.members for t in schema.derived]
    if is_new:
        wanted = _wanted_tables(schema, run, _members(schema, run, training), rows)
    made = [found for members in wanted if (found := rows.tabulate(members))]
    place = slice(schema.num_primary, schema.first_sum)
    if is_new:
        schema = schema.with_features(derived=tuple(found.table for found in made))
        state = dataclasses.replace(state, metadata=dataclasses.replace(state.known, schema=schema))
    same = len(made) == len(schema.derived) and all(
        np.array_equal(new.table.keys, old.keys) and np.array_equal(new.table.values, old.values)
        for new, old in zip(made, schema.derived, strict=False)
    )
    if not same:
        return Prepared(state, without_derived(bin_inputs(schema, cuts), schema))
    bins = _bins_with(
        schema, run, cuts, place, _hidden(made) if rows.width > len(state.bias) else set()
    )
    features = rows.training_features(made, schema.num_primary)
    for feature in template_of(run.config.each_tree_start, schema).features:
        features.pop(feature, None)
    return Prepared(state, bins, features, made)
