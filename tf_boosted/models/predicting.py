"""A model's methods that predict."""

from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from tf_boosted._util.checks import check_optional_integer
from tf_boosted._util.hints import hinting
from tf_boosted.data.table import Table
from tf_boosted.ensemble.calibration import Intervals, SurvivalCurve
from tf_boosted.heads.survival import SurvivalHead
from tf_boosted.models.interface import Model
from tf_boosted.models.prediction import class_probabilities, decided_classes, each_batch
from tf_boosted.training.calibration.held_rows import gives_probabilities


@hinting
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
    """Predicts probabilities, values or scores.

    Args:
        x: Rows, in any form that `fit` takes.
        batch_size: Has no effect.
        verbose: Has no effect.
        steps: How many batches of a dataset to read.
        callbacks: A list of Keras callbacks.
        num_trees: Uses only the first so many rounds.

    Returns:
        An array `[rows, outputs]`. With two classes its one column is the second's probability.
        With `output_leaf_index`, a dict of "predictions" and "leaf_index".

    Example:
        ```python
        probabilities = model.predict(x)[:, 0]
        ```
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
    """Predicts the trees' raw sums, offsets included, before any sigmoid, softmax or exp.

    Args:
        x: Rows, in any form that `fit` takes.
        num_trees: Uses only the first so many rounds.
        steps: How many batches of a dataset to read.

    Returns:
        An array `[rows, outputs]`.

    Example:
        ```python
        log_odds = model.predict_logits(x)[:, 0]
        ```
    """
    rounds, model = check_optional_integer("num_trees", num_trees, 0), self._as_trained()
    return each_batch(
        model, x, steps, lambda t: model.logits(t, rounds).astype(model.dtype), as_lists=True
    )


def predict_proba(
    self: Model, x: Any, *, num_trees: int | None = None, steps: int | None = None
) -> np.ndarray:
    """Predicts the probability of each class.

    Args:
        x: Rows, in any form that `fit` takes.
        num_trees: Uses only the first so many rounds.
        steps: How many batches of a dataset to read.

    Returns:
        An array `[rows, classes]` in the order of `label_keys`, with two columns for two classes.

    Example:
        ```python
        print(dict(zip(model.label_keys, model.predict_proba(x)[0])))
        ```
    """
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
    """Predicts the likeliest class of each row.

    Args:
        x: Rows, in any form that `fit` takes.
        threshold: Chooses the second of two classes wherever its probability is above this.
        num_trees: Uses only the first so many rounds.
        steps: How many batches of a dataset to read.

    Returns:
        An array `[rows]` of labels like those of training.

    Example:
        ```python
        print(model.predict_classes(x[:3], threshold=0.8))
        ```
    """
    logits, model = predict_logits(self, x, num_trees=num_trees, steps=steps), self._as_trained()
    return decided_classes(model, logits, threshold)


def predict_interval(
    self: Model, x: Any, coverage: float = 0.9, *, steps: int | None = None
) -> np.ndarray:
    """Predicts a range for each row's label. It needs `calibrate` first.

    Args:
        x: Rows, in any form that `fit` takes.
        coverage: The share of new rows that fall inside, if they are like those given to
            `calibrate`. Of the others, as many fall above as below.
        steps: How many batches of a dataset to read.

    Returns:
        The two ends, `[rows, 2]`. For several labels, `[rows, labels, 2]`.

    Example:
        ```python
        others, area = x.drop(columns="mean area"), x["mean area"]
        model = tfbt.GradientBoostedDecisionTreeRegressor(num_trees=20)
        model.fit(others[::2], area[::2])
        model.calibrate(others[1::2], area[1::2])
        low, high = model.predict_interval(others, coverage=0.8).T
        ```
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
    """Predicts the chance that no event has come yet. It needs a `CoxHead` or an `AFTHead`.

    Args:
        x: Rows, in any form that `fit` takes.
        times: A list of times, in the labels' unit.
        steps: How many batches of a dataset to read.

    Returns:
        An array `[rows, len(times)]`.

    Example:
        ```python
        rng = np.random.default_rng(0)
        load = rng.uniform(1, 3, (500, 1))
        life = rng.exponential(10 / load[:, 0])
        labels = np.column_stack([np.minimum(life, 12), life < 12])
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=tfbt.heads.CoxHead(), num_trees=20)
        model.fit(load, labels)
        print(model.predict_survival(load[:2], times=[1, 5, 10]))
        ```
    """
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
    """Finds each row's leaf in each tree.

    Args:
        x: Rows, in any form that `fit` takes.
        num_trees: Uses only the first so many rounds.
        steps: How many batches of a dataset to read.

    Returns:
        Node ids, `[rows, trees]`. With `center_bias` there is also a first column of zeros.

    Example:
        ```python
        leaves = model.predict_leaf_index(x)
        ```
    """
    rounds, model = check_optional_integer("num_trees", num_trees, 0), self._as_trained()
    return each_batch(model, x, steps, lambda table: model.leaves(table, rounds))
