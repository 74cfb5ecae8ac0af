"""The native lookup of derived features."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized
from typing import Protocol

import numpy as np
import tensorflow as tf

from tf_boosted._native.library import num_threads, run


class KeyedRows(Protocol):
    @property
    def members(self) -> Sequence[tuple[int, int, tuple[float, ...]]]: ...
    @property
    def keys(self) -> np.ndarray: ...
    @property
    def values(self) -> np.ndarray: ...


def _splits(parts: Iterable[Sized]) -> np.ndarray:
    return np.cumsum([0, *map(len, parts)], dtype=np.int64)


class Lookup:
    """`Derived` tables of one width, as tensors, so that a call copies none of them."""

    def __init__(self, tables: Sequence[KeyedRows]) -> None:
        members = [member for table in tables for member in table.members]
        arrays = {
            "members": np.array([member[:2] for member in members], np.int64),
            "member_splits": _splits(table.members for table in tables),
            "cuts": np.array([cut for _, _, cuts in members for cut in cuts], np.float64),
            "cut_splits": _splits(cuts for _, _, cuts in members),
            "keys": np.concatenate([table.keys for table in tables]),
            "key_splits": _splits(table.keys for table in tables),
            "values": np.concatenate([table.values for table in tables]),
        }
        with tf.init_scope(), tf.device("/CPU:0"):
            self._tensors = {name: tf.constant(array) for name, array in arrays.items()}

    def __call__(self, dense: np.ndarray) -> np.ndarray:
        """float32 [rows, derived features], from the dense features that are their sources."""
        return run("look_up", dense=dense, num_threads=num_threads(), **self._tensors)
