"""The keys that `subsample` draws rows by.

A key is a hash of a row's content and of how many such rows came before it. So every row has a
draw of its own, and yet the sums do not depend on the rows' order or on who holds them.
"""

from __future__ import annotations

import numpy as np

from tf_boosted.ops.booster import BinnedDataset
from tf_boosted.training.copies import copy_numbers, mixed
from tf_boosted.training.plan import Plan
from tf_boosted.training.task import Items


def _in_context(hashes: np.ndarray, items: Items, items_per_example: int) -> np.ndarray:
    """An item's derivatives depend on the rest of its pair or query, so its hash must too."""
    splits = items.query_splits
    if items_per_example > 1:
        splits = np.arange(0, len(hashes) + 1, items_per_example)
    if splits is None or not len(hashes):
        return hashes
    starts, sizes = splits[:-1], np.diff(splits)
    places = np.arange(len(hashes)) - np.repeat(starts, sizes)
    hashes = mixed(hashes + places.view(np.uint64), 0)
    return hashes + np.repeat(mixed(np.add.reduceat(hashes, starts), 0), sizes)


def keyed(data: BinnedDataset, plan: Plan, items: Items, num_earlier: int = 0) -> BinnedDataset:
    """Takes the place of `data`. `num_earlier` gives each of a layer's batches other draws."""
    hashes = _in_context(data.row_hashes(), items, plan.task.items_per_example)
    numbers = copy_numbers(hashes, plan.team) + num_earlier
    with_keys = data.with_row_keys(hashes + numbers.view(np.uint64))
    data.close()
    return with_keys
