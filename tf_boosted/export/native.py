"""Runs the trees of a SavedModel with the package's own op."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted.config import LearnerConfig
from tf_boosted.data.tensors import TensorRows
from tf_boosted.ensemble.averaging import prediction_weights
from tf_boosted.ensemble.state import State
from tf_boosted.ops import library
from tf_boosted.ops.batch import Batch


def native_arrays(state: State, config: LearnerConfig) -> dict[str, np.ndarray]:
    """The op's inputs, apart from the rows."""
    arrays = {
        **state.trees.arrays,
        "weights": prediction_weights(state, config, None),
        "kinds": state.known.schema.kinds,
        "bias": state.bias,
    }
    digest = hashlib.blake2b(digest_size=8)
    for array in arrays.values():
        digest.update(str(array.shape).encode() + array.tobytes())
    return {
        **arrays,
        "digest": np.array(int.from_bytes(digest.digest(), "little", signed=True), np.int64),
        "num_threads": np.array(library.num_threads(), np.int32),
    }


def native_logits(arrays: Mapping[str, Any], rows: TensorRows) -> tf.Tensor:
    batch = Batch(rows.dense)
    if rows.sparse_keys is not None and rows.sparse_values is not None:
        (keys, values), size = rows.entries(), rows.schema.num_features
        num_rows = tf.shape(rows.dense, tf.int64)[0]
        batch = Batch(
            rows.dense,
            tf.ragged.segment_ids_to_row_splits(keys // size, num_rows, tf.int64),
            tf.cast(keys % size, tf.int32),
            values,
        )
    return library.load().tfbt_serve(**arrays, **batch._asdict())
