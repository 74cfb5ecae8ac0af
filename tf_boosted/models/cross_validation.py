"""`cross_validate`, and what it returns."""

import dataclasses
from typing import Any

import numpy as np

from tf_boosted.distribute.team import Team
from tf_boosted.models.base import BoostedTreesModel
from tf_boosted.models.estimators import TreeModel
from tf_boosted.training.dataset.sources import ExampleSource
from tf_boosted.training.holdout.cross_validation import validate
from tf_boosted.training.run import Run


@dataclasses.dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cross_validate` returns.

    Attributes:
        predictions: Shaped as `predict`'s, each row's from the fold that held it out. NaN for a
            row that none did, as the earliest are in folds by time.
        scores: For "loss" and each compiled metric, its value on each fold's held-out rows.
        best_round: The number of rounds after which the held-out loss was lowest.
        model: The folds as one ordinary model, whose logits are the mean of theirs.
    """

    predictions: np.ndarray
    scores: dict[str, np.ndarray]
    best_round: int
    model: TreeModel


def _untrained_like(model: TreeModel) -> TreeModel:
    """Without a limit or averaging, which the folds' trees have had already.

    It does not go by the config, which cannot hold a lambda.
    """
    settings, other = model._chosen, type(model).__new__(type(model))
    config = settings.config.replace(average_last_n_trees=None, average_last_percent_trees=None)
    arguments: dict[str, Any] = {**model._shared_arguments(), "num_trees": None}
    with model.distribute_strategy.scope():
        BoostedTreesModel.__init__(other, dataclasses.replace(settings, config=config), **arguments)
    other.compile(
        None, model.loss, None, settings.metrics, settings.weighted_metrics, settings.run_eagerly
    )
    other.optimizer.learning_rate = model._fitter.run.learning_rate()
    return other


def cross_validate(
    model: TreeModel, x: Any, y: Any = None, folds: Any = 5, *, sample_weight: Any = None
) -> CrossValidation:
    """Trains a new model with these settings on each fold, and predicts the rows that it held out.

    With `num_trees`, each fold grows that many rounds. Without, all stop at the best round.

    Args:
        model: A model of trees alone, which is left as it is.
        x: Rows, in any form that `fit` takes.
        y: Their labels, unless `x` holds them.
        folds: A number, or a scikit-learn splitter. Numbered folds are stratified, keep groups,
            queries and copies of a row together, and in time order train only on earlier rows.
        sample_weight: A weight for each row.

    Returns:
        A `CrossValidation`.

    Example:
        ```python
        found = tfbt.cross_validate(model, x, y, folds=3)
        print(found.scores["loss"].mean())
        ```
    """
    if not isinstance(model, TreeModel):
        raise TypeError(
            f"cross_validate takes a model of trees alone; received {type(model).__name__}."
        )
    if model.examples_per_layer is not None:
        raise ValueError(
            "cross_validate trains in memory, so the model takes no examples_per_layer."
        )
    if model._chosen.preset is not None:
        raise ValueError(
            "cross_validate takes no model with a preset, which has folds of its own. Leave the "
            "preset out, or give tf_boosted.sklearn's wrapper to scikit-learn's cross_val_score."
        )
    merged, own = _untrained_like(model), model._fitter.run
    with merged._fitter.together(merged, folds=folds):
        settings = dataclasses.replace(own.settings, prelude=merged._chosen.prelude)
        source = ExampleSource(settings, own.team, x, y, sample_weight)
        # Workers who were all given the same rows each need all of the predictions.
        team, examples = (
            (Team(), source.arrays) if source.is_common_array else (own.team, source.whole())
        )
        assert examples is not None
        run = Run(settings, merged._fitter.run.store, own.rate, own.steps, team)
        *results, state = validate(run, examples, folds, model.num_trees, (x, y))
        run.store.commit(state)
    return CrossValidation(*results, merged)  # type: ignore[arg-type, call-arg]
