"""Chooses which combinations of columns are worth a table of statistics.

It is a forward selection. A combination scores by how well its groups' mean residuals in one half
of the rows predict the other half's; the best is taken, and part of what it explains is removed.
Only those that hold a column of many categories are kept, or numbers that act as one, like a month
and a day. Trees learn the others better by themselves, so those serve only to clear the residuals
and to lead to wider ones.
"""

import heapq
import itertools
import math
from collections.abc import Container, Mapping

import numpy as np

from tf_boosted.distribute.team import Team
from tf_boosted.features.derived import MAX_KEY

Combination = tuple[int, ...]
_Queue = list[tuple[float, int, Combination]]  # Minus the score, and the step that it is from.

_MOST_COLUMNS = 16  # That are tried in combination.
_MOST_MEMBERS = 4
_BUCKET_BITS = 15
_SMOOTHING = 4.0  # In rows of typical weight.
_REMOVED_SHARE = 0.5  # Less than all, so that related combinations are taken too.
# In rows. One row is what chance explains; categories alone are worth a table for their counts.
_LEAST_SCORE, _LEAST_SCORE_WITH_NUMBERS = 0.1, 10.0
_MOST_STEPPING_STONES = 8
_FEWEST_FINE_CODES, _FEWEST_JAGGED_KEYS = 12, 128


def on_grid(values: np.ndarray) -> np.ndarray:
    """Rounds magnitudes near 1 so that their sums are exact, in any order and on any worker."""
    return np.round(values * 2.0**22) * 2.0**-22


class CombinationSearch:
    """`codes` and `sizes` are by feature; `residuals` is [outputs, rows]; `halves` is 0 or 1."""

    def __init__(
        self,
        team: Team,
        codes: Mapping[int, np.ndarray],
        sizes: Mapping[int, int],
        residuals: np.ndarray,
        weights: np.ndarray,
        halves: np.ndarray,
        typical_weight: float,
    ) -> None:
        self._team, self._codes, self._sizes = team, codes, sizes
        self._weights, self._halves = weights, halves
        self._weighted = on_grid(residuals * weights)
        self._smoothing = _SMOOTHING * typical_weight
        self._num_rows = team.count(len(weights))
        self._total = float(team.sum(on_grid(residuals**2 * weights).sum(axis=1)).sum())

    def _sums(
        self, combination: Combination, halved: Container[int] = ()
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each row's group, and [weight and residuals, half, group]. Many groups share buckets."""
        groups = np.zeros(len(self._halves), np.int64)
        for feature in combination:
            groups *= self._sizes[feature]
            groups += self._codes[feature] // 2 if feature in halved else self._codes[feature]
        size = math.prod(self._sizes[feature] for feature in combination)
        if size > 1 << _BUCKET_BITS:
            mixed = groups.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            groups = (mixed >> np.uint64(64 - _BUCKET_BITS)).view(np.int64)
            size = 1 << _BUCKET_BITS
        cells = groups + size * self._halves
        sums = [np.bincount(cells, v, 2 * size) for v in (self._weights, *self._weighted)]
        if self._team.size > 1:
            sums = list(self._team.sum(sums))
        return groups, [own.reshape(2, size) for own in sums]

    def _score(self, combination: Combination, halved: Container[int] = ()) -> float:
        """How many rows' worth of squared residuals it explains out of sample, at best."""
        found = self._sums(combination, halved)[1]
        in_both = np.flatnonzero((found[0] > 0).all(axis=0))
        sums = np.stack([own.take(in_both, axis=1) for own in found])
        means = (sums[1:] / (sums[0] + self._smoothing))[:, ::-1]
        agreement, size = (sums[1:] * means).sum(), (sums[0] * means**2).sum()
        return float(agreement**2 / size / self._total * self._num_rows) if agreement > 0 else 0.0

    def _remove(self, combination: Combination, share: float) -> None:
        groups, sums = self._sums(combination)
        weights, *totals = (first + second for first, second in sums)
        means = share * np.array(totals) / (weights + 4 * self._smoothing)
        self._weighted -= on_grid(means[:, groups] * self._weights)

    def _is_jagged(self, combination: Combination, numbers: set[int], score: float) -> bool:
        """Whether most of its score is lost when neighbouring values are put together."""
        fine = {feature for feature in numbers if self._sizes[feature] >= _FEWEST_FINE_CODES}
        size = math.prod(self._sizes[feature] for feature in combination)
        return size >= _FEWEST_JAGGED_KEYS and self._score(combination, fine) < score / 2

    def _best(self, queue: _Queue, step: int) -> tuple[float, Combination]:
        """Scores only fall as residuals are removed, so a stale one is a bound."""
        while queue[0][1] < step:
            heapq.heapreplace(queue, (-self._score(queue[0][2]), step, queue[0][2]))
        score, _, best = heapq.heappop(queue)
        return -score, best

    def run(self, categories: set[int], large: set[int], count: int) -> list[Combination]:
        """At most `count` combinations. The features in `large` have many categories."""
        if not self._total > 0 or not large:
            return []
        alone = {feature: self._score((feature,)) for feature in self._codes}
        features = sorted(alone, key=lambda f: (f not in categories, -alone[f]))[:_MOST_COLUMNS]
        for feature in features:
            self._remove((feature,), 1.0)
        chosen: list[Combination] = []
        seen: set[Combination] = set()
        queue: _Queue = []
        offered: set[Combination] = set(itertools.combinations(sorted(features), 2))
        step, cores = 0, [{feature} for feature in large]
        while len(chosen) < count and step - len(chosen) < _MOST_STEPPING_STONES:
            for combination in sorted(offered - seen):
                if math.prod(self._sizes[feature] for feature in combination) <= MAX_KEY:
                    heapq.heappush(queue, (-self._score(combination), step, combination))
            seen |= offered
            score, best = self._best(queue, step) if queue else (0.0, ())
            if score < _LEAST_SCORE:
                break
            is_kept = any(core.issubset(best) for core in cores)
            if score < _LEAST_SCORE_WITH_NUMBERS and not (is_kept and categories.issuperset(best)):
                continue
            if not is_kept and self._is_jagged(best, set(best) - categories, score):
                is_kept, cores = True, [*cores, set(best)]
            chosen += [best] * is_kept
            self._remove(best, _REMOVED_SHARE if is_kept else 1.0)
            step += 1
            if len(best) < _MOST_MEMBERS:
                offered = {tuple(sorted({*best, feature})) for feature in features}
        return chosen
