"""Judges a model on labelled rows for its report, by the measures that suit its task."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tf_boosted.data.examples import Examples
from tf_boosted.ensemble.calibration import Intervals, SurvivalCurve
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining.perturbation import Subject
from tf_boosted.explaining.report import checks
from tf_boosted.explaining.report.page import Findings
from tf_boosted.heads import MultiLabelHead, NormalHead, QuantileHead
from tf_boosted.heads.survival import SurvivalHead
from tf_boosted.metrics import NDCG
from tf_boosted.training.evaluation import evaluate, with_network
from tf_boosted.training.losses.compiled_metrics import resolve_metric
from tf_boosted.training.run import Run

_ERRORS = ["root_mean_squared_error", "mean_absolute_error"]
_COVERAGE = 0.9


class Task(NamedTuple):
    name: str
    metrics: list[Any]
    checks_title: str
    checks: Callable[[checks.Outcomes], list[checks.Chart]]


def task_of(run: Run, model: TrainedModel) -> Task:
    head, grouping, is_single = run.head, run.settings.grouping, model.labels.num_outputs == 1
    if grouping.spans_examples:
        cutoffs = [NDCG(k, name=f"ndcg_at_{k}") for k in (1, 5, 10)]
        return Task("ranking of lists", cutoffs, "Ranking", checks.of_ranking)
    if head.has_classes:
        metrics = ["accuracy", *["auc", "average_precision"] * is_single]
        task = Task("classification", metrics, "Calibration", checks.of_chances)
    elif isinstance(head, MultiLabelHead):
        task = Task("multi-label classification", ["accuracy"], "Calibration", checks.of_chances)
    elif isinstance(head, SurvivalHead):
        curve = model.calibration if isinstance(model.calibration, SurvivalCurve) else None
        draw = functools.partial(checks.of_survival, curve, head.risk_sign)
        task = Task("time to an event", ["concordance"], "Calibration", draw)
    elif isinstance(head, QuantileHead):
        draw = functools.partial(checks.of_quantiles, head.quantiles)
        task = Task(f"quantiles {', '.join(map(str, head.quantiles))}", [], "Calibration", draw)
    elif isinstance(head, NormalHead):
        task = Task("regression with a deviation", _ERRORS, "Calibration", checks.of_normal)
    else:
        task = Task("regression", _ERRORS, "Residuals", checks.of_values)
    return task._replace(name="ranking of pairs") if grouping.is_relative else task


def _interval_logs(fitted: Intervals, found: checks.Outcomes) -> dict[str, float]:
    if fitted.num_rows + 1 < round(2 / (1 - _COVERAGE)):
        return {}
    ends = fitted.around(np, found.predictions, _COVERAGE).reshape(len(found.labels), -1, 2)
    low, high, labels = ends[:, :, 0], ends[:, :, 1], found.labels[:, : ends.shape[1]]
    by_row = {"share inside": (low <= labels) & (labels <= high), "mean width": high - low}
    return {
        f"{_COVERAGE:.0%} interval, {name}": float(np.average(own.mean(axis=1), 0, found.weights))
        for name, own in by_row.items()
    }


def _kind_of(metric: Any) -> type | None:
    """The same for two names of one metric."""
    return type(resolve_metric(metric, multi_class=False)[0]) if isinstance(metric, str) else None


def assess(run: Run, model: TrainedModel, given: Examples) -> Findings:
    """`given` has the user's own columns."""
    run, examples = run.alone(), given.without_zero_weights()
    if not len(examples):
        raise ValueError("x has no rows, or none of any weight.")
    settings, state, task = run.settings, run.store.state, task_of(run, model)
    table = settings.without_network().encode(examples, model.labels).table
    examples = with_network(run, examples)
    rows, each = settings.encode(examples, model.labels), settings.grouping.rows_per_example
    logits = settings.grouping.example_logits(model.logits(rows.table))
    weights = np.ones(len(logits)) if rows.weights is None else rows.weights[::each].astype(float)
    predictions = run.head.link(model.labels)(logits)
    found = checks.Outcomes(logits, predictions, rows.labels[::each], weights, rows.group_splits)
    logs = evaluate(state, run, [with_network(run, given)])
    if task.checks is checks.of_values and predictions.shape != found.labels.shape:
        return Findings(Subject.of(model, table), logs, len(given))
    alike = (*settings.weighted_metrics, *(settings.metrics if rows.weights is None else ()))
    compiled = {*map(_kind_of, alike)} - {None}
    others = tuple(metric for metric in task.metrics if _kind_of(metric) not in compiled)
    usual = run.with_settings(metrics=(), weighted_metrics=others)
    logs |= {k: v for k, v in evaluate(state, usual, [examples]).items() if k not in logs}
    if isinstance(model.calibration, Intervals):
        logs |= _interval_logs(model.calibration, found)
    drawn = task.checks(found) if np.isfinite(predictions).all() else []
    return Findings(Subject.of(model, table), logs, len(given), task.checks_title, drawn)
