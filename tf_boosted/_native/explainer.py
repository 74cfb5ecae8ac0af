"""The native Shapley values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tf_boosted._native.batch import Batch
from tf_boosted._native.library import num_threads, run


def shapley_values(
    trees: Mapping[str, np.ndarray],
    kinds: np.ndarray,
    bias: np.ndarray,
    tree_weights: np.ndarray,
    players: np.ndarray,
    batch: Batch,
) -> tuple[np.ndarray, np.ndarray]:
    """float64 values [rows, players, outputs], and the logits [outputs] with no player present.

    `players` has an id for each feature. As many trees are used as there are weights.
    """
    results = run(
        "explain",
        batch,
        kinds=kinds,
        players=players,
        bias=bias,
        tree_weights=tree_weights,
        num_threads=num_threads(),
        **trees,
    )
    return results["contributions"], results["base"]
