"""A model's methods that predict."""

from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from tf_boosted._util.checks import check_optional_integer
from tf_boosted.data.table import Table
from tf_boosted.ensemble.calibration import Intervals, SurvivalCurve
from tf_boosted.heads.survival import SurvivalHead
from tf_boosted.models.interface import Model
from tf_boosted.models.prediction import class_probabilities, decided_classes, each_batch
from tf_boosted.training.calibration.held_rows import gives_probabilities


def predict(
    self: Model,
    x: Any,
    batch_size: int | None = None,
    verbose: int | str = "auto",
    steps: int | None = None,
    callbacks: Any = None,
    *,
    num_trees: int | None = None,
) -> Any:
    """Probabilities, `[rows, 1]` for two classes and `[rows, classes]` for more, or values.

    With `output_leaf_index`, a dict of "predictions" and "leaf_index". `num_trees` uses only
    the first rounds. `batch_size` and `verbose` have no effect.
    """
    rounds, model = check_optional_integer("num_trees", num_trees, 0), self._as_trained()

    def compute(table: Table) -> np.ndarray | dict[str, np.ndarray]:
        values = model.predictions(table, rounds)
        if not self.output_leaf_index:
            return values
        return {"predictions": values, "leaf_index": model.leaves(table, rounds)}

    listeners = None
    if callbacks:
        heeded = self._fitter.heeded(keras.tree.flatten(callbacks))
        listeners = keras.callbacks.CallbackList(
            heeded, model=self, verbose=0, epochs=1, steps=steps
        )
    return each_batch(model, x, steps, compute, listeners, not self.output_leaf_index)


def predict_on_batch(self: Model, x: Any) -> Any:
    return self.predict(x)  # type: ignore[attr-defined]


def predict_logits(
    self: Model, x: Any, *, num_trees: int | None = None, steps: int | None = None
) -> np.ndarray:
    """What the link is applied to, `[rows, outputs]`."""
    rounds, model = check_optional_integer("num_trees", num_trees, 0), self._as_trained()
    return each_batch(
        model, x, steps, lambda t: model.logits(t, rounds).astype(model.dtype), as_lists=True
    )


def predict_proba(
    self: Model, x: Any, *, num_trees: int | None = None, steps: int | None = None
) -> np.ndarray:
    """Each class's probability, `[rows, classes]`, with two columns for two classes."""
    logits, model = predict_logits(self, x, num_trees=num_trees, steps=steps), self._as_trained()
    return class_probabilities(model, logits)


def predict_classes(
    self: Model,
    x: Any,
    *,
    threshold: float | None = None,
    num_trees: int | None = None,
    steps: int | None = None,
) -> np.ndarray:
    """The likeliest class of each row, as the label that it had in training, `[rows]`.

    With a `threshold`, the second of two classes wherever its probability is above that.
    """
    logits, model = predict_logits(self, x, num_trees=num_trees, steps=steps), self._as_trained()
    return decided_classes(model, logits, threshold)


def predict_interval(
    self: Model, x: Any, coverage: float = 0.9, *, steps: int | None = None
) -> np.ndarray:
    """The ends of an interval for each row's label, `[rows, 2]`. It needs `calibrate` first.

    Of new rows that are like those given to `calibrate`, a share of `coverage` fall inside, and
    as many of the others above as below. For several labels, it is `[rows, labels, 2]`.
    """
    model, run = self._as_trained(), self._fitter.run
    if not isinstance(fitted := model.calibration, Intervals):
        is_other = isinstance(run.head, SurvivalHead) or run.settings.grouping.is_relative
        if is_other or gives_probabilities(run):
            raise ValueError("Intervals are for regression, quantile and normal models.")
        raise ValueError(
            "This model has no intervals yet. Call calibrate(x, y) with rows that it was not "
            "trained on."
        )
    fitted.place_of(coverage)
    ends = each_batch(model, x, steps, lambda t: fitted.around(np, model.predictions(t), coverage))
    return ends.astype(model.dtype)


def predict_survival(
    self: Model, x: Any, times: ArrayLike, *, steps: int | None = None
) -> np.ndarray:
    """Each row's chance of having had no event by each of `times`, `[rows, len(times)]`."""
    model, moments = self._as_trained(), np.atleast_1d(times)
    if not isinstance(self._fitter.run.head, SurvivalHead):
        raise ValueError("predict_survival is for a model with a CoxHead or an AFTHead.")
    if moments.ndim != 1 or moments.dtype.kind not in "iuf" or not (moments >= 0).all():
        raise ValueError(f"times must be a list of numbers that are not negative; got {times!r}.")
    if not isinstance(curve := self._fitter.finished_state().calibration, SurvivalCurve):
        raise ValueError(
            "This model has no survival curve, which only rows with events can give it. Call "
            "calibrate(x, y) with such rows."
        )
    logits = each_batch(model, x, steps, model.logits)
    return curve.survival(logits, moments.astype(np.float64)).astype(model.dtype)


def predict_leaf_index(
    self: Model, x: Any, *, num_trees: int | None = None, steps: int | None = None
) -> np.ndarray:
    """Each row's leaf in each tree, `[rows, trees]`. A centred bias is a first column of 0."""
    rounds, model = check_optional_integer("num_trees", num_trees, 0), self._as_trained()
    return each_batch(model, x, steps, lambda table: model.leaves(table, rounds))
