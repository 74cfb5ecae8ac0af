"""What `calibrate` fits, for each kind of model."""

from collections.abc import Iterable

import numpy as np

from tf_boosted.data.examples import Examples
from tf_boosted.ensemble.calibration import Calibration
from tf_boosted.heads.classes import MultiLabelHead
from tf_boosted.heads.survival import SurvivalHead, check_events
from tf_boosted.training.calibration import conformal, probabilities
from tf_boosted.training.evaluation import Scores
from tf_boosted.training.run import Run

_NO_ROWS = "calibrate needs rows, but x has none, or none of any weight."


def gives_probabilities(run: Run) -> bool:
    return run.head.has_classes or isinstance(run.head, MultiLabelHead)


def _check_model(run: Run) -> None:
    if run.settings.grouping.is_relative:
        raise ValueError("A ranker's scores only order rows, so there is nothing to calibrate.")
    is_modified = run.settings.prelude.logits_modifier_function is not None
    if is_modified and gives_probabilities(run):
        raise ValueError(
            "calibrate rescales the logits of the trees, which logits_modifier_function would "
            "change again. Calibrate the probabilities outside the model."
        )


def calibration_on(run: Run, batches: Iterable[Examples]) -> Calibration:
    """From the rows of all workers. Any earlier calibration plays no part."""
    _check_model(run)
    state, head, team = run.store.state.with_calibration(None), run.head, run.team
    model, parts = run.trained(state), []
    for examples in filter(len, map(Examples.without_zero_weights, batches)):
        rows = run.settings.encode(examples, model.labels)
        parts.append(Scores(model.logits(rows.table), rows).bare())
    if not team.any(parts):
        raise ValueError(_NO_ROWS)
    if isinstance(head, SurvivalHead):
        scores = Scores.of_events(parts)
        check_events(scores.rows, team)
        return head.curve(*scores, team, team.count(len(scores.logits)))
    logits, rows = Scores.joined([part for own in team.gather(parts) for part in own])
    assert rows.weights is not None
    weights = rows.weights / rows.weights.mean(dtype=np.float64)
    if not gives_probabilities(run):
        return conformal.intervals(
            head, model.link(logits.astype(model.dtype)), rows.labels, weights
        )
    if model.link.name == "softmax":
        return probabilities.of_classes(logits, rows.labels, weights)
    return probabilities.of_answers(logits, rows.labels, weights)
