"""The Keras metrics that the op library computes, and their results from its sums."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from tf_boosted._native.library import assign
from tf_boosted._native.metrics import LINKS, Kind, NativeMetric
from tf_boosted.data.labels import LabelSpec
from tf_boosted.metrics import NDCG
from tf_boosted.training.losses import conventions
from tf_boosted.training.settings import Settings

_OF_VALUES = {
    "meanabsoluteerror": Kind.ABSOLUTE_ERROR,
    "meansquarederror": Kind.SQUARED_ERROR,
    "rootmeansquarederror": Kind.SQUARED_ERROR,
    "binaryaccuracy": Kind.BINARY_ACCURACY,
    "binarycrossentropy": Kind.BINARY_LOG_LOSS,
    "precision": Kind.COUNTS_AT_THRESHOLD,
    "recall": Kind.COUNTS_AT_THRESHOLD,
    "auc": Kind.COUNTS_AT_EVEN_THRESHOLDS,
}
_OF_CLASSES = {
    "categoricalaccuracy": Kind.CLASS_ACCURACY,
    "topkcategoricalaccuracy": Kind.CLASS_IN_TOP_K,
    "categoricalcrossentropy": Kind.CLASS_LOG_LOSS,
}
# With any other value of one of these, or with a setting that is not known here, Keras is used.
_PLAIN: dict[str, Any] = {
    **dict.fromkeys(("top_k", "class_id", "num_labels", "label_weights", "ignore_class")),
    **{"multi_label": False, "from_sorted_ids": False, "label_smoothing": 0, "axis": -1},
    **{"summation_method": "interpolation", "dtype": "float32"},
}
_UNDERSTOOD = {"name", "from_logits", "threshold", "thresholds", "num_thresholds", "curve", "k"}
_COUNTS = ("true_positives", "false_positives", "true_negatives", "false_negatives")
_MOST_THRESHOLDS = 1 << 16


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below != 0)


def _mean(sums: np.ndarray) -> np.ndarray:
    return _ratio(sums[..., 0], sums[..., 1])


def _four_counts(sums: np.ndarray) -> np.ndarray:
    return sums.reshape(*sums.shape[:-1], 4, -1).swapaxes(0, -2)


def _roc_area(sums: np.ndarray) -> np.ndarray:
    hits, alarms, passes, misses = _four_counts(sums)
    pairs = ((alarms[..., :-1] - alarms[..., 1:]) * (hits[..., 1:] + hits[..., :-1])).sum(axis=-1)
    positives, negatives = hits[..., 0] + misses[..., 0], alarms[..., 0] + passes[..., 0]
    return _ratio(np.asarray(pairs / 2), positives * negatives)


def _precision_area(sums: np.ndarray) -> np.ndarray:
    """Between two thresholds, the true positives are taken to be linear in all positives."""
    hits, alarms, _, misses = _four_counts(sums)
    called, gained = hits + alarms, -np.diff(hits)
    slope, growth = _ratio(gained, -np.diff(called)), _ratio(called[..., :-1], called[..., 1:])
    start = hits[..., 1:] - slope * called[..., 1:]
    areas = slope * (gained + start * np.log(np.where(growth > 0, growth, 1)))
    return _ratio(areas.sum(axis=-1), hits[..., 0] + misses[..., 0])


_RESULTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rootmeansquarederror": lambda sums: np.sqrt(_mean(sums)),
    "precision": lambda sums: _ratio(sums[..., 0], sums[..., 0] + sums[..., 1]),
    "recall": lambda sums: _ratio(sums[..., 0], sums[..., 0] + sums[..., 3]),
    "ROC": _roc_area,
    "PR": _precision_area,
}


class Tally(NamedTuple):
    """A Keras metric, and what stands in for it."""

    metric: keras.metrics.Metric
    native: NativeMetric
    result: Callable[[np.ndarray], np.ndarray]  # From sums along the last axis.

    def publish(self, sums: np.ndarray) -> None:
        """Leaves the Keras object as its own `update_state` would have."""
        names = ("total", "count") if len(sums) == 2 else _COUNTS
        for name, values in zip(names, sums.reshape(len(names), -1), strict=True):
            if (variable := getattr(self.metric, name, None)) is not None:
                assign(variable, values.reshape(variable.shape))


def _parameter(kind: Kind, given: dict[str, Any]) -> float | None:
    """None if the settings are beyond the native metric."""
    if any(v != _PLAIN[k] if k in _PLAIN else k not in _UNDERSTOOD for k, v in given.items()):
        return None
    thresholds = given.get("thresholds")
    if kind == Kind.COUNTS_AT_EVEN_THRESHOLDS:
        count = given["num_thresholds"]
        is_plain = thresholds is None and given["curve"] in _RESULTS
        return count if is_plain and 3 <= count <= _MOST_THRESHOLDS else None
    if kind == Kind.COUNTS_AT_THRESHOLD:
        return 0.5 if thresholds is None else thresholds if isinstance(thresholds, float) else None
    return given.get("k", 5) if kind == Kind.CLASS_IN_TOP_K else given.get("threshold", 0.5)


def tally_of(
    metric: keras.metrics.Metric, source: Any, weighted: bool, settings: Settings, spec: LabelSpec
) -> Tally | None:
    """None unless the op library gives just what Keras would. `source` is what the user gave."""
    link, name = settings.head.link(spec).name, conventions.builtin_name(source)
    if settings.dtype != "float32" or metric.dtype != "float32":
        return None
    if type(metric) is NDCG and settings.grouping.spans_examples and link == "identity":
        return Tally(metric, NativeMetric(Kind.NDCG, link, weighted, metric.k or 0), _mean)
    if link == "softmax":
        kind = _OF_CLASSES.get(name.removeprefix("sparse"))
    else:
        kind = _OF_VALUES.get(name) if link in LINKS else None
    given = conventions.settings_of(source)
    if kind is None or (parameter := _parameter(kind, given)) is None:
        return None
    if link == "softmax":
        link = "identity"
    elif given.get("from_logits"):
        link = "sigmoid"
    elif kind >= Kind.BINARY_LOG_LOSS and link != "sigmoid":
        return None
    result = _RESULTS.get(given.get("curve", name), _mean)
    return Tally(metric, NativeMetric(kind, link, weighted, parameter), result)
