"""Ranks the errors of held-out rows, for split conformal intervals."""

import dataclasses

import numpy as np

from tf_boosted.ensemble.calibration import Intervals, frozen
from tf_boosted.heads.base import Head

_MOST_RANKS = 1000
# Added to every half-width, as a share of the mean error, since quantiles may coincide.
_QUANTILE_ALLOWANCE = 0.05


def _at_ranks(scores: np.ndarray, weights: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """[ranks, labels], from the lowest. A row counts as many times as it weighs."""
    order = np.argsort(scores, axis=0, kind="stable")
    found = [
        own[rows[np.searchsorted(np.cumsum(weights[rows])[:-1], ranks - 1e-6)]]
        for own, rows in zip(scores.T, order.T, strict=True)
    ]
    return np.transpose(found)


def intervals(
    head: Head, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> Intervals:
    """The weights have a mean of 1."""
    blank = Intervals(len(labels), *head.interval_form())
    centres, spreads = blank.centres_and_spreads(np, predictions)
    if blank.form == "quantiles":
        labels = labels[:, :1]
        typical = np.average(np.maximum(spreads, np.abs(labels - centres))[:, 0], weights=weights)
        blank = dataclasses.replace(blank, parameter=_QUANTILE_ALLOWANCE * float(typical) or 1.0)
        centres, spreads = blank.centres_and_spreads(np, predictions)
    if labels.shape != centres.shape:
        raise ValueError(
            f"Intervals need a prediction for each label, but the model has {centres.shape[1]} "
            f"outputs and y has {labels.shape[1]} columns."
        )
    scores, half = (labels - centres) / spreads, (len(labels) + 1) // 2
    if not np.isfinite(scores).all():
        raise ValueError("Some predictions for these rows overflow, so they give no intervals.")
    ranks = np.arange(1, half + 1)
    if half > _MOST_RANKS:
        ranks = np.unique(np.geomspace(1, half, 2 * _MOST_RANKS).round().astype(int))
    lows, highs = _at_ranks(scores, weights, ranks), -_at_ranks(-scores, weights, ranks)
    return dataclasses.replace(blank, ranks=frozen(ranks), lows=frozen(lows), highs=frozen(highs))
