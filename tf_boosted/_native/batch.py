"""Rows in the form that the ops take."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# The ops take rows in blocks of this size, which stay in cache on their way into a tensor.
BLOCK_ROWS = 1 << 14


class Kind(enum.IntEnum):
    NUMBER = 0
    CATEGORY = 1
    SPARSE_ZERO = 2
    SPARSE_MISSING = 3


class Batch(NamedTuple):
    """Dense features come first, categories among them as ids. NaN is missing."""

    dense: np.ndarray  # float32 or float64 [rows, dense features]
    row_splits: np.ndarray = np.empty(0, np.int64)
    sparse_features: np.ndarray = np.empty(0, np.int32)  # Ascending within a row.
    sparse_values: np.ndarray = np.empty(0, np.float64)


def blocks(num_rows: int, size: int = BLOCK_ROWS) -> Iterator[slice]:
    """Consecutive slices that cover the rows; one empty slice if there are none."""
    for first in range(0, max(num_rows, 1), size):
        yield slice(first, min(first + size, num_rows))
