"""The keys that `subsample` draws rows by.

A key is a hash of a row's content and of how many such rows came before it. So every row has a
draw of its own, and yet the sums do not depend on the rows' order or on who holds them.
"""

from __future__ import annotations

import numpy as np

from tf_boosted._native.learner import NativeLearner
from tf_boosted.data.examples import EncodedExamples
from tf_boosted.training.dataset.copies import copy_numbers, mixed
from tf_boosted.training.run import Run


def _in_context(hashes: np.ndarray, encoded: EncodedExamples, rows_per_example: int) -> np.ndarray:
    """An item's derivatives depend on the rest of its pair or query, so its hash must too."""
    splits = encoded.query_splits
    if rows_per_example > 1:
        splits = np.arange(0, len(hashes) + 1, rows_per_example)
    if splits is None or not len(hashes):
        return hashes
    starts, sizes = splits[:-1], np.diff(splits)
    places = np.arange(len(hashes)) - np.repeat(starts, sizes)
    hashes = mixed(hashes + places.view(np.uint64), 0)
    return hashes + np.repeat(mixed(np.add.reduceat(hashes, starts), 0), sizes)


def set_row_keys(
    learner: NativeLearner, run: Run, encoded: EncodedExamples, num_earlier: int = 0
) -> None:
    """For the rows just loaded. `num_earlier` gives each of a layer's batches other draws."""
    if learner.inputs["subsample"] < 1:
        hashes = _in_context(learner.row_hashes(), encoded, run.settings.grouping.rows_per_example)
        numbers = copy_numbers(hashes, run.team) + num_earlier
        learner.set_row_keys(hashes + numbers.view(np.uint64))
