"""For a column or a combination of them, each value's mean residual and count.

A training row gets the mean over the other folds only, so no row sees its own label. Folds come
from a hash of the features, so neither does a copy of it, but rows that only happen to have the
same features are spread over the folds. All sums are exact, so neither order nor sharding changes
them.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tf_boosted.data.examples import EncodedRows
from tf_boosted.ensemble.state import State
from tf_boosted.features.derived import Derived, Member
from tf_boosted.features.runtimes.arrays import ArrayOperations, EncodedTable
from tf_boosted.features.transforms.tables import member_codes
from tf_boosted.training.dataset.combinations import CombinationSearch, on_grid
from tf_boosted.training.dataset.copies import copy_numbers, find_repeats, mixed, row_hashes
from tf_boosted.training.run import Run
from tf_boosted.training.start import centring

_FOLDS = 8
_SMOOTHING = 8.0  # In rows of typical weight.
# Fewer with several outputs, or with over a million values in all of their features.
_FEWEST_COMBINATIONS, _MOST_COMBINATIONS = 6, 32
_MOST_OUTPUTS = 8  # That get a mean each.
_MOST_KEYS = 1 << 18  # In one table.
_SEARCH_ROWS = 1 << 15


class TargetStatistics:
    """The training rows, as the statistics see them."""

    def __init__(self, state: State, run: Run, encoded: EncodedRows, table: EncodedTable) -> None:
        self._team = team = run.team
        self._columns = table.dense_columns
        self._codes: dict[Member, np.ndarray] = {}
        self._hashes = row_hashes(
            self._columns, np.full(table.num_rows, run.settings.seed, np.uint64)
        )
        self._labels, sizes = encoded.labels, state.known.schema.num_categories
        first, are_chance = find_repeats(self._columns, sizes, encoded.labels, team)
        self._has_copies = first is not None
        # Neither copies nor weights are counted, as both may have been chosen by the label.
        self._counted = np.ones(table.num_rows) if first is None else first.astype(float)
        self._weights = np.ones(table.num_rows)
        if encoded.weights is not None:
            self._weights = np.maximum(on_grid(encoded.weights.astype(np.float64)), 2.0**-22)
        if are_chance:
            self._hashes = self._separate_hashes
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
        self._typical_weight = weight / self.count
        self.width = len(self._residuals) + 1

    @functools.cached_property
    def _separate_hashes(self) -> np.ndarray:
        """Different for every row, and still the same in any order."""
        hashes = row_hashes([*self._labels.T, self._weights], self._hashes)
        return mixed(hashes + copy_numbers(hashes, self._team).view(np.uint64), 3)

    def codes(self, member: Member) -> np.ndarray:
        if member not in self._codes:
            values = self._columns[member.feature][:, None]
            codes = member_codes(ArrayOperations(), [member], values)
            self._codes[member] = codes[:, 0].astype(np.int32)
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
            draws[rows] & 1,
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

    def _fold_sums(
        self, hashes: np.ndarray, members: Sequence[Member], groups: np.ndarray, num_keys: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's fold and key as one index, and the sums by [statistic, fold, key]."""
        # Each table has folds of its own, so that their noise averages out.
        salt = sum(member.feature * 1009**place for place, member in enumerate(members)) % 2**32
        folds = (mixed(hashes, salt) >> np.uint64(40)).view(np.int64) % _FOLDS
        cells, size = folds * num_keys + groups, _FOLDS * num_keys
        sums = [np.bincount(cells, values, size) for values in (*self._weighted, self._weights)]
        return cells, self._team.sum(np.stack(sums)).reshape(self.width, -1, num_keys)

    def tabulate(self, members: tuple[Member, ...]) -> tuple[Derived, np.ndarray] | None:
        """A table and its features for these rows, [width, rows]; None if it is too large."""
        keys, groups = self._groups(members)
        if len(keys) > _MOST_KEYS:
            return None
        cells, sums = self._fold_sums(self._hashes, members, groups, len(keys))
        totals = sums.sum(axis=1)
        # Rows with the same features share a fold, which leaves a key of no others without a mean.
        alone = (totals[-1] > 2.5 * self._typical_weight) & (sums[-1].max(axis=0) == totals[-1])
        if not self._has_copies and totals[-1, alone].sum() > totals[-1].sum() / 4:
            cells, sums = self._fold_sums(self._separate_hashes, members, groups, len(keys))
        smoothing = _SMOOTHING * self._typical_weight
        others = totals[:, None] - sums
        means = (others[:-1] / (others[-1] + smoothing)).astype(np.float32)
        # A count includes the row itself: in training it is there, and later one more is added.
        counts = self._team.sum(np.bincount(groups, self._counted, len(keys))).astype(np.float32)
        values = np.zeros((len(keys) + 1, self.width), np.float32)
        values[:-1] = np.vstack([totals[:-1] / (totals[-1] + smoothing), counts]).T
        values[:, -1] += 1
        features = np.vstack([means.reshape(self.width - 1, -1)[:, cells], counts[groups]])
        return Derived(members, keys, values), features
