"""Quicker ways to do what every round needs. On a small table the usual ones outlast the tree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted.ops.library import as_array, constant

_COMPARISONS = {keras.ops.less: np.less, keras.ops.greater: np.greater}


def read_scalar(weight: keras.Variable) -> np.ndarray:
    variable = weight.value
    return as_array(
        tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)
    ).copy()


def increment(weight: keras.Variable) -> None:
    tf.raw_ops.AssignAddVariableOp(resource=weight.value.handle, value=constant(1, weight.dtype))


@contextlib.contextmanager
def plain_comparisons(callbacks: Sequence[Any]) -> Iterator[None]:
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
