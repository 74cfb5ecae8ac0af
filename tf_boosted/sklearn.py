"""The tree models as scikit-learn estimators."""

import copy
import itertools
import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from tf_boosted._util.checks import check_flag, check_integer, check_number, import_extra, warn
from tf_boosted._util.hints import hint, hinting, missing_attribute
from tf_boosted._util.signatures import arguments_of, passing_on
from tf_boosted.data import slips
from tf_boosted.data.examples import check_weights
from tf_boosted.data.readers import library_of
from tf_boosted.data.table import BARE, index_names, named_columns, read_table
from tf_boosted.distribute.team import Team
from tf_boosted.features.attribution import user_columns
from tf_boosted.heads import NormalHead
from tf_boosted.heads.base import Head
from tf_boosted.heads.survival import SurvivalHead
from tf_boosted.metrics import Concordance
from tf_boosted.models import estimators, sklearn_losses
from tf_boosted.models.base import trained_model
from tf_boosted.models.keywords import EstimatorKeywords
from tf_boosted.training.dataset.structure import sorting_column

import_extra("sklearn", "sklearn", "tf_boosted.sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier  # noqa: E402
from sklearn.model_selection import train_test_split  # noqa: E402
from sklearn.utils import _safe_indexing, check_random_state, validation  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["BoostedTreesClassifier", "BoostedTreesRegressor"]

_Data = tuple[Any, np.ndarray, Any]  # Features, labels, and weights or None.
# The parameters that are handed to the Keras model.
_MODEL_ARGUMENTS = {
    name: argument
    for name, argument in estimators.TREE_ARGUMENTS.items()
    if name in EstimatorKeywords.__annotations__
}


def _is_table(X: Any) -> bool:
    return library_of(X) in ("pandas", "polars", "pyarrow") and len(getattr(X, "shape", ())) == 2


def _take(data: _Data, rows: np.ndarray) -> _Data:
    X, y, weights = data
    return _safe_indexing(X, rows), y[rows], None if weights is None else weights[rows]


def _column_labels(X: Any) -> list[Any]:
    """A matrix's columns go by their positions."""
    if names := getattr(getattr(X, "dtype", None), "names", None):
        return list(range(len(names)))
    pairs = named_columns(X) if _is_table(X) else None
    return list(range(X.shape[1])) if pairs is None else [label for label, _ in pairs]


def _categorical_names(given: Any, labels: list[Any]) -> Any:
    """The model takes names, and scikit-learn also positions or a mask."""
    if isinstance(given, (str, Mapping)) or not isinstance(given, Iterable):
        return given
    given = list(given)
    if given and all(isinstance(item, (bool, np.bool_)) for item in given):
        if len(given) != len(labels):
            raise ValueError(
                f"categorical_features is a mask of {len(given)} columns, but X has {len(labels)}."
            )
        return list(itertools.compress(labels, given))
    by_position = dict(enumerate(labels))
    names = [by_position.get(item, item) for item in given]
    if unclear := [i for i, name in zip(given, names, strict=True) if i != name and i in labels]:
        warn(
            f"categorical_features has {unclear[0]}, which is taken as a position, but is also "
            "another column's label. To name that column, write its label as a string."
        )
    return names


def _reweighted(data: _Data, by_class: np.ndarray | None) -> _Data:
    X, y, weights = data
    return data if by_class is None else (X, y, by_class[y] * (1 if weights is None else weights))


def _watches_validation(callback: Any) -> bool:
    return str(getattr(callback, "monitor", "")).startswith("val_")


class _BoostedTrees(BaseEstimator):
    """What the classifier and the regressor share.

    Args:
        callbacks: Keras callbacks, of which each `fit` uses shallow copies. One that monitors a
            `val_` metric gets rows held out, as `early_stopping` does.
        early_stopping: Whether to stop when the validation loss has not fallen for
            `n_iter_no_change` rounds, and keep the best round.
        validation_fraction: The share of the rows that is held out for that, unless `fit` is given
            `X_val`. They are the latest, or whole groups, or otherwise drawn at random by class.
        n_iter_no_change: The patience of `early_stopping`, in rounds.
        random_state: An integer, a `RandomState`, or None for NumPy's global one.
        verbose: 1 shows a progress bar.
    """

    def __getattr__(self, name: str) -> Any:
        return missing_attribute(self, name, is_estimator=True)

    def __init__(
        self,
        *,
        callbacks: Any = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 50,
        random_state: Any = 0,
        verbose: int = 0,
        **parameters: Any,
    ) -> None:
        self.callbacks, self.early_stopping = callbacks, early_stopping
        self.validation_fraction, self.n_iter_no_change = validation_fraction, n_iter_no_change
        self.random_state, self.verbose = random_state, verbose
        for name, (parameter, _) in _MODEL_ARGUMENTS.items():
            setattr(self, name, parameters.pop(name, parameter.default))
        for name in parameters:
            raise TypeError(self._lacks(name))

    def _lacks(self, name: str) -> str:
        advice = hint(name, self._get_param_names())
        return f"{type(self).__name__} has no parameter {name!r}.{advice}"

    def set_params(self, **parameters: Any) -> Any:
        for name in {key.partition("__")[0] for key in parameters} - {*self._get_param_names()}:
            raise ValueError(self._lacks(name))
        return super().set_params(**parameters)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle lacks the parameters that are newer than it."""
        super().__setstate__({**type(self)().get_params(), **state})

    def _features(self, X: Any, reset: bool) -> Any:
        """A table keeps its columns' own types. All else is checked as scikit-learn does."""
        if _is_table(X):
            if library_of(X) == "pyarrow":
                X = X.drop_columns(list(index_names(X, X.column_names)))
            if 0 in X.shape:
                raise ValueError(f"X must have at least one row and column; received {X.shape}.")
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
            # To scikit-learn only strings are names. Other labels say nothing.
            is_named = library_of(X) != "pandas" or all(isinstance(c, str) for c in X.columns)
            return X if reset or is_named else X.set_axis(self._fitted_columns(), axis=1)
        if isinstance(X, (list, tuple)) and np.asarray(X).dtype.kind in "US":
            X = np.array(X, object)  # Or the numbers beside the text would become text.
        X = validation.validate_data(
            self, X, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite=False
        )
        if self.offset_column_name is None:
            return X
        if not isinstance(X, np.ndarray):
            raise TypeError("offset_column_name needs X to be a table or a dense array.")
        # The model finds its offsets by name.
        labels = range(X.shape[1]) if reset else self._fitted_columns()
        return np.rec.fromarrays(X.T, [(str(label), X.dtype) for label in labels])

    def _fitted_columns(self) -> list[Any]:
        if hasattr(self, "_columns_in"):
            return self._columns_in
        # A pickle may lack them.
        sources = list(trained_model(self.model_).schema.widths)
        return list(range(self.n_features_in_)) if BARE in sources else sources

    def _data(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> _Data:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        slips.check_alignment(X, y, sample_weight)
        X = self._features(X, reset)
        if reset:
            self._columns_in = _column_labels(X)
        weights = None
        if sample_weight is not None:
            is_one = isinstance(sample_weight, numbers.Real)
            weights = np.full(X.shape[0], sample_weight) if is_one else sample_weight
            weights = validation.check_array(
                weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
            )
            if weights.shape != X.shape[:1]:
                raise ValueError(f"sample_weight has shape {weights.shape} for {X.shape[0]} rows.")
            if not check_weights("sample_weight", weights).any():
                raise ValueError("Every sample_weight is zero. At least one must be positive.")
        y = self._labels(y, reset)
        validation.check_consistent_length(X, y)
        return X, y, weights

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        raise NotImplementedError

    def _task(self) -> tuple[Any, dict[str, Any], Any]:
        """Without a `head`: the model's class, its own arguments, and any loss to compile with."""
        raise NotImplementedError

    def _new_model(self, seed: int) -> Any:
        model_class, own, loss = self._task()
        if self.head is not None:
            if "head" in own:
                raise ValueError(f"head and loss={self.loss!r} cannot be combined.")
            if isinstance(self.head, Head) and self.head.has_classes != is_classifier(self):
                other = "Classifier" if self.head.has_classes else "Regressor"
                raise ValueError(f"{type(self.head).__name__} is for BoostedTrees{other}.")
            model_class, own = estimators.GradientBoostedDecisionTreeEstimator, {"head": self.head}
        arguments = {name: getattr(self, name) for name in _MODEL_ARGUMENTS}
        names = _categorical_names(self.categorical_features, self._columns_in)
        model = model_class(
            seed=seed, dtype="float64", **arguments | {"categorical_features": names}, **own
        )
        if loss is not None:
            model.compile(loss=loss)
        return model

    def _class_weights(self, y: np.ndarray, weights: Any) -> np.ndarray | None:
        return None

    def _strata(self, y: np.ndarray) -> np.ndarray | None:
        return None

    def _has_structure(self, X: Any) -> bool:
        """Whether rows are in groups or in time order, which a random split would ignore."""
        if self.time_column is not None or self.group_column is not None:
            return True
        return bool(
            self.choose_num_trees and _is_table(X) and sorting_column(read_table(X), Team())
        )

    def _split(self, data: _Data, seed: int) -> list[_Data]:
        fraction = check_number("validation_fraction", self.validation_fraction, "(0, 1)")
        rows, strata, seed = np.arange(len(data[1])), self._strata(data[1]), seed % 2**32
        sides = train_test_split(rows, test_size=fraction, random_state=seed, stratify=strata)
        return [_take(data, np.sort(rows)) for rows in sides]

    @hinting
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callbacks: Any = None,
        cache: Any = None,
    ) -> Any:
        """Trains a new model.

        Args:
            X: An array, a sparse matrix or a data frame.
            y: The labels.
            sample_weight: A weight for each row.
            X_val: Rows for early stopping to watch, in place of a part of `X`.
            y_val: Their labels.
            sample_weight_val: Their weights.
            callbacks: Keras callbacks besides the estimator's own. These are not copied.
            cache: A folder that holds the binned rows in place of memory.

        Returns:
            The estimator.
        """
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        seed = check_integer("random_state", seed, 0)
        if X_val is None and not (y_val is None and sample_weight_val is None):
            raise ValueError("y_val and sample_weight_val need X_val.")
        before = dict(self.__dict__)
        try:
            train, held = self._data(X, y, sample_weight, reset=True), None
            if X_val is not None:
                held = self._data(X_val, y_val, sample_weight_val, reset=False)
            self.model_ = self._trained(train, held, seed, callbacks, cache)
        except BaseException:
            self.__dict__ = before  # Or an earlier model would be left with these classes.
            raise
        self.n_iter_ = self.model_.num_rounds
        return self

    def _callbacks(self, given: Any) -> list[Any]:
        """The estimator's own are copied, since one fit must leave nothing in them for the next."""
        own, given = (keras.tree.flatten(each or []) for each in (self.callbacks, given))
        found = [*map(copy.copy, own), *given]
        if check_flag("early_stopping", self.early_stopping):
            patience = check_integer("n_iter_no_change", self.n_iter_no_change, 1)
            found.append(
                keras.callbacks.EarlyStopping(patience=patience, restore_best_weights=True)
            )
        elif self.n_iter_no_change != _ARGUMENTS["n_iter_no_change"].parameter.default:
            warn("n_iter_no_change has no effect without early_stopping=True.")
        return found

    def _trained(self, train: _Data, held: _Data | None, seed: int, given: Any, cache: Any) -> Any:
        callbacks, factors, fraction = self._callbacks(given), self._class_weights(*train[1:]), 0.0
        if held is None and any(map(_watches_validation, callbacks)):
            if self._has_structure(train[0]):
                fraction = check_number("validation_fraction", self.validation_fraction, "(0, 1)")
            else:
                train, held = self._split(train, seed)
        (X, y, weights), model = _reweighted(train, factors), self._new_model(seed)
        data = {"sample_weight": weights, "validation_data": held and _reweighted(held, factors)}
        options = {"callbacks": callbacks, "verbose": int(self.verbose), "cache": cache}
        model.fit(X, y, **data, validation_split=fraction, **options)
        return model

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fits the uncertainty to rows that were not trained on, as the Keras model's `calibrate`.

        Args:
            X: An array, a sparse matrix or a data frame.
            y: The labels.
            sample_weight: A weight for each row.

        Returns:
            The estimator.
        """
        validation.check_is_fitted(self)
        self.model_.calibrate(*self._data(X, y, sample_weight, reset=False))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _logits(self, X: Any) -> np.ndarray:
        validation.check_is_fitted(self)
        return self.model_.predict_logits(self._features(X, reset=False))

    def _predictions(self, X: Any) -> np.ndarray:
        validation.check_is_fitted(self)
        return self.model_.predict(self._features(X, reset=False))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the gain."""
        validation.check_is_fitted(self)
        gains, schema = self.model_.feature_importances(), trained_model(self.model_).schema
        if self.preprocessing is not None:
            raise AttributeError("With preprocessing, use model_.feature_importances().")
        is_whole = self.group_column is None and self.offset_column_name is None
        sources = schema.widths if is_whole else map(str, self._columns_in)
        position = {source: index for index, source in enumerate(sources)}
        totals = np.zeros(self.n_features_in_)
        for name, spec, member, _ in user_columns(schema):
            totals[member if spec.source == BARE else position[spec.source]] += gains[name]
        totals = np.maximum(totals, 0)
        return totals / (totals.sum() or 1.0)


_ARGUMENTS = arguments_of(_BoostedTrees) | _MODEL_ARGUMENTS


@passing_on(_ARGUMENTS)
class BoostedTreesClassifier(ClassifierMixin, _BoostedTrees):
    """Gradient boosted trees for two or more classes, as a scikit-learn estimator.

    Here `categorical_features` may also hold positions, or be a mask.

    Args:
        loss: "log_loss" or "exponential", or else a Keras loss or its name.
        head: One of `tf_boosted.heads` that has classes.
        class_weight: A dict from class to weight, or "balanced". It multiplies `sample_weight`.

    Attributes:
        model_: The trained Keras model, to explain, save or export. Its classes are positions in
            `classes_`.
        n_iter_: The number of rounds that it has.

    Example:
        ```python
        from tf_boosted.sklearn import BoostedTreesClassifier

        classifier = BoostedTreesClassifier(early_stopping=True, n_iter_no_change=10).fit(x, y)
        print(classifier.n_iter_, classifier.predict(x[:3]))
        ```
    """

    def __init__(
        self,
        *,
        loss: Any = None,
        head: Head | None = None,
        class_weight: Any = None,
        **parameters: "Unpack[EstimatorKeywords]",
    ) -> None:
        self.loss, self.head, self.class_weight = loss, head, class_weight
        super().__init__(**parameters)

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        y = validation.column_or_1d(y, warn=True)
        validation.assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        if reset:
            self.classes_ = np.unique(y)
        elif len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"y_val has classes that y lacks: {unknown.tolist()}.")
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {y[0]!r}. A classifier needs two or more.")
        return np.searchsorted(self.classes_, y)

    def _task(self) -> tuple[Any, dict[str, Any], Any]:
        count, model_class = len(self.classes_), estimators.GradientBoostedDecisionTreeClassifier
        if getattr(self.head, "label_keys", None) is not None:
            raise ValueError("The estimator has its own classes_, so head takes no label_keys.")
        return model_class, {"n_classes": count}, sklearn_losses.for_classes(self.loss, count)

    def _class_weights(self, y: np.ndarray, weights: Any) -> np.ndarray | None:
        if self.class_weight is None:
            return None
        if self.class_weight != "balanced":
            return compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        totals = np.bincount(y, weights)
        return totals.mean() / np.where(totals > 0, totals, np.inf)

    def _strata(self, y: np.ndarray) -> np.ndarray | None:
        sizes = np.bincount(y)
        smaller_side = len(y) * min(self.validation_fraction, 1 - self.validation_fraction)
        return y if sizes.min() >= 2 and smaller_side >= len(sizes) else None

    def decision_function(self, X: Any) -> np.ndarray:
        """Predicts the logits.

        Args:
            X: An array, a sparse matrix or a data frame.

        Returns:
            `[rows]` for two classes, and `[rows, classes]` for more.
        """
        logits = self._logits(X)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predicts the probability of each class.

        Args:
            X: An array, a sparse matrix or a data frame.

        Returns:
            `[rows, classes]`, in the order of `classes_`.
        """
        p = self._predictions(X)
        return np.hstack([1 - p, p]) if p.shape[1] == 1 else p

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the likeliest class of each row.

        Args:
            X: An array, a sparse matrix or a data frame.

        Returns:
            One of `classes_` for each row.
        """
        scores = self.decision_function(X)
        chosen = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)
        return self.classes_[chosen]


@passing_on(_ARGUMENTS)
class BoostedTreesRegressor(RegressorMixin, _BoostedTrees):
    """Gradient boosted trees for one or more numbers, as a scikit-learn estimator.

    Here `categorical_features` may also hold positions, or be a mask.

    Args:
        loss: "squared_error" (the default), "absolute_error", "huber" (whose `delta` is 1),
            "poisson", "gamma" or "quantile", or else a Keras loss or its name.
        head: One of `tf_boosted.heads` that has no classes. For a survival head, `y` holds a time
            and an event flag in each row, or is scikit-survival's structured array.
        quantile: The level for `loss="quantile"`, or several.

    Attributes:
        model_: The trained Keras model, to explain, save or export.
        n_iter_: The number of rounds that it has.

    Example:
        ```python
        from tf_boosted.sklearn import BoostedTreesRegressor

        regressor = BoostedTreesRegressor(loss="gamma", num_trees=20)
        regressor.fit(x.drop(columns="mean area"), x["mean area"])
        ```
    """

    def __init__(
        self,
        *,
        loss: Any = None,
        head: Head | None = None,
        quantile: Any = None,
        **parameters: "Unpack[EstimatorKeywords]",
    ) -> None:
        self.loss, self.head, self.quantile = loss, head, quantile
        super().__init__(**parameters)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        fields = getattr(getattr(y, "dtype", None), "names", None)
        if fields and isinstance(self.head, SurvivalHead):
            y = np.column_stack([y[n] for n in sorted(fields, key=lambda n: y[n].dtype == bool)])
        return validation.check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _task(self) -> tuple[Any, dict[str, Any], Any]:
        head, loss = sklearn_losses.for_values(self.loss, self.quantile)
        if head is None:
            return estimators.GradientBoostedDecisionTreeRegressor, {}, loss
        return estimators.GradientBoostedDecisionTreeEstimator, {"head": head}, loss

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predicts the labels, or with a `NormalHead` their means.

        Args:
            X: An array, a sparse matrix or a data frame.
            return_std: With a `NormalHead`, whether to give a pair: the means and the deviations.

        Returns:
            `[rows]` for one output, and `[rows, outputs]` for more.
        """
        values = self._predictions(X)
        if isinstance(self.head, NormalHead):
            return tuple(values.T) if return_std else values[:, 0]
        if return_std:
            raise ValueError("return_std needs head=tf_boosted.heads.NormalHead().")
        return values[:, 0] if values.shape[1] == 1 else values

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predicts a range for each row's label. It needs `calibrate` first.

        Args:
            X: An array, a sparse matrix or a data frame.
            coverage: The share of new rows that fall inside.

        Returns:
            The two ends, `[rows, 2]`.
        """
        validation.check_is_fitted(self)
        return self.model_.predict_interval(self._features(X, reset=False), coverage)

    def predict_survival(self, X: Any, times: Any) -> np.ndarray:
        """Predicts the chance that no event has come yet. It needs a survival head.

        Args:
            X: An array, a sparse matrix or a data frame.
            times: A list of times, in the labels' unit.

        Returns:
            `[rows, len(times)]`.
        """
        validation.check_is_fitted(self)
        return self.model_.predict_survival(self._features(X, reset=False), times)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Scores the predictions. Higher is better.

        Args:
            X: An array, a sparse matrix or a data frame.
            y: The labels.
            sample_weight: A weight for each row.

        Returns:
            R², or for a survival head the concordance.
        """
        if not isinstance(self.head, SurvivalHead):
            return super().score(X, y, sample_weight)
        risks, metric = self.head.risk_sign * self._logits(X), Concordance(dtype="float64")
        return float(metric(self._labels(y, reset=False), risks, sample_weight=sample_weight))
