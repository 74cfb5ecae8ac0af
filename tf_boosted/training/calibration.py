"""Keeps fitted quantiles from drifting inwards on new data.

Trees bend towards the rows that they are fitted on, so more new labels than old fall outside a
quantile. A few rows are kept from the trees to measure that gap, and each round aims as much
further out. It depends only on the present logits, so training can stop and resume at any round.
"""

from __future__ import annotations

import functools

import numpy as np

FEWEST_ROWS = 2000  # With fewer, the gap could not be told from noise.
_HELD_SHARE, _MOST_HELD = 0.08, 5000
_MOST_OF_TAIL = 0.8


@functools.lru_cache(maxsize=1)
def held_rows(num_rows: int) -> np.ndarray:
    share = min(_HELD_SHARE, _MOST_HELD / num_rows)
    return np.random.default_rng(0).random(num_rows) < share


def aimed_levels(levels: np.ndarray, covered: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """`covered` is [rows, outputs]: whether each label is at or below its prediction."""
    held = held_rows(len(covered))
    weights = np.ones(len(covered)) if weights is None else weights.astype(np.float64)
    unseen, seen = (np.average(covered, axis=0, weights=weights * rows) for rows in (held, ~held))
    inwards = np.sign(0.5 - levels)
    gap = np.maximum((unseen - seen) * inwards, 1e-12)
    # A gap that could be noise is ignored, and a wide one is taken almost whole.
    variance = levels * (1 - levels) * np.square(weights[held]).sum() / weights[held].sum() ** 2
    shift = np.clip(gap - 2 * variance / gap, 0, _MOST_OF_TAIL * np.minimum(levels, 1 - levels))
    return levels - inwards * shift
