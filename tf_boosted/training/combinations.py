"""Chooses which combinations of columns are worth a table of statistics.

It is a forward selection. A combination scores by how well its groups' mean residuals in one half
of the rows predict the other half's; the best is taken, and part of what it explains is removed.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Mapping

import numpy as np

from tf_boosted.training.team import Team

Combination = tuple[int, ...]

_MOST_COLUMNS = 16  # That are tried in combination.
_MOST_MEMBERS = 4
_BUCKET_BITS = 15
_SMOOTHING = 4.0  # In rows of typical weight.
_REMOVED_SHARE = 0.5  # Less than all, so that related combinations are taken too.
_LEAST_SCORE = 2e-4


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
        self._total = float(team.sum(on_grid(residuals**2 * weights).sum(axis=1)).sum())

    def _sums(self, combination: Combination) -> tuple[np.ndarray, np.ndarray]:
        """Each row's group, and [weight and residuals, half, group]. Many groups share buckets."""
        groups = self._codes[combination[0]].astype(np.int64)
        for feature in combination[1:]:
            groups *= self._sizes[feature]
            groups += self._codes[feature]
        size = math.prod(self._sizes[feature] for feature in combination)
        if size > 1 << _BUCKET_BITS:
            mixed = groups.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            groups = (mixed >> np.uint64(64 - _BUCKET_BITS)).view(np.int64)
            size = 1 << _BUCKET_BITS
        cells = groups + size * self._halves
        sums = [np.bincount(cells, v, 2 * size) for v in (self._weights, *self._weighted)]
        return groups, self._team.sum(np.stack(sums)).reshape(-1, 2, size)

    def _score(self, combination: Combination) -> float:
        """The share of the squared residuals that it explains out of sample, at its best scale."""
        sums = self._sums(combination)[1]
        sums = sums[:, :, np.flatnonzero(sums[0, 0] * sums[0, 1] > 0)]
        means = (sums[1:] / (sums[0] + self._smoothing))[:, ::-1]
        agreement, size = (sums[1:] * means).sum(), (sums[0] * means**2).sum()
        return float(agreement**2 / size / self._total) if agreement > 0 else 0.0

    def _remove(self, combination: Combination, share: float) -> None:
        groups, sums = self._sums(combination)
        weights, *totals = sums.sum(axis=1)
        means = share * np.array(totals) / (weights + 4 * self._smoothing)
        self._weighted -= on_grid(means[:, groups] * self._weights)

    def run(self, categories: set[int], count: int) -> list[Combination]:
        if not self._total > 0 or count < 1:
            return []
        alone = {feature: self._score((feature,)) for feature in self._codes}
        features = sorted(alone, key=lambda f: (f not in categories, -alone[f]))[:_MOST_COLUMNS]
        for feature in features:
            self._remove((feature,), 1.0)
        chosen: list[Combination] = []
        seen: set[Combination] = set()
        # Scores only fall as residuals are removed, so a stale one is a bound.
        queue: list[tuple[float, int, Combination]] = []
        offered: set[Combination] = set(itertools.combinations(sorted(features), 2))
        while len(chosen) < count:
            for combination in sorted(offered - seen):
                heapq.heappush(queue, (-self._score(combination), len(chosen), combination))
            seen |= offered
            while queue and queue[0][1] < len(chosen):
                combination = queue[0][2]
                heapq.heapreplace(queue, (-self._score(combination), len(chosen), combination))
            if not queue or -queue[0][0] < _LEAST_SCORE:
                break
            best = heapq.heappop(queue)[2]
            chosen.append(best)
            self._remove(best, _REMOVED_SHARE)
            wider = {tuple(sorted({*best, feature})) for feature in features}
            offered = {
                c
                for c in wider
                if len(c) <= _MOST_MEMBERS and math.prod(self._sizes[f] for f in c) <= 2**62
            }
        return chosen
