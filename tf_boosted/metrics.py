"""Metrics that Keras lacks, or only approximates."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_boosted._compat.keras_names import higher_is_better
from tf_boosted._native.metrics import Kind, NativeMetric, measure
from tf_boosted._util.checks import check_optional_integer

__all__ = ["AUC", "NDCG", "AveragePrecision", "Concordance"]


def scored_answers(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None) -> np.ndarray:
    """[(is positive, score, weight), answers], from labels and scores of one size."""
    scores = np.asarray(scores, np.float64)
    if np.size(labels) != scores.size:
        raise ValueError(
            f"The metric needs a label for each score, but their shapes are {np.shape(labels)} "
            f"and {scores.shape}."
        )
    weights = np.ravel(1.0 if weights is None else weights)
    each = np.repeat(weights, scores.size // max(len(weights), 1))
    return np.stack([np.ravel(labels) != 0, scores.ravel(), each])


def timed_answers(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None) -> np.ndarray:
    """[(time, event, score, weight), rows]."""
    labels = np.asarray(labels, np.float64)
    if labels.shape != (np.size(scores), 2):
        raise ValueError(
            "Concordance needs a time and an event flag for each score, but their shapes are "
            f"{labels.shape} and {np.shape(scores)}."
        )
    return np.vstack([labels.T, scored_answers(labels[:, 1], scores, weights)[1:]])


def areas_of(curves: Sequence[NativeMetric], answers: Iterable[np.ndarray]) -> np.ndarray:
    if not (parts := [part for part in answers if part.size]):
        return np.zeros(len(curves))
    *labels, scores, weights = np.concatenate(parts, axis=1)
    shares = weights / (weights.max() or 1)
    return measure(curves, scores[:, None], np.column_stack(labels), shares)


class CurveMetric(keras.metrics.Metric):
    """Its state grows with the rows, so it is kept in NumPy and not in variables."""

    _kind: Kind
    _answers_of = staticmethod(scored_answers)

    def __init__(self, name: str, dtype: Any) -> None:
        super().__init__(name=name, dtype=dtype)
        higher_is_better(self)
        self._answers: collections.deque[np.ndarray] = collections.deque()  # Keras tracks lists.

    def _native(self, weighted: bool) -> NativeMetric:
        return NativeMetric(self._kind, weighted=weighted)

    def _area(self) -> np.ndarray:
        return areas_of([self._native(weighted=True)], self._answers)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        given = (y_true, y_pred, 1.0 if sample_weight is None else sample_weight)
        tensors = [tf.cast(keras.ops.convert_to_tensor(part), tf.float64) for part in given]
        tf.numpy_function(
            lambda *parts: self._answers.append(self._answers_of(*parts)), tensors, []
        )

    def result(self) -> tf.Tensor:
        area = tf.numpy_function(self._area, [], tf.float64)
        return tf.cast(tf.reshape(area, []), self.dtype)

    def reset_state(self) -> None:
        self._answers.clear()


@keras.saving.register_keras_serializable("tf_boosted")
class AUC(CurveMetric):
    """The exact area under the ROC curve, which `metrics=["auc"]` also gives.

    `keras.metrics.AUC` counts at 200 even thresholds, and so is far out where a label is rare.
    This one keeps every score until it is reset. Several outputs or classes are pooled, as one
    list of yes-or-no answers. Without both answers the result is 0.

    Args:
        name: Its name in the logs.
        dtype: The type of its result.

    Example:
        ```python
        print(float(tfbt.metrics.AUC()([0, 1, 1], [0.2, 0.1, 0.9])))
        ```
    """

    _kind = Kind.AUC

    def __init__(self, name: str = "auc", dtype: Any = None) -> None:
        super().__init__(name, dtype)


@keras.saving.register_keras_serializable("tf_boosted")
class AveragePrecision(CurveMetric):
    """The mean, over the positive rows, of the precision at each one's score.

    Its name as a string is `"average_precision"`.
    It is exact, and pools several outputs, as `AUC` does. Without a positive row the result is 0.

    Args:
        name: Its name in the logs.
        dtype: The type of its result.

    Example:
        ```python
        print(float(tfbt.metrics.AveragePrecision()([0, 1, 1], [0.2, 0.1, 0.9])))
        ```
    """

    _kind = Kind.AVERAGE_PRECISION

    def __init__(self, name: str = "average_precision", dtype: Any = None) -> None:
        super().__init__(name, dtype)


@keras.saving.register_keras_serializable("tf_boosted")
class Concordance(CurveMetric):
    """Harrell's C: the share of pairs of rows whose events the scores put in the right order.

    Its name as a string is `"concordance"`.
    `y_true` is `[rows, 2]`: a time, and 1 for an event or 0 if the row is censored. A pair counts
    if one row's event came while the other was still free of it. Tied scores count half, a pair
    weighs the product of its rows' weights, and without any pair the result is 0. In a model, the
    head says what a high score means. On its own, the metric takes it for an early event.

    Args:
        name: Its name in the logs.
        dtype: The type of its result.

    Example:
        ```python
        print(float(tfbt.metrics.Concordance()(np.array([[2.0, 1], [5, 0]]), [0.9, 0.1])))
        ```
    """

    _answers_of = staticmethod(timed_answers)

    def __init__(self, name: str = "concordance", dtype: Any = None) -> None:
        super().__init__(name, dtype)

    def _native(self, weighted: bool) -> NativeMetric:
        return NativeMetric(Kind.CONCORDANCE, weighted=weighted, parameter=1)


@keras.saving.register_keras_serializable("tf_boosted")
class NDCG(keras.metrics.Mean):
    """Normalised discounted cumulative gain over the top `k` places, averaged over queries.

    A ranker with `query_column` supplies the queries. On its own the metric takes `y_true` of
    shape `[rows, 2]`: the relevance and a query number. An item's gain is `2 ** relevance - 1`.
    Tied scores count in the worst order, and a query with nothing relevant scores 1.

    Args:
        k: The number of places that count.
        name: Its name in the logs.
        dtype: The type of its result.

    Example:
        ```python
        ranker = tfbt.GradientBoostedDecisionTreeRanker(query_column="query")
        ranker.compile(metrics=[tfbt.metrics.NDCG(k=5)])
        ```
    """

    def __init__(self, k: int | None = 10, name: str = "ndcg", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.k = check_optional_integer("k", k, 1)
        higher_is_better(self)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        y_true = tf.cast(y_true, tf.float64)
        if y_true.shape.rank != 2 or y_true.shape[1] != 2:
            raise ValueError(
                "NDCG needs each row's relevance and query: use a ranker with query_column, or "
                f"pass y_true of shape [rows, 2]. Received {y_true.shape}."
            )
        gains, scores = 2 ** y_true[:, 0] - 1, tf.cast(tf.reshape(y_pred, [-1]), tf.float64)
        distinct, queries = tf.unique(y_true[:, 1])
        ideal = self._discounted_gains(gains, gains, queries)
        reached = self._discounted_gains(gains, scores, queries)
        if sample_weight is not None:
            sample_weight = tf.reshape(tf.cast(sample_weight, tf.float64), [-1])
            sample_weight = tf.math.unsorted_segment_mean(sample_weight, queries, tf.size(distinct))
        super().update_state(
            tf.where(ideal > 0, reached / ideal, tf.ones_like(ideal)), sample_weight
        )

    def _discounted_gains(
        self, gains: tf.Tensor, scores: tf.Tensor, queries: tf.Tensor
    ) -> tf.Tensor:
        order = tf.range(tf.size(gains))
        for key in (gains, -scores, queries):
            order = tf.gather(order, tf.argsort(tf.gather(key, order), stable=True))
        queries = tf.gather(queries, order)
        places = tf.cast(tf.range(tf.size(queries)) - tf.searchsorted(queries, queries), tf.float64)
        discounted = tf.gather(gains, order) / tf.math.log(places + 2)
        if self.k is not None:
            discounted *= tf.cast(places < self.k, tf.float64)
        return tf.math.segment_sum(discounted, queries)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "k": self.k}
