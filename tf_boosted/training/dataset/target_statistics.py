"""For a column or a combination of them, each value's mean residual and count.

A training row gets the mean over the other folds only, so no row sees its own label. Folds come
from a hash of the features, so neither does a copy of it, but rows that only happen to have the
same features are spread over the folds. A group lies in one fold, and where rows are in time order,
each sees only earlier ones. All sums are exact, so neither order nor sharding changes them.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tf_boosted.ensemble.state import State
from tf_boosted.features.derived import Derived, Member
from tf_boosted.features.runtimes.arrays import ArrayOperations
from tf_boosted.features.transforms.tables import member_codes
from tf_boosted.training.dataset.combinations import CombinationSearch, on_grid
from tf_boosted.training.dataset.copies import find_repeats, mixed, row_hashes, separated
from tf_boosted.training.dataset.structure import time_blocks
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.dataset.unseen import Tabulated, with_unseen_rows
from tf_boosted.training.run import Run
from tf_boosted.training.start import centring

_FOLDS, _TIME_BLOCKS = 8, 16
_SMOOTHING = 8.0  # In rows of typical weight.
# Fewer with several outputs, or with over a million values in all of their features.
_FEWEST_COMBINATIONS, _MOST_COMBINATIONS = 6, 32
_MOST_OUTPUTS = 8  # That get a mean each.
_MOST_KEYS = 1 << 18  # In one table.
_SEARCH_ROWS = 1 << 15


class TargetStatistics:
    """The training rows, as the statistics see them."""

    def __init__(self, state: State, run: Run, rows: TrainingRows) -> None:
        encoded, table, (times, groups, _) = rows.encoded, rows.table, rows.structure
        self._team = team = run.team
        self._columns, self._keep = table.dense_columns, table.keep
        self._codes: dict[Member, np.ndarray] = {}
        self._hashes = row_hashes(
            self._columns, np.full(table.num_rows, run.settings.seed, np.uint64)
        )
        self._labels, sizes = np.asarray(encoded.labels), state.known.schema.num_categories
        first, are_chance = find_repeats(self._columns, sizes, self._labels, team)
        self._has_copies = first is not None
        # Neither copies nor weights are counted, as both may have been chosen by the label.
        self._counted = np.ones(table.num_rows) if first is None else first.astype(float)
        self._weights = np.ones(table.num_rows)
        if encoded.weights is not None:
            self._weights = np.maximum(on_grid(encoded.weights.astype(np.float64)), 2.0**-22)
        if are_chance:
            self._hashes = self._separate_hashes
        self._group_hashes = None if groups is None else mixed(groups, run.settings.seed)
        self._blocks = None
        if times is not None:
            self._blocks = time_blocks(times, np.arange(1, _TIME_BLOCKS) / _TIME_BLOCKS, team)
        logits = centring.constant_logits(state.bias, encoded)
        slopes = run.objective(state.known.labels).derive(logits, encoded).gradients.T
        scales = team.max(np.abs(slopes).max(axis=1, initial=1e-30)).astype(np.float64)
        residuals = slopes / -scales[:, None]
        totals = [self._counted, self._weights, *on_grid(residuals * self._weights)]
        self.count, weight, *sums = team.sum([values.sum() for values in totals]).tolist()
        residuals -= np.array(sums)[:, None] / weight
        spreads = team.sum(on_grid(residuals**2 * self._weights).sum(axis=1))
        self._residuals = residuals[np.sort(np.argsort(-spreads, kind="stable")[:_MOST_OUTPUTS])]
        self._weighted = on_grid(self._residuals * self._weights)
        self._variance = float(team.sum(on_grid(self._residuals**2 * self._weights).sum()))
        self._typical_weight = weight / self.count
        self.width = len(self._residuals) + 1

    @functools.cached_property
    def _separate_hashes(self) -> np.ndarray:
        return separated(self._hashes, [*self._labels.T, self._weights], self._team)

    def training_features(self, made: Sequence[Tabulated], first: int) -> dict[int, np.ndarray]:
        return with_unseen_rows(made, self._columns, self._hashes, first, self._keep)

    def _halves(self, draws: np.ndarray) -> np.ndarray:
        """A combination has to hold from one to the other."""
        if self._blocks is not None:
            return 2 * self._blocks // int(self._team.max(self._blocks.max(initial=0)) + 1)
        return (
            draws if self._group_hashes is None else self._group_hashes.view(np.int64) >> 40
        ) & 1

    def codes(self, member: Member) -> np.ndarray:
        if member not in self._codes:
            values = self._columns[member.feature][:, None]
            codes = member_codes(ArrayOperations(), [member], values)
            self._codes[member] = self._keep(codes[:, 0].astype(np.int32))
        return self._codes[member]

    def combinations(
        self, members: dict[int, Member], large: list[Member]
    ) -> list[tuple[Member, ...]]:
        draws = (mixed(self._hashes, 2) >> np.uint64(11)).view(np.int64)
        rows = np.flatnonzero(draws < 2**53 * min(_SEARCH_ROWS / self.count, 1))
        search = CombinationSearch(
            self._team,
            {feature: self.codes(member)[rows] for feature, member in members.items()},
            {feature: member.size for feature, member in members.items()},
            self._residuals[:, rows],
            self._weights[rows],
            self._halves(draws)[rows],
            self._typical_weight,
        )
        count = int(np.clip(1e6 / self.count, _FEWEST_COMBINATIONS, _MOST_COMBINATIONS))
        categories = {feature for feature, member in members.items() if not member.cuts}
        chosen = search.run(categories, {m.feature for m in large}, 2 * count // self.width)
        return [tuple(members[feature] for feature in features) for features in chosen]

    def _groups(self, members: Sequence[Member]) -> tuple[np.ndarray, np.ndarray]:
        """The keys that any worker has, and each row's place among them."""
        keys = np.zeros(len(self._weights), np.int64)
        for member in members:
            keys *= member.size
            keys += self.codes(member)
        size = math.prod(member.size for member in members)
        if size <= 8 * len(keys):  # Counting is then quicker than sorting.
            present = np.bincount(keys, minlength=size) > 0
            own, groups = np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
        else:
            own, groups = np.unique(keys, return_inverse=True)
        if self._team.size == 1:
            return own, groups
        known = np.unique(np.concatenate(self._team.gather(own[: _MOST_KEYS + 1])))
        return known, np.searchsorted(known, own)[groups]

    def _folds(self, members: Sequence[Member], hashes: np.ndarray) -> tuple[np.ndarray, int]:
        """Each row's, and how many there are."""
        if self._group_hashes is None and self._blocks is not None:
            return self._blocks, _TIME_BLOCKS
        # Each table has folds of its own, so that their noise averages out.
        salt = sum(member.feature * 1009**place for place, member in enumerate(members)) % 2**32
        hashes = hashes if self._group_hashes is None else self._group_hashes
        folds = (mixed(hashes, salt) >> np.uint64(40)).view(np.int64) % _FOLDS
        if self._blocks is None:
            return folds, _FOLDS
        return self._blocks * _FOLDS + folds, _TIME_BLOCKS * _FOLDS

    def _fold_sums(
        self, folds: tuple[np.ndarray, int], groups: np.ndarray, num_keys: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's fold and key as one index, and the sums by [statistic, fold, key].

        After the residuals come the weight and, where a row may not see all others, the count.
        """
        cells, size = folds[0] * num_keys + groups, folds[1] * num_keys
        summed = [*self._weighted, self._weights, *[self._counted] * self._is_structured]
        sums = np.stack([np.bincount(cells, values, size) for values in summed])
        return cells, self._team.sum(sums).reshape(len(summed), -1, num_keys)

    @property
    def _is_structured(self) -> bool:
        return self._blocks is not None or self._group_hashes is not None

    def _visible(self, sums: np.ndarray) -> np.ndarray:
        """For each fold, the sums of those that its rows may see."""
        if self._blocks is None:
            return sums.sum(axis=1, keepdims=True) - sums
        by_block = sums.reshape(len(sums), _TIME_BLOCKS, -1, sums.shape[-1])
        earlier = np.cumsum(by_block, axis=1) - by_block
        if self._group_hashes is not None:
            earlier = earlier.sum(axis=2, keepdims=True) - earlier
        return earlier.reshape(sums.shape)

    def tabulate(self, members: tuple[Member, ...]) -> Tabulated | None:
        """None if the table is too large."""
        keys, groups = self._groups(members)
        folds, at = self._folds(members, self._hashes), self.width - 1
        if len(keys) * folds[1] > _MOST_KEYS * max(_FOLDS, min(folds[1], _TIME_BLOCKS)):
            return None
        cells, sums = self._fold_sums(folds, groups, len(keys))
        totals = sums.sum(axis=1)
        # Rows with the same features share a fold, which leaves a key of no others without a mean.
        alone = (totals[at] > 2.5 * self._typical_weight) & (sums[at].max(axis=0) == totals[at])
        is_free = not (self._has_copies or self._is_structured)
        if is_free and totals[at, alone].sum() > totals[at].sum() / 4:
            folds = self._folds(members, self._separate_hashes)
            cells, sums = self._fold_sums(folds, groups, len(keys))
        smoothing, visible = _SMOOTHING * self._typical_weight, self._visible(sums)
        means = (visible[:at] / (visible[at] + smoothing)).astype(np.float32)
        means = means.reshape(at, -1)[:, cells]
        # A count includes the row itself: in training it is there, and later one more is added.
        counts = self._team.sum(np.bincount(groups, self._counted, len(keys))).astype(np.float32)
        own_counts = visible[-1].ravel()[cells] + 1 if self._is_structured else counts[groups]
        values = np.zeros((len(keys) + 1, self.width), np.float32)
        values[:-1] = np.vstack([totals[:at] / (totals[at] + smoothing), counts]).T
        values[:, -1] += 1
        features = [self._keep(own.astype(np.float32, copy=False)) for own in (*means, own_counts)]
        table, strength = Derived(members, keys, values), self._strength(means)
        return Tabulated(table, features, strength, self._keep(groups), self.count / len(keys))

    def _strength(self, means: np.ndarray) -> float:
        """The share of the residuals' variance that the best multiple of the means explains."""
        terms = (means * self._weighted, means**2 * self._weights)
        agreement, size = self._team.sum([on_grid(values).sum() for values in terms]).tolist()
        return (
            agreement**2 / size / self._variance
            if min(agreement, size, self._variance) > 0
            else 0.0
        )
