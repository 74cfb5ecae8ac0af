"""A quicker EarlyStopping. On a small table its comparison in TensorFlow outlasts the tree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import keras
import numpy as np

_COMPARISONS = {keras.ops.less: np.less, keras.ops.greater: np.greater}


@contextlib.contextmanager
def plain_comparisons(callbacks: Sequence[keras.callbacks.Callback]) -> Iterator[None]:
    """Has EarlyStopping compare its two numbers in NumPy."""
    stoppers = [c for c in callbacks if type(c) is keras.callbacks.EarlyStopping]
    swapped = [(c, c.monitor_op) for c in stoppers if c.monitor_op in _COMPARISONS]
    for callback, op in swapped:
        callback.monitor_op = _COMPARISONS[op]
    try:
        yield
    finally:
        for callback, op in swapped:
            callback.monitor_op = op
