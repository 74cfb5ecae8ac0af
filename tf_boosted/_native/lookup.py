"""The native lookup of derived features."""

from collections.abc import Iterable, Sequence, Sized

import numpy as np
import tensorflow as tf

from tf_boosted._native.library import run_parallel

Member = tuple[int, int, tuple[float, ...]]  # A feature, a size and cuts.


def _splits(parts: Iterable[Sized]) -> np.ndarray:
    return np.cumsum([0, *map(len, parts)], dtype=np.int64)


class Lookup:
    """Tables of members, keys and values, as tensors, so that a call copies none of them."""

    def __init__(self, tables: Sequence[tuple[Sequence[Member], np.ndarray, np.ndarray]]) -> None:
        by_table, keys, values = zip(*tables, strict=True)
        members = [member for own in by_table for member in own]
        arrays = {
            "members": np.array([member[:2] for member in members], np.int64),
            "member_splits": _splits(by_table),
            "cuts": np.array([cut for _, _, cuts in members for cut in cuts], np.float64),
            "cut_splits": _splits(cuts for _, _, cuts in members),
            "keys": np.concatenate(keys),
            "key_splits": _splits(keys),
            "values": np.concatenate(values),
        }
        with tf.init_scope(), tf.device("/CPU:0"):
            self._tensors = {name: tf.constant(array) for name, array in arrays.items()}

    def __call__(self, dense: np.ndarray) -> np.ndarray:
        """float32 [rows, derived features], from the dense features that are their sources."""
        return run_parallel("look_up", dense=dense, **self._tensors)
