"""Charts that hold a model's predictions against the labels."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf_boosted.ensemble.calibration import STANDARD_SURVIVAL, SurvivalCurve
from tf_boosted.explaining.charts import chart, legend_of

_BINS, _MOST_DOTS, _PLACES = 10, 1000, 20
_GUIDE = {"color": "0.5", "ls": ":"}
Chart = tuple[Callable[[Any], Any], str]  # What draws it, and its caption.


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """Labelled rows, none of which is without weight."""

    logits: np.ndarray
    predictions: np.ndarray
    labels: np.ndarray  # Encoded.
    weights: np.ndarray
    query_splits: np.ndarray | None


def _binned(by: np.ndarray, weights: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
    """The effective size of each of some bins of about equal size, and the means in them."""
    edges = np.quantile(by, np.arange(1, _BINS) / _BINS)
    bins = np.unique(np.searchsorted(edges, by), return_inverse=True)[1]
    totals = np.bincount(bins, weights)
    means = [np.bincount(bins, weights * each) / totals for each in (by, *values)]
    return [totals**2 / np.bincount(bins, weights**2), *means]


def _labelled(ax: Any, x: str, y: str) -> Any:
    ax.set(xlabel=x, ylabel=y)
    ax.grid(color="0.9")
    return ax


def _reliability(chances: np.ndarray, answers: np.ndarray, weights: np.ndarray, ax: Any) -> Any:
    ax, (sizes, predicted, seen) = chart(ax), _binned(chances, weights, answers)
    # Wilson's interval, which has a width even where a bin has no positive row.
    spare = 1.96**2 / sizes
    middle = (seen + spare / 2) / (1 + spare)
    half = np.sqrt(spare * np.maximum(seen * (1 - seen), 0) + spare**2 / 4) / (1 + spare)
    ends = [min(predicted.min(), seen.min()), max(predicted.max(), seen.max())]
    ax.plot(ends, ends, **_GUIDE)
    ax.vlines(predicted, middle - half, middle + half)
    ax.plot(predicted, seen, "o-")
    return _labelled(ax, "Predicted probability", "Observed share")


def _histogram(values: np.ndarray, weights: np.ndarray, label: str, ax: Any) -> Any:
    ax, (low, high) = chart(ax), np.quantile(values, [0.002, 0.998])
    margin = 1e-6 * max(abs(low), abs(high)) or 0.5
    edges = np.linspace(low - margin, high + margin, 41)
    ax.stairs(
        np.histogram(values.clip(low, high), edges, weights=weights)[0] / weights.sum(),
        edges,
        fill=True,
    )
    return _labelled(ax, label, "Share of rows")


def of_chances(found: Outcomes) -> list[Chart]:
    """Of several classes the likeliest is judged, and of several labels all together."""
    chances, answers, weights = found.predictions, found.labels, found.weights
    subject = "predicted probability"
    if answers.shape != chances.shape:
        answers, chances = chances.argmax(axis=1) == answers[:, 0], chances.max(axis=1)
        subject = "the probability of their likeliest class"
    weights = np.repeat(weights, chances.size // len(weights))
    chances, answers = chances.ravel().astype(np.float64), answers.ravel()
    return [
        (
            functools.partial(_reliability, chances, answers, weights),
            f"Rows in tenths by {subject}, with 95% intervals. A calibrated model's points lie "
            "on the dotted line.",
        ),
        (
            functools.partial(_histogram, chances, weights, "Predicted probability"),
            "How the probabilities are spread.",
        ),
    ]


def _residuals(predicted: np.ndarray, errors: np.ndarray, weights: np.ndarray, ax: Any) -> Any:
    ax, shown = chart(ax), np.random.default_rng(0).permutation(len(errors))[:_MOST_DOTS]
    ax.plot(predicted[shown], errors[shown], ".", color="C0", alpha=0.3, markeredgewidth=0)
    ax.axhline(0, **_GUIDE)
    lines = ax.plot(*_binned(predicted, weights, errors)[1:], "o-", color="C1")
    legend_of(ax, lines, ["Mean of each tenth"])
    return _labelled(ax, "Prediction", "Label minus prediction")


def of_values(found: Outcomes) -> list[Chart]:
    predicted = found.predictions[:, 0].astype(np.float64)
    errors, weights = found.labels[:, 0] - predicted, found.weights
    which = ", of the first label" * (found.labels.shape[1] > 1)
    return [
        (
            functools.partial(_residuals, predicted, errors, weights),
            f"Residuals{which}. The means of an unbiased model lie on the dotted line.",
        ),
        (
            functools.partial(_histogram, errors, weights, "Label minus prediction"),
            "How the residuals are spread. The outer bars hold the far tails too.",
        ),
    ]


def _coverage(levels: np.ndarray, is_below: np.ndarray, weights: np.ndarray) -> Chart:
    def draw(ax: Any) -> Any:
        ax, order = chart(ax), np.argsort(levels)
        ax.plot([0, 1], [0, 1], **_GUIDE)
        ax.plot(levels[order], np.average(is_below, 0, weights)[order], "o-")
        return _labelled(ax, "Quantile", "Share of labels at or below it")

    return draw, "The points of well predicted quantiles lie on the dotted line."


def of_quantiles(levels: Sequence[float], found: Outcomes) -> list[Chart]:
    own = np.resize(levels, found.predictions.shape[1])
    return [_coverage(own, found.labels <= found.predictions, found.weights)]


def of_normal(found: Outcomes) -> list[Chart]:
    scores = (found.labels - found.predictions[:, :1]) / found.predictions[:, 1:]
    points = np.linspace(-2.4, 2.4, 17)
    levels = STANDARD_SURVIVAL["normal"](-points)
    return [_coverage(levels, scores <= points, found.weights), of_values(found)[0]]


def _kaplan_meier(labels: np.ndarray, weights: np.ndarray, times: np.ndarray) -> np.ndarray:
    """NaN once no row is left."""
    moments, places = np.unique(labels[:, 0], return_inverse=True)
    at_risk = np.cumsum(np.bincount(places, weights)[::-1])[::-1]
    free = np.r_[1, np.cumprod(1 - np.bincount(places, weights * labels[:, 1]) / at_risk)]
    return np.where(times <= moments[-1], free[np.searchsorted(moments, times, "right")], np.nan)


def of_survival(curve: SurvivalCurve | None, risk_sign: int, found: Outcomes) -> list[Chart]:
    def draw(ax: Any) -> Any:
        ax, times = chart(ax), np.linspace(0, np.quantile(found.labels[:, 0], 0.99), 200)
        thirds, lines = np.array_split(np.argsort(risk_sign * found.logits[:, 0]), 3), []
        for index, rows in enumerate(filter(len, thirds)):
            seen = _kaplan_meier(found.labels[rows], found.weights[rows], times)
            lines += ax.plot(times, seen, color=f"C{index}", drawstyle="steps-post")
            if curve is not None:
                rows = rows[:: len(rows) // _MOST_DOTS + 1]
                means = np.average(
                    curve.survival(found.logits[rows], times), 0, found.weights[rows]
                )
                ax.plot(times, means, color=f"C{index}", ls="--")
        legend_of(ax, lines, ["Lowest risk", "Middle", "Highest risk"][: len(lines)])
        return _labelled(ax, "Time", "Share without an event")

    dashes = " Dashes are the predicted curves." * (curve is not None)
    return [(draw, f"Kaplan-Meier curves of the rows, in thirds by predicted risk.{dashes}")]


def of_ranking(found: Outcomes) -> list[Chart]:
    assert found.query_splits is not None
    sizes, grades = np.diff(found.query_splits), found.labels[:, 0]
    queries = np.repeat(np.arange(len(sizes)), sizes)
    places = np.arange(len(queries)) - found.query_splits[queries]

    def by_place(ax: Any) -> Any:
        ax, lines = chart(ax), []
        for scores, style in ((found.logits[:, 0], {"marker": "o"}), (grades, _GUIDE)):
            order = np.lexsort((grades, -scores, queries))
            weights = found.weights[order]
            means = np.bincount(places, weights * grades[order]) / np.bincount(places, weights)
            lines += ax.plot(np.arange(1, len(means) + 1)[:_PLACES], means[:_PLACES], **style)
        legend_of(ax, lines, ["The model's order", "The best order"])
        ax.locator_params(axis="x", integer=True)
        return _labelled(ax, "Place in the query's list", "Mean relevance")

    def by_score(ax: Any) -> Any:
        ax = chart(ax)
        ax.plot(*_binned(found.logits[:, 0], found.weights, grades)[1:], "o-")
        return _labelled(ax, "Score", "Mean relevance")

    return [
        (by_place, "How relevant the items are that each place gets."),
        (by_score, "Rows in tenths by score. Only the order within a query is trained."),
    ]
