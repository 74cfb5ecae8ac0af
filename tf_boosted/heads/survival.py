"""What the heads for a time until an event share."""

import math

import numpy as np
import tensorflow as tf

from tf_boosted.data import labels
from tf_boosted.data.columns import Column
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble import links
from tf_boosted.ensemble.calibration import SurvivalCurve
from tf_boosted.heads.base import MAX_LOG_STEP, Head


def check_events(rows: EncodedRows, team: Team) -> None:
    events = rows.labels[:, 1] if rows.weights is None else rows.labels[:, 1] * rows.weights
    if not team.any(events.any()):
        raise ValueError(
            "y has no events: every row is censored, so there is nothing to learn from. Its second "
            "column must be 1 where the event was seen."
        )


class SurvivalHead(Head):
    """Labels are `[rows, 2]`: a time, and 1 for an event at that time or 0 for none up to it."""

    step_limit = MAX_LOG_STEP
    risk_sign: int  # 1 if a higher logit means an earlier event, and otherwise -1.

    def declared(self) -> LabelSpec:
        return LabelSpec(1)

    def describe(self, y: Column) -> LabelSpec:
        return self.declared()

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        return labels.times_and_events(y)

    def are_valid(self, y: tf.Tensor) -> tf.Tensor:
        is_flag = tf.equal(y[:, 1], 0) | tf.equal(y[:, 1], 1)
        return tf.stack([(y[:, 0] >= 0) & (y[:, 0] < math.inf), is_flag], axis=1)

    def outcomes(self, y: np.ndarray) -> np.ndarray:
        return y[:, 1:]

    def check_compiled_loss(self) -> None:
        raise ValueError(
            f"{type(self).__name__} has a loss of its own. For another, use CustomLossHead."
        )

    def link(self, spec: LabelSpec) -> links.Link:
        return links.EXP

    def curve(
        self, logits: np.ndarray, rows: EncodedRows, team: Team, num_held_rows: int
    ) -> SurvivalCurve:
        """Fitted to these rows, which have events."""
        raise NotImplementedError
