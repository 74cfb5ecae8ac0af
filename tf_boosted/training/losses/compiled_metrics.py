"""The compiled metrics."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.keras_names import metric_group
from tf_boosted._compat.strategies import make_local
from tf_boosted._compat.tracing import graph_maker
from tf_boosted._util import callables
from tf_boosted.data import columns
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.links import SIGMOID
from tf_boosted.metrics import AUC, NDCG, AveragePrecision, CurveMetric, scored_answers
from tf_boosted.training.losses import conventions
from tf_boosted.training.settings import Settings

_BY_TASK = {
    "accuracy": (keras.metrics.BinaryAccuracy, keras.metrics.SparseCategoricalAccuracy),
    "crossentropy": (keras.metrics.BinaryCrossentropy, keras.metrics.SparseCategoricalCrossentropy),
}
_BY_TASK |= {"acc": _BY_TASK["accuracy"], "ce": _BY_TASK["crossentropy"]}
_OWN = {"ndcg": NDCG, "auc": AUC, "average_precision": AveragePrecision}
# Training metrics use about so many rows: on a million, AUC takes longer than the round.
METRIC_SAMPLE_ROWS = 1 << 14


def resolve_metric(given: Any, multi_class: bool) -> tuple[keras.metrics.Metric, Any]:
    """The metric, and the object whose conventions it follows."""
    if isinstance(given, str) and given.lower() in _BY_TASK:
        metric = _BY_TASK[given.lower()][multi_class](name=given)
    elif isinstance(given, str) and given.lower() in _OWN:
        metric = _OWN[given.lower()]()
    else:
        metric = keras.metrics.get(given)
    if isinstance(metric, keras.metrics.Metric):
        if isinstance(given, str):
            metric.name = given
        return metric, metric
    name = given if isinstance(given, str) else getattr(metric, "name", None) or metric.__name__
    return keras.metrics.MeanMetricWrapper(metric, name=name), metric


class CompiledMetrics:
    """Metrics over any number of batches on each worker, from `reset` to `results`."""

    def __init__(self, settings: Settings, spec: LabelSpec, team: Team) -> None:
        self._head = settings.head
        self._prelude = settings.prelude
        self._grouping = settings.grouping
        self._spec, self._dtype, self._team = spec, settings.dtype, team
        metrics, weighted_metrics = list(settings.metrics), settings.weighted_metrics
        if not metrics and not weighted_metrics:
            metrics = self._head.default_metrics()
        multi_class = bool(spec.classes) and spec.num_outputs > 1
        entries: dict[str, tuple[keras.metrics.Metric, Any, bool]] = {}
        for weighted, listed in ((False, metrics), (True, weighted_metrics)):
            for given in listed:
                metric, source = resolve_metric(given, multi_class)
                if weighted and metric.name in entries:
                    metric.name = f"weighted_{metric.name}"
                if metric.name in entries or metric.name == "loss":
                    raise ValueError(f"Two metrics are named {metric.name!r}. Rename one.")
                make_local(metric)
                entries[metric.name] = metric, source, weighted
        self._names = list(entries)
        # These are computed in NumPy from all the scores, and the others in one traced function.
        self._curves = {k: v for k, v in entries.items() if isinstance(v[0], CurveMetric)}
        self._entries = {k: v for k, v in entries.items() if k not in self._curves}
        self._answers: collections.deque[np.ndarray] = collections.deque()
        self._num_answers, self._most_answers = 0, math.inf
        self._metrics_fn = self._head.metrics_fn
        self._extras: dict[str, float] = {}  # The sums of metrics_fn's values over the rows.
        self._num_rows = 0
        self._fresh = True
        self._latest: dict[str, Any] = {}
        wrap = graph_maker(settings.run_eagerly)
        self._step, self._results_with = wrap(self._update), wrap(self._results_of)
        self.group = metric_group([metric for metric, _, _ in entries.values()])

    def __bool__(self) -> bool:
        return bool(self._names or self._metrics_fn)

    def reset(self, is_running: bool = False) -> None:
        """`is_running` if results are wanted after every batch. Curves then see the latest rows."""
        self._answers.clear()
        self._num_answers, self._most_answers = 0, METRIC_SAMPLE_ROWS if is_running else math.inf
        self._fresh, self._latest, self._extras, self._num_rows = True, {}, {}, 0

    def _update(
        self,
        fresh: tf.Tensor,
        logits: tf.Tensor,
        labels: tf.Tensor,
        weights: tf.Tensor,
        queries: tf.Tensor,
        features: tf.Tensor,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        spec = self._spec
        logits = self._grouping.example_logits(self._prelude.modify(logits, features, "eval"))
        if fresh:
            for metric, _, _ in self._entries.values():
                metric.reset_state()
        extras = {}
        for metric, source, weighted in self._entries.values():
            y_true, y_pred = conventions.keras_arguments(source, self._head, spec, labels, logits)
            if isinstance(metric, NDCG) and queries is not None:
                y_true = tf.concat([tf.cast(y_true, tf.float64), queries[:, None]], axis=1)
            metric.update_state(y_true, y_pred, sample_weight=weights if weighted else None)
        if self._metrics_fn is not None:
            weights = tf.ones_like(labels[:, 0]) if weights is None else weights
            arguments = labels, self._head.link(spec)(logits), weights[:, None]
            values = self._metrics_fn(*arguments[: callables.arity(self._metrics_fn, 3)])
            extras = {name: tf.reduce_mean(tf.cast(v, tf.float64)) for name, v in values.items()}
        return self._results(), extras

    def _results(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name, (metric, _, _) in self._entries.items():
            result = metric.result()
            results.update(result if isinstance(result, dict) else {name: result})
        return results

    def _variables(self) -> list[keras.Variable]:
        return [v for metric, _, _ in self._entries.values() for v in metric.variables]

    def _results_of(self, values: Sequence[tf.Tensor]) -> dict[str, Any]:
        """The results if the metrics' variables held these values."""
        variables = self._variables()
        own = [tf.identity(variable.value) for variable in variables]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        results = tf.nest.map_structure(tf.identity, self._results())
        for variable, value in zip(variables, own, strict=True):
            variable.assign(value)
        return results

    def _keep_answers(self, logits: np.ndarray, encoded: EncodedRows) -> None:
        spec, size = self._spec, self._grouping.rows_per_example
        if self._prelude.logits_modifier_function is not None:
            given = tf.constant(logits.astype(self._dtype))
            logits = self._prelude.modify(given, encoded.tensors, "eval").numpy()
        scores = self._grouping.example_logits(logits)
        labels = encoded.labels[::size]
        link = self._head.link(spec)
        if link is not SIGMOID:  # It keeps the order, but rounds confident scores into ties.
            scores = link(scores.astype(self._dtype))
        if spec.classes and spec.num_outputs > 1:
            labels = labels == np.arange(spec.num_outputs)
        weights = None if encoded.weights is None else encoded.weights[::size] * encoded.weight_unit
        self._answers.append(scored_answers(labels, scores, weights))
        self._num_answers += scores.size
        while self._num_answers - self._answers[0].shape[1] >= self._most_answers:
            self._num_answers -= self._answers.popleft().shape[1]

    def _areas(self) -> dict[str, float]:
        if not self._curves:
            return {}
        own = np.concatenate([np.empty((3, 0)), *self._answers], axis=1)
        weighed = np.concatenate(self._team.gather(own), axis=1)
        plain = np.vstack([weighed[:2], np.ones_like(weighed[0])])
        return {
            name: metric._of([weighed if weighted else plain])
            for name, (metric, _, weighted) in self._curves.items()
        }

    def update(self, logits: np.ndarray, encoded: EncodedRows) -> None:
        if self._curves and len(logits):
            self._keep_answers(logits, encoded)
        if not (self._entries or self._metrics_fn) or not len(logits):
            return
        size = self._grouping.rows_per_example
        weights = encoded.weights
        splits = encoded.group_splits if self._grouping.spans_examples else None
        with tf.device("/CPU:0"):
            results, extras = self._step(
                tf.constant(self._fresh),
                tf.constant(logits.astype(self._dtype)),
                tf.constant(encoded.labels[::size].astype(self._dtype)),
                None
                if weights is None
                else tf.constant(weights[::size] * encoded.weight_unit, self._dtype),
                None if splits is None else tf.constant(columns.rows_of(splits), tf.float64),
                encoded.tensors if self._prelude.logits_modifier_function else None,
            )
        self._fresh, self._latest = False, results
        self._num_rows += len(logits)
        for name, value in extras.items():
            self._extras[name] = self._extras.get(name, 0.0) + float(value) * len(logits)

    def _pooled(self) -> tuple[dict[str, Any], dict[str, float], int]:
        """As in Keras, a metric's variables are sums over the workers."""
        team = self._team
        own = [variable.numpy() for variable in self._variables()], self._extras, self._num_rows
        parts = [part for part in team.gather(own) if part[2]]
        latest = {}
        if self._num_rows:  # A metric that has seen no rows may not have made its variables.
            totals = [sum(values) for values in zip(*(part[0] for part in parts), strict=True)]
            with tf.device("/CPU:0"):
                found = self._results_with([tf.constant(total) for total in totals])
            latest = {name: np.asarray(value) for name, value in found.items()}
        if len(parts) < team.size:
            latest = max(team.gather(latest), key=len)
        extras = {name: sum(p[1][name] for p in parts) for part in parts[:1] for name in part[1]}
        return latest, extras, sum(part[2] for part in parts)

    def results(self) -> dict[str, Any]:
        latest, extras, num_rows = self._latest, self._extras, self._num_rows
        if (self._entries or self._metrics_fn) and self._team.size > 1:
            latest, extras, num_rows = self._pooled()
        latest = latest | self._areas()
        # A traced function returns its keys sorted; logs follow the order given to compile.
        names = dict.fromkeys([*(name for name in self._names if name in latest), *latest])
        values = {name: np.asarray(latest[name]) for name in names}
        logs = {name: v.item() if v.size == 1 else v for name, v in values.items()}
        return logs | {name: total / num_rows for name, total in extras.items()}
