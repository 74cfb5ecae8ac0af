"""The metrics that TensorFlow has to compute, in one traced function."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.tracing import graph_maker
from tf_boosted._util import callables
from tf_boosted.data import columns
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.metrics import NDCG
from tf_boosted.training.losses import conventions
from tf_boosted.training.settings import Settings


class Entry(NamedTuple):
    metric: keras.metrics.Metric
    source: Any  # The object whose conventions it follows.
    weighted: bool


class Scored(NamedTuple):
    """A row for each example, with the logits that the head sees."""

    logits: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None  # In units of `weight_unit`.
    weight_unit: float
    query_splits: np.ndarray | None


class TracedMetrics:
    """With the head's `metrics_fn`, whose values are averaged over the rows."""

    def __init__(
        self, entries: Mapping[str, Entry], settings: Settings, spec: LabelSpec, team: Team
    ) -> None:
        self._entries, self._head, self._spec, self._team = entries, settings.head, spec, team
        self._dtype, self._metrics_fn = settings.dtype, settings.head.metrics_fn
        wrap = graph_maker(settings.run_eagerly)
        if self:
            self._step, self._results_with = wrap(self._update), wrap(self._results_of)
        self.reset()

    def __bool__(self) -> bool:
        return bool(self._entries or self._metrics_fn)

    def reset(self) -> None:
        self._latest: dict[str, Any] = {}
        self._extras: dict[str, float] = {}  # The sums of metrics_fn's values over the rows.
        self._num_rows = 0

    def _update(
        self,
        fresh: tf.Tensor,
        logits: tf.Tensor,
        labels: tf.Tensor,
        weights: tf.Tensor,
        queries: tf.Tensor,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        spec = self._spec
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

    def update(self, rows: Scored) -> None:
        weights, splits = rows.weights, rows.query_splits
        with tf.device("/CPU:0"):
            self._latest, extras = self._step(
                tf.constant(not self._num_rows),
                tf.constant(rows.logits.astype(self._dtype)),
                tf.constant(rows.labels.astype(self._dtype)),
                None if weights is None else tf.constant(weights * rows.weight_unit, self._dtype),
                None if splits is None else tf.constant(columns.rows_of(splits), tf.float64),
            )
        self._num_rows += len(rows.logits)
        for name, value in extras.items():
            self._extras[name] = self._extras.get(name, 0.0) + float(value) * len(rows.logits)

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
        if self and self._team.size > 1:
            latest, extras, num_rows = self._pooled()
        values = {name: np.asarray(value) for name, value in latest.items()}
        logs = {name: v.item() if v.size == 1 else v for name, v in values.items()}
        return logs | {name: total / num_rows for name, total in extras.items()}
