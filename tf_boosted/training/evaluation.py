"""The loss and metrics of a model as it stands."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tf_boosted.data.encoding import EncodedTable
from tf_boosted.data.examples import Examples
from tf_boosted.data.table import Table
from tf_boosted.ensemble.averaging import prediction_weights
from tf_boosted.ensemble.state import State
from tf_boosted.ops.batch import blocks
from tf_boosted.training.plan import Plan

Logs = dict[str, Any]


def ensemble_logits(
    state: State, plan: Plan, table: Table, num_rounds: int | None = None
) -> np.ndarray:
    """float64 [rows, outputs]: the bias, the trees and any offsets."""
    encoded = EncodedTable(state.known.schema, table)
    weights = prediction_weights(state, plan.config, num_rounds)
    logits = np.empty((table.num_rows, len(state.bias)))
    for rows in blocks(table.num_rows):
        logits[rows] = state.predictor.logits(encoded.batch(rows), weights)
    offsets = plan.task.offsets(table, len(state.bias))
    return logits if offsets is None else logits + offsets


def evaluate(state: State, plan: Plan, batches: Iterable[Examples]) -> Logs:
    """The loss is as Keras reports it: the weighted sum over the number of examples."""
    spec = state.known.labels
    objective, scorecard = plan.objective(spec), plan.scorecard(spec)
    scorecard.reset()
    total_loss, count = 0.0, 0
    for examples in filter(len, batches):
        count += len(examples)
        if not len(examples := examples.labelled()):
            continue
        items = plan.task.items(examples, spec)
        logits = ensemble_logits(state, plan, items.table)
        total_loss += objective.total_loss(logits, items) * items.weight_unit
        scorecard.update(logits, items)
    total_loss, count = plan.team.sum([total_loss, count]).tolist()
    if not count:
        raise ValueError("There is nothing to evaluate: the data has no rows, or has been used up.")
    return {"loss": total_loss / count, **scorecard.results()}
