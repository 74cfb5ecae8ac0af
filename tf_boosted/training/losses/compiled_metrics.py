"""The compiled metrics."""

import collections
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.keras_names import metric_group
from tf_boosted._compat.strategies import make_local
from tf_boosted._native.metrics import NativeMetric, measure
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.links import IDENTITY, SIGMOID
from tf_boosted.heads.base import Head
from tf_boosted.heads.survival import SurvivalHead
from tf_boosted.metrics import (
    AUC,
    NDCG,
    AveragePrecision,
    Concordance,
    CurveMetric,
    areas_of,
    scored_answers,
    timed_answers,
)
from tf_boosted.training.losses import conventions
from tf_boosted.training.losses.native_metrics import tally_of
from tf_boosted.training.losses.traced_metrics import Entry, Scored, TracedMetrics
from tf_boosted.training.settings import Settings

_BY_TASK = {
    "accuracy": (keras.metrics.BinaryAccuracy, keras.metrics.SparseCategoricalAccuracy),
    "crossentropy": (keras.metrics.BinaryCrossentropy, keras.metrics.SparseCategoricalCrossentropy),
}
_BY_TASK |= {"acc": _BY_TASK["accuracy"], "ce": _BY_TASK["crossentropy"]}
_OWN = {"ndcg": NDCG, "auc": AUC, "average_precision": AveragePrecision, "concordance": Concordance}
# Training metrics use about so many rows: on a million, AUC takes longer than the round.
METRIC_SAMPLE_ROWS = 1 << 14
Measured = tuple[dict[str, Any], np.ndarray]  # Results, and the sums that `hold` takes.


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


def check_metric(metric: keras.metrics.Metric, source: Any, head: Head) -> None:
    is_ours = type(metric).__module__.startswith("tf_boosted.")
    if not isinstance(head, SurvivalHead):
        if isinstance(metric, Concordance):
            raise ValueError("Concordance is for times and events. Use CoxHead or AFTHead.")
    elif (is_ours or conventions.builtin_name(source)) and not isinstance(metric, Concordance):
        raise ValueError(
            f"The metric {metric.name!r} would take censored times for true ones. Use "
            "'concordance', or a function of your own."
        )


def _entries(settings: Settings, spec: LabelSpec) -> dict[str, Entry]:
    metrics, weighted_metrics = list(settings.metrics), settings.weighted_metrics
    if not metrics and not weighted_metrics:
        metrics = settings.head.default_metrics()
    entries: dict[str, Entry] = {}
    for weighted, listed in ((False, metrics), (True, weighted_metrics)):
        for given in listed:
            metric, source = resolve_metric(given, bool(spec.classes) and spec.num_outputs > 1)
            if weighted and metric.name in entries:
                metric.name = f"weighted_{metric.name}"
            if metric.name in entries or metric.name == "loss":
                raise ValueError(f"Two metrics are named {metric.name!r}. Rename one.")
            make_local(metric)
            entries[metric.name] = Entry(metric, source, weighted)
    return entries


class CompiledMetrics:
    """Metrics over any number of batches on each worker, from `reset` to `results`.

    There are three sorts: tallies, whose native sums add up; exact curves, which need all of the
    scores at once; and the rest, which are traced.
    """

    def __init__(self, settings: Settings, spec: LabelSpec, team: Team) -> None:
        self._settings, self._spec, self._team = settings, spec, team
        entries = _entries(settings, spec)
        self._names = list(entries)
        self.group = metric_group([entry.metric for entry in entries.values()])
        tallies = {name: tally_of(*entry, settings, spec) for name, entry in entries.items()}
        self._tallies = {name: tally for name, tally in tallies.items() if tally is not None}
        self._curves = {
            name: metric._native(weighted)
            for name, (metric, _, weighted) in entries.items()
            if isinstance(metric, CurveMetric)
        }
        others = {k: v for k, v in entries.items() if k not in self._tallies | self._curves}
        self._traced = TracedMetrics(others, settings, spec, team)
        self._summed = [tally.native for tally in self._tallies.values()]
        self._ends = np.cumsum([metric.size for metric in self._summed], dtype=int)
        self._weighted = np.repeat([m.weighted for m in self._summed], np.diff([0, *self._ends]))
        self._answers: collections.deque[np.ndarray] = collections.deque()
        self._unpublished: np.ndarray | None = None
        self.reset()

    def __bool__(self) -> bool:
        return bool(self._names or self._traced)

    def reset(self, is_running: bool = False) -> None:
        """`is_running` if results are wanted after every batch. Curves then see the latest rows."""
        self._answers.clear()
        self._num_answers, self._most_answers = 0, METRIC_SAMPLE_ROWS if is_running else math.inf
        self._sums = np.zeros(len(self._weighted))
        self._traced.reset()

    def _scored(self, logits: np.ndarray, encoded: EncodedRows) -> Scored:
        prelude, grouping = self._settings.prelude, self._settings.grouping
        if prelude.logits_modifier_function is not None:
            given = tf.constant(logits.astype(self._settings.dtype))
            logits = np.asarray(prelude.modify(given, encoded.tensors, "eval"))
        size, weights = grouping.rows_per_example, encoded.weights
        return Scored(
            grouping.example_logits(logits),
            encoded.labels[::size],
            None if weights is None else weights[::size],
            encoded.weight_unit,
            encoded.group_splits if grouping.spans_examples else None,
        )

    def _keep_answers(self, rows: Scored) -> None:
        spec, scores, labels = self._spec, rows.logits, rows.labels
        head, link = self._settings.head, self._settings.head.link(spec)
        weights = None if rows.weights is None else rows.weights * np.float64(rows.weight_unit)
        if isinstance(head, SurvivalHead):
            self._answers.append(timed_answers(labels, scores * head.risk_sign, weights))
        else:
            # A sigmoid keeps the order, but rounds confident scores into ties.
            if link not in (SIGMOID, IDENTITY):
                scores = head.for_keras_metric(link(scores.astype(self._settings.dtype)))
            if spec.classes and spec.num_outputs > 1:
                labels = labels == np.arange(spec.num_outputs)
            self._answers.append(scored_answers(labels, scores, weights))
        self._num_answers += scores.size
        while self._num_answers - self._answers[0].shape[1] >= self._most_answers:
            self._num_answers -= self._answers.popleft().shape[1]

    def _in_weights(self, sums: np.ndarray, weight_unit: float) -> np.ndarray:
        return sums if weight_unit == 1 else sums * np.where(self._weighted, weight_unit, 1)

    def update(self, logits: np.ndarray, encoded: EncodedRows) -> None:
        if not self or not len(logits):
            return
        rows = self._scored(logits, encoded)
        if self._summed:
            sums = measure(self._summed, rows.logits, rows.labels, rows.weights, rows.query_splits)
            self._sums = self._sums + self._in_weights(sums, rows.weight_unit)
        if self._curves:
            self._keep_answers(rows)
        if self._traced:
            self._traced.update(rows)

    def _tallied(self, sums: np.ndarray) -> dict[str, Any]:
        """In float32, as Keras gives them."""
        parts = zip(self._tallies.items(), np.split(sums, self._ends, axis=-1), strict=False)
        return {name: t.result(own).astype(np.float32).tolist() for (name, t), own in parts}

    def results(self) -> dict[str, Any]:
        found = self._traced.results()
        if self._summed:
            self.hold(sums := self._team.sum(self._sums))
            found |= self._tallied(sums)
        if self._curves:
            own = np.concatenate(self._answers or [np.empty((0, 0))], axis=1)
            areas = areas_of(list(self._curves.values()), self._team.gather(own))
            found |= zip(self._curves, areas.tolist(), strict=True)
        return {name: found.pop(name) for name in self._names if name in found} | found

    def for_booster(self) -> list[NativeMetric] | None:
        """All of the metrics, if a booster can measure them from its own logits and labels."""
        is_ordered = self._settings.head.link(self._spec) in (SIGMOID, IDENTITY)
        if self._traced or not self._settings.is_direct or (self._curves and not is_ordered):
            return None
        return [*self._summed, *self._curves.values()]

    def of_rounds(self, values: np.ndarray, weight_unit: float) -> list[Measured]:
        """From what a booster measured, [rounds, values]."""
        size = len(self._weighted)
        sums, areas = self._in_weights(values[:, :size], weight_unit), values[:, size:]
        found = self._tallied(sums) | dict(zip(self._curves, areas.T.tolist(), strict=True))
        return [({name: found[name][i] for name in self._names}, own) for i, own in enumerate(sums)]

    def hold(self, sums: np.ndarray) -> None:
        """Notes the tallies' latest sums, for `publish`."""
        self._unpublished = sums

    def publish(self) -> None:
        """Gives the Keras objects the state behind the latest results. That is slow for a round."""
        sums, self._unpublished = self._unpublished, None
        if sums is not None:
            for tally, own in zip(self._tallies.values(), np.split(sums, self._ends), strict=False):
                tally.publish(own)
