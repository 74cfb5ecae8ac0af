"""The head for proportional hazards, whose loss compares each event with all who outlast it."""

import weakref
from typing import NamedTuple

import numpy as np

from tf_boosted._native.losses import Derivatives, cox
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.calibration import BaselineHazard, frozen
from tf_boosted.heads.base import serializable
from tf_boosted.heads.objective import Objective
from tf_boosted.heads.survival import SurvivalHead

_MOST_STEPS = 2000  # Of a saved baseline.


class _InOrder(NamedTuple):
    """All workers' rows, by time."""

    order: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # In the user's units; empty if all are 1.
    own: np.ndarray  # Where each of this worker's rows is.

    @classmethod
    def of(cls, rows: EncodedRows, team: Team) -> "_InOrder":
        count = len(rows.labels)
        own = np.ones(count) if rows.weights is None else rows.weights.astype(np.float64)
        parts = team.gather((np.asarray(rows.labels), own * rows.weight_unit))
        labels, weights = map(np.concatenate, zip(*parts, strict=True))
        order, first = np.argsort(labels[:, 0], kind="stable"), team.span(count)[0]
        weights = weights[:0] if (weights == 1).all() else weights[order]
        return cls(order, labels[order], weights, np.argsort(order)[first : first + count])

    def derive(self, logits: np.ndarray, team: Team) -> tuple[Derivatives, np.ndarray]:
        scores = np.concatenate(team.gather(np.asarray(logits[:, 0], np.float64)))
        return cox(scores[self.order], self.labels, self.weights)


class CoxObjective(Objective):
    """Every worker derives all rows from their logits, and keeps its own."""

    is_heads_loss = logs_what_it_derives = spans_rows = True

    def __init__(self, team: Team) -> None:
        self._team = team
        self._sorted = weakref.WeakKeyDictionary[EncodedRows, _InOrder]()

    def derive(
        self, logits: np.ndarray, rows: EncodedRows, full_hessian: bool = False
    ) -> Derivatives:
        if rows not in self._sorted:
            self._sorted[rows] = _InOrder.of(rows, self._team)
        ordered = self._sorted[rows]
        (total, gradients, hessians, _), _ = ordered.derive(logits, self._team)
        own = total / rows.weight_unit if self._team.rank == 0 else 0.0
        return Derivatives(own, gradients[ordered.own], hessians[ordered.own])

    def settle(self, logits: np.ndarray, rows: EncodedRows) -> dict[str, np.ndarray]:
        raise ValueError(
            "CoxHead cannot be trained under parameter servers, whose workers take each row on its "
            "own. Use AFTHead, or MultiWorkerMirroredStrategy."
        )


@serializable
class CoxHead(SurvivalHead):
    """Cox's proportional hazards, with Efron's rule for tied times.

    Labels are `[rows, 2]`: a time, and 1 for an event or 0 if the row is censored. It predicts a
    relative hazard, so a higher value means an earlier event, and the logit is its logarithm.
    `fit` also estimates the baseline hazard, which `predict_survival` uses.

    Example:
        ```python
        head = tfbt.heads.CoxHead()
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    loss_name, risk_sign = "Cox partial likelihood", 1

    def objective(self, spec: LabelSpec, team: Team) -> Objective:
        return CoxObjective(team)

    def check_by_row(self, partner: str) -> None:
        raise ValueError(
            f"CoxHead and {partner} cannot be combined: its loss is not a sum over single rows. "
            "Use AFTHead."
        )

    def curve(
        self, logits: np.ndarray, rows: EncodedRows, team: Team, num_held_rows: int
    ) -> BaselineHazard:
        ordered = _InOrder.of(rows, team)
        _, log_hazards = ordered.derive(logits, team)
        events = np.flatnonzero((ordered.labels[:, 1] > 0) & np.isfinite(log_hazards))
        steps = events[np.unique(ordered.labels[events, 0], return_index=True)[1]]
        if len(steps) > _MOST_STEPS:  # Each then stands for an equal share of the events.
            steps = events[np.linspace(0, len(events) - 1, _MOST_STEPS).astype(int)]
        times, first = np.unique(ordered.labels[steps, 0], return_index=True)
        return BaselineHazard(num_held_rows, frozen(times), frozen(log_hazards[steps[first]]))
