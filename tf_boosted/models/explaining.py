"""A model's methods that explain it, in numbers and in plots."""

from typing import Any

import numpy as np

from tf_boosted._compat.shutdown import delays_exit
from tf_boosted._util.checks import check_choice, check_flag, check_integer, check_optional_integer
from tf_boosted.data.batches.streams import finite_batches, is_stream
from tf_boosted.explaining import charts, perturbation, shapes, tree_plot
from tf_boosted.explaining.explanation import Explanation
from tf_boosted.explaining.shapley import Explainer
from tf_boosted.explaining.summary import split_importances
from tf_boosted.models.interface import Model
from tf_boosted.models.prediction import each_batch
from tf_boosted.training.evaluation import loss_by_table


def feature_batches(x: Any) -> list[Any]:
    if not is_stream(x):
        return [x]
    if not (batches := [batch[0] for batch in finite_batches(x, None, "a finite dataset")]):
        raise ValueError("The dataset has no batches, so there is nothing to predict.")
    return batches


def explain(
    self: Model,
    x: Any,
    *,
    num_trees: int | None = None,
    steps: int | None = None,
    tokens: bool = False,
    interactions: bool = False,
    background: Any = None,
) -> Explanation:
    """Divides each row's logits among the columns, as exact Shapley values.

    Args:
        x: Rows, in any form that `fit` takes.
        num_trees: Uses only the first so many rounds.
        steps: How many batches of a dataset to read.
        tokens: Whether each word that the trees use stands in place of its text column.
        interactions: Whether to divide the values among pairs of columns too.
        background: Rows to compare with, from which absent columns then take their values
            (interventional TreeSHAP). By default those follow the training rows down each tree
            (path-dependent TreeSHAP).

    Returns:
        An `Explanation`.

    Example:
        ```python
        print(model.explain(x[:2]).reasons(3))
        ```
    """
    rounds, model = check_optional_integer("num_trees", num_trees, 0), self._as_trained()
    model = model.by_token() if check_flag("tokens", tokens) else model
    tables = None if background is None else map(model.read_for_trees, feature_batches(background))
    explainer = Explainer(model, rounds, check_flag("interactions", interactions), tables)
    return explainer.explanation(each_batch(model, x, steps, explainer.explain), x)


@delays_exit
def feature_importances(
    self: Model,
    kind: str = "gain",
    x: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    repeats: int = 3,
    seed: int = 0,
    tokens: bool = False,
) -> dict[str, float]:
    """Measures how much the model owes to each column.

    Args:
        kind: "gain" is the sum of the splits' gains, each times its tree's weight, and "count" is
            the number of splits. "permutation" is the rise in the loss when the column is shuffled.
        x: For "permutation", rows that the model has not seen.
        y: Their labels, unless `x` holds them.
        sample_weight: Their weights.
        repeats: The number of shuffles to average.
        seed: The seed of the shuffles.
        tokens: Whether each word that the trees use stands in place of its text column.

    Returns:
        A dict from a column's name to its importance, largest first.

    Example:
        ```python
        print(list(model.feature_importances())[:3])
        ```
    """
    if check_choice("kind", kind, charts.IMPORTANCE_LABELS) != "permutation":
        if not (x is None and y is None and sample_weight is None):
            raise ValueError(f"kind={kind!r} uses no data. Leave it out, or use 'permutation'.")
        model = self._as_trained()
        model = model.by_token() if check_flag("tokens", tokens) else model
        return split_importances(model, by_gain=kind == "gain")
    if tokens:
        raise ValueError("kind='permutation' shuffles whole columns, so it takes no tokens.")
    repeats, seed = check_integer("repeats", repeats, 1), check_integer("seed", seed, 0)
    if x is None:
        raise ValueError("kind='permutation' needs x and y, best those of unseen rows.")
    table, loss_of = loss_by_table(self._fitter.run, x, y, sample_weight)
    return perturbation.permutation_importances(self._as_trained(), table, loss_of, repeats, seed)


@delays_exit
def partial_dependence(
    self: Model, x: Any, column: Any, *, num_points: int = 40
) -> tuple[Any, np.ndarray]:
    """Finds the mean prediction when every row is given the same value in a column.

    Args:
        x: Rows to average over. Of a large table, a fixed sample of 5,000 is used, or of 1,000
            for two columns.
        column: A column's name, or a list of two.
        num_points: The most values to try: quantiles of the column, or its commonest categories.

    Returns:
        The values `[points]` and the means `[points, outputs]`. For two columns, a list of the
        values of both, and means `[first's points, second's points, outputs]`.

    Example:
        ```python
        areas, probabilities = model.partial_dependence(x, "worst area")
        ```
    """
    model, count = self._as_trained(), check_integer("num_points", num_points, 1)
    subject = perturbation.Subject.read(model, feature_batches(x))
    grids, means = perturbation.partial_dependence(model, subject, subject.names_in(column), count)
    return grids[0] if len(grids) == 1 else grids, means


@delays_exit
def column_shape(self: Model, column: Any, x: Any = None) -> Any:
    """Tabulates what a column of an additive model adds to the logits, as `explain` gives it.

    A model is additive if it was trained with `interaction_constraints=[]`.

    Args:
        column: The column's name.
        x: Rows whose values to list, in place of the column's ranges or categories.

    Returns:
        A pandas DataFrame, with a row for each category or range of numbers, and last one for
        missing values.

    Example:
        ```python
        model = tfbt.GradientBoostedDecisionTreeClassifier(interaction_constraints=[], num_trees=20)
        model.fit(x, y)
        print(model.column_shape("worst area"))
        ```
    """
    return _shape(self, column, x).to_frame()


def _shape(self: Model, column: Any, x: Any) -> shapes.Shape:
    model = self._as_trained()
    tables = None if x is None else [model.read_for_trees(batch) for batch in feature_batches(x)]
    return shapes.shape_of(model, str(column), tables)


def plot_tree(self: Model, index: int = 0, *, max_leaves: int = 64, ax: Any = None) -> Any:
    """Draws a tree. Its leaves show what they add to the logits.

    Args:
        index: The tree's place. A negative one counts from the end.
        max_leaves: Beyond so many leaves, the lightest branches are folded.
        ax: The matplotlib axes to draw into. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        ```python
        model.plot_tree(0).figure.savefig("tree.png")
        ```
    """
    return tree_plot.plot_tree(self._as_trained(), index, max_leaves, ax)


def plot_importances(
    self: Model,
    kind: str = "gain",
    x: Any = None,
    y: Any = None,
    *,
    max_columns: int = 20,
    ax: Any = None,
    **arguments: Any,
) -> Any:
    """Draws the largest `feature_importances`.

    Args:
        kind: "gain", "count" or "permutation".
        x: For "permutation", rows that the model has not seen.
        y: Their labels, unless `x` holds them.
        max_columns: The most columns to show.
        **arguments: Any others of `feature_importances`.
        ax: The matplotlib axes to draw into. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        ```python
        model.plot_importances(max_columns=5)
        ```
    """
    count = check_integer("max_columns", max_columns, 1)
    amounts = feature_importances(self, kind, x, y, **arguments)
    return charts.plot_importances(amounts, charts.IMPORTANCE_LABELS[kind], count, ax)


@delays_exit
def plot_partial_dependence(
    self: Model, x: Any, column: Any, *, num_points: int = 40, ax: Any = None
) -> Any:
    """Draws the `partial_dependence`, for two columns as a map.

    Args:
        x: Rows to average over. Of a large table, a fixed sample of 5,000 is used, or of 1,000
            for two columns.
        column: A column's name, or a list of two.
        num_points: The most values to try: quantiles of the column, or its commonest categories.
        ax: The matplotlib axes to draw into. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        ```python
        model.plot_partial_dependence(x, "worst area")
        ```
    """
    model, count = self._as_trained(), check_integer("num_points", num_points, 1)
    subject = perturbation.Subject.read(model, feature_batches(x))
    names = subject.names_in(column)
    grids, means = perturbation.partial_dependence(model, subject, names, count)
    return charts.plot_dependence(model, names, grids, means, ax)


@delays_exit
def plot_column_shape(self: Model, column: Any, x: Any = None, *, ax: Any = None) -> Any:
    """Draws the `column_shape` of an additive model.

    Args:
        column: The column's name.
        x: Rows whose values to list, in place of the column's ranges or categories.
        ax: The matplotlib axes to draw into. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        ```python
        model = tfbt.GradientBoostedDecisionTreeClassifier(interaction_constraints=[], num_trees=20)
        model.fit(x, y)
        model.plot_column_shape("worst area")
        ```
    """
    return charts.plot_shape(_shape(self, column, x), ax)


def plot_learning_curve(self: Model, metric: str = "loss", *, ax: Any = None) -> Any:
    """Draws a metric over training, with the round that was kept.

    Args:
        metric: "loss", or the name of a compiled metric.
        ax: The matplotlib axes to draw into. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        ```python
        model.plot_learning_curve()
        ```
    """
    record = self._fitter.recorder.current()
    if record is None or not record.curves:
        raise ValueError("There is no history to draw: the present trees do not come from fit.")
    return charts.plot_learning_curve(record, metric, ax)
