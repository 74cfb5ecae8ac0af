"""Prediction from trees that were put together by hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_boosted._native.batch import Batch, Kind
from tf_boosted._native.predictor import Predictor
from tf_boosted._util.checks import check_integer
from tf_boosted.ensemble.trees import Ensemble, Tree


def predict(features: Any, trees: Sequence[Any], bias: Any = 0.0) -> np.ndarray:
    """Adds up trees for each row of a matrix.

    Args:
        features: The matrix. In a categorical column the values are ids.
        trees: Each is a leaf's value (a number or a vector), or a tuple
            `(feature, split, left, right)` of a column's index, a `Split` and two trees.
        bias: What the sum starts from.

    Returns:
        A float64 array `[rows, outputs]`.

    Example:
        ```python
        stats = tfbt.ops.StatsAccumulator(num_nodes=1, num_bins=3)
        stats.add([0, 0], bins=[1, 2], gradients=[-1.0, 1.0], hessians=[1.0, 1.0])
        (split,) = tfbt.ops.find_dense_splits(stats, cuts=[5.0])
        print(tfbt.ops.predict([[1.0], [7.0]], [(0, split, split.left_value, split.right_value)]))
        ```
    """
    matrix = np.asarray(features, np.float64)
    if matrix.ndim != 2:
        raise ValueError(f"features must have shape [rows, columns]; received {matrix.shape}.")
    kinds = np.full(matrix.shape[1], Kind.NUMBER, np.int32)
    queues = [[tree] for tree in trees]
    for queue in queues:
        for node in queue:  # The queue grows as it is read.
            queue += node[2:] if isinstance(node, tuple) else ()
    leaves = (node for queue in queues for node in queue if not isinstance(node, tuple))
    start = np.broadcast_arrays(np.atleast_1d(bias), *leaves)[0]
    built = []
    for index, queue in enumerate(queues):
        features, thresholds, missing_left = np.full(len(queue), -1), *np.zeros((2, len(queue)))
        values, categories = np.zeros((len(queue), len(start))), {}
        for at, node in enumerate(queue):
            if not isinstance(node, tuple):
                values[at] = node
                continue
            feature, split = check_integer("A tree's feature", node[0], 0, len(kinds) - 1), node[1]
            features[at], missing_left[at] = feature, split.missing_left
            thresholds[at] = split.threshold or 0.0
            if split.categories is not None:
                kinds[feature], categories[at] = Kind.CATEGORY, sorted(split.categories)
        built.append(Tree(features, thresholds, missing_left, categories, values, round=index))
    ensemble = Ensemble.of(built)
    predictor = Predictor(ensemble.arrays, kinds, start.astype(np.float64))
    return np.array(predictor.logits(Batch(matrix), ensemble.weights))
