"""Runs the trees of a SavedModel with the package's own op."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._native import library
from tf_boosted._native.batch import Batch
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.features.runtimes.tensors import TensorRows


def native_arrays(model: TrainedModel) -> dict[str, np.ndarray]:
    """The op's inputs, apart from the rows."""
    arrays = model.ensemble.arrays
    arrays.update(weights=model.tree_weights(), kinds=model.schema.kinds, bias=model.bias)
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
        splits = tf.ragged.segment_ids_to_row_splits(keys // size, num_rows, tf.int64)
        batch = Batch(rows.dense, splits, tf.cast(keys % size, tf.int32), values)
    return library.load().tfbt_serve(**arrays, **batch._asdict())
