"""The learner's parts, for use on their own."""

from tf_boosted.ops.accumulators import QuantileAccumulator, StatsAccumulator, bucketize
from tf_boosted.ops.predictor import predict
from tf_boosted.ops.splits import (
    Split,
    find_categorical_splits,
    find_dense_splits,
    find_sparse_splits,
)

__all__ = [
    "QuantileAccumulator",
    "Split",
    "StatsAccumulator",
    "bucketize",
    "find_categorical_splits",
    "find_dense_splits",
    "find_sparse_splits",
    "predict",
]
