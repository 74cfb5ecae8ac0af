"""Finds the pairs of numbers that best explain a model's residuals, and the numbers' main axes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.features.derived import Member
from tf_boosted.features.runtimes.arrays import ArrayOperations, EncodedTable
from tf_boosted.features.sums import MAX_LEVEL, MAX_MEMBERS, MAX_WEIGHT, PROJECTION, Sums
from tf_boosted.features.transforms.tables import member_codes
from tf_boosted.training.dataset.binning import coarsened
from tf_boosted.training.dataset.copies import is_drawn, mixed, row_hashes
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.holdout.held_rows import HeldRows
from tf_boosted.training.run import Run
from tf_boosted.training.trainers.constraints import directions

_SAMPLE_ROWS = 1 << 14
_PAIRED_NUMBERS, _PAIRS, _PROJECTIONS = 10, 12, 6
_SCORED_BINS, _BINS = 16, 128
_MOST_DEVIATIONS = 5  # Levels go no further from their mean.
_LEAST_AXIS = 0.02  # The variance along a projection, where each number has 1.


class _Number(NamedTuple):
    member: Member
    levels: np.ndarray  # [codes, 2]. Those of a logarithm are 0 if it has none.
    units: np.ndarray  # What one level stands for.
    seen: np.ndarray  # [rows of the sample, 2]


def _main_numbers(run: Run, rows: TrainingRows, pilots: Sequence[TrainedModel]) -> list[Member]:
    """Those that the pilots gained most from, first."""
    schema, cuts = rows.table.schema, rows.cuts.by_feature()
    gains, is_monotone = np.zeros(len(schema.dense)), directions(run.config, schema)
    for trees in (pilot.ensemble for pilot in pilots):
        is_column = (trees.features >= 0) & (trees.features < len(gains))
        np.add.at(gains, trees.features[is_column], trees.gains[is_column])
    members = []
    for feature in np.argsort(-gains, kind="stable").tolist():
        own = coarsened(cuts[feature], 255)
        own = own[np.abs(own) < 1e30]
        if schema.dense[feature].kind == "number" and len(own) > 1 and not is_monotone[feature]:
            members.append(Member(feature, len(own) + 2, tuple(own.tolist())))
    return members[:MAX_MEMBERS]


def _sample(
    held: HeldRows, logits: Sequence[np.ndarray], members: Sequence[Member], team: Team
) -> tuple[np.ndarray, np.ndarray]:
    """The members' codes and the gradients, of the same rows in the same order on any workers."""
    found = []
    for encoded, own in zip(held.encoded, logits, strict=True):
        columns = EncodedTable(held.schema, encoded.table, warns=False).dense_columns
        gradients = held.objective.derive(own, encoded).gradients
        gradients = gradients if encoded.weights is None else gradients * encoded.weights[:, None]
        values = [np.asarray(columns[member.feature]) for member in members]
        hashes = mixed(row_hashes([*values, *gradients.T], np.zeros(len(own), np.uint64)), 9)
        some = is_drawn(hashes, 0, _SAMPLE_ROWS / held.count)
        codes = member_codes(ArrayOperations(), members, np.column_stack([v[some] for v in values]))
        found += team.gather((hashes[some], codes, gradients[some]))
    hashes, codes, gradients = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(hashes)
    return codes[order], gradients[order].astype(np.float64)


def _number(member: Member, codes: np.ndarray) -> _Number:
    """A bin stands for its middle, and a missing value for the mean."""
    cuts, present = np.array(member.cuts), codes[codes > 0] - 1
    values = np.r_[1.5 * cuts[0] - cuts[1] / 2, (cuts[:-1] + cuts[1:]) / 2, 0]
    values[-1] = 1.5 * cuts[-1] - cuts[-2] / 2
    logarithms = np.log(np.maximum(values, cuts[0] / 2)) if cuts[0] > 0 else values * 0
    both = np.column_stack([values, logarithms])
    seen = both[present] if len(present) else both
    units = np.maximum(seen.std(axis=0), 1e-100) * _MOST_DEVIATIONS / MAX_LEVEL
    levels = np.clip(np.round((both - seen.mean(axis=0)) / units), -MAX_LEVEL, MAX_LEVEL)
    levels = np.vstack([[0, 0], levels * np.ptp(seen, axis=0).astype(bool)]).astype(np.int64)
    return _Number(member, levels, units, levels[codes])


def _as_weights(amounts: np.ndarray) -> np.ndarray:
    return np.round(amounts / np.abs(amounts).max() * MAX_WEIGHT).astype(np.int64)


def _candidates(numbers: Sequence[_Number]) -> Iterator[tuple[str, int, int, int, np.ndarray]]:
    """A form, which of the two levels it adds up, two numbers, and their weights."""
    for (i, one), (j, other) in itertools.combinations(enumerate(numbers[:_PAIRED_NUMBERS]), 2):
        for level, forms in enumerate(("+-", "*/")):
            if one.levels[:, level].any() and other.levels[:, level].any():
                units = np.array([one.units[level], other.units[level]])
                # In units far apart, the smaller number would be lost.
                weights = _as_weights(units if units.max() < 8 * units.min() else np.ones(2))
                yield forms[0], level, i, j, weights
                yield forms[1], level, i, j, weights * [1, -1]


def _score(values: np.ndarray, gradients: np.ndarray, squares: np.ndarray) -> float:
    """How far the gradients of rows with like values are from cancelling out."""
    some = np.sort(values[:1024])
    bins = np.searchsorted(some[np.arange(1, _SCORED_BINS) * len(some) // _SCORED_BINS], values)
    sums = np.array([np.bincount(bins, column) for column in gradients.T])
    return float((np.square(sums).sum(axis=0) / (np.bincount(bins, squares) + 1e-300)).sum())


def _pairs(numbers: Sequence[_Number], gradients: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """No two are of the same numbers in the same direction, as those would say much the same."""
    squares, best = np.square(gradients).sum(axis=1), dict[tuple[int, ...], tuple]()
    for form, level, i, j, (first, second) in _candidates(numbers):
        values = numbers[i].seen[:, level] * first + numbers[j].seen[:, level] * second
        weights = np.zeros((len(numbers), 2), np.int64)
        weights[[i, j], level] = first, second
        found, key = (_score(values, gradients, squares), form, weights), (i, j, second > 0)
        best[key] = max(best.get(key, found), found, key=lambda each: each[0])
    for _, form, weights in sorted(best.values(), key=lambda each: -each[0])[:_PAIRS]:
        yield form, weights


def _projections(numbers: Sequence[_Number]) -> Iterator[tuple[str, np.ndarray]]:
    """The principal components. Sums of whole numbers are exact, so any library gives the same."""
    seen = np.column_stack([number.seen[:, 0] for number in numbers])
    moments = np.einsum("ri,rj->ij", seen, seen) / len(seen) * (_MOST_DEVIATIONS / MAX_LEVEL) ** 2
    variances, axes = np.linalg.eigh(moments)
    for axis in axes.T[variances > _LEAST_AXIS][::-1][:_PROJECTIONS]:
        weights = _as_weights(axis)
        if np.count_nonzero(weights) > 1:
            weights *= np.sign(weights[np.flatnonzero(weights)[0]])
            yield PROJECTION, np.column_stack([weights, weights * 0])


def with_sums(
    run: Run,
    rows: TrainingRows,
    held: HeldRows,
    pilots: Sequence[TrainedModel],
    logits: Sequence[np.ndarray],
) -> TrainingRows | None:
    """None if there are no numbers to combine. `logits` are the pilots', on the held-out rows."""
    if len(members := _main_numbers(run, rows, pilots)) < 2:
        return None
    codes, gradients = _sample(held, logits, members, run.team)
    if not len(codes):
        return None
    numbers = list(map(_number, members, codes.T))
    if not (found := [*_pairs(numbers, gradients), *_projections(numbers)]):
        return None
    forms, weights = [form for form, _ in found], np.stack([each for _, each in found], axis=2)
    used = np.flatnonzero(weights.any(axis=(1, 2)))
    levels = np.concatenate([numbers[at].levels for at in used])
    weights = weights[used].reshape(-1, len(forms))
    sums = Sums(tuple(members[at] for at in used), levels, weights, tuple(forms))
    values = np.einsum("ri,ij->jr", np.hstack([numbers[at].seen for at in used]), weights)
    places = np.arange(1, _BINS) * len(codes) // _BINS
    return rows.with_sums(sums, [np.unique(np.sort(own)[places]) + 0.5 for own in values])
