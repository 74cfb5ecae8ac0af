"""Keeps fitted quantiles from drifting inwards on new data.

Trees bend towards the rows that they are fitted on, so more new labels than old fall outside a
quantile. A few rows are kept from the trees to measure that gap, and each round aims as much
further out. It depends only on the present logits, so training can stop and resume at any round.
"""

from __future__ import annotations

import functools

import numpy as np

from tf_boosted.training.team import Team

FEWEST_ROWS = 2000  # With fewer, the gap could not be told from noise.
_HELD_SHARE, _MOST_HELD = 0.08, 5000
_MOST_OF_TAIL = 0.8


@functools.lru_cache(maxsize=1)
def held_rows(first: int, num_rows: int, all_rows: int) -> np.ndarray:
    """For the rows from `first` on, among those of all workers."""
    generator = np.random.Generator(np.random.PCG64(0).advance(first))
    return generator.random(num_rows) < min(_HELD_SHARE, _MOST_HELD / all_rows)


def aimed_levels(
    levels: np.ndarray,
    covered: np.ndarray,
    weights: np.ndarray | None,
    held: np.ndarray,
    team: Team,
) -> np.ndarray:
    """`covered` is [rows, outputs]: whether each label is at or below its prediction."""
    weights = np.ones(len(covered)) if weights is None else weights.astype(np.float64)
    own = [
        np.r_[part @ covered, part.sum(), np.square(part).sum()]
        for part in (weights * held, weights * ~held)
    ]
    sums = team.sum(own)
    unseen, seen = sums[:, :-2] / sums[:, -2:-1]
    held_weight, held_squares = sums[0, -2:]
    inwards = np.sign(0.5 - levels)
    gap = np.maximum((unseen - seen) * inwards, 1e-12)
    # A gap that could be noise is ignored, and a wide one is taken almost whole.
    variance = levels * (1 - levels) * held_squares / held_weight**2
    shift = np.clip(gap - 2 * variance / gap, 0, _MOST_OF_TAIL * np.minimum(levels, 1 - levels))
    return levels - inwards * shift
