"""Chooses the model class, link and loss that stand for another library's objective."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_boosted import heads
from tf_boosted._util.checks import check_number
from tf_boosted.data import columns
from tf_boosted.data.labels import LabelSpec, class_indices, plain_label
from tf_boosted.ensemble.calibration import TimeScale
from tf_boosted.heads.base import Head
from tf_boosted.importing.foreign import ForeignObjective

_serializable = keras.saving.register_keras_serializable("tf_boosted")


@_serializable
def gamma_loss(labels: Any, means: Any) -> Any:
    return tf.reduce_mean(labels / means + tf.math.log(means), axis=-1)


@_serializable
class PinballLoss(keras.losses.Loss):
    """For several quantiles that may cross. `QuantileHead` would sort them: another answer."""

    def __init__(self, quantiles: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._head = heads.QuantileHead(quantiles)

    def call(self, labels: Any, logits: Any) -> Any:
        return self._head.example_losses(labels, logits)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "quantiles": self._head.quantiles}


@_serializable
class OneVersusAllHead(heads.MultiLabelHead):
    """A sigmoid for each class, or one for the second of two. Labels may be classes or columns."""

    def __init__(self, n_classes: int, label_keys: Sequence[Any]) -> None:
        super().__init__(n_classes)
        self.label_keys = [plain_label(label) for label in label_keys]

    def classes(self, spec: LabelSpec) -> tuple[Any, ...]:
        return tuple(self.label_keys)

    def encode(self, y: columns.Column, spec: LabelSpec) -> np.ndarray:
        are_shares = spec.num_outputs == 1 and self.label_keys == [0, 1]
        if columns.width_of(y) > 1 or are_shares:
            return super().encode(y, spec)
        chosen = class_indices(y, self.label_keys)[:, None] == np.arange(len(self.label_keys))
        return chosen[:, -spec.num_outputs :].astype(np.float64)


class Choice(NamedTuple):
    kind: str  # What follows "GradientBoostedDecisionTree" in the name of the class.
    arguments: dict[str, Any]
    loss: object = None  # For `compile`.
    link: str = ""  # As in LabelSpec.
    curve: TimeScale | None = None


def _with_head(head: Head) -> Choice:
    return Choice("Estimator", {"head": head})


def _regressor(num_outputs: int, loss: object = None, link: str = "") -> Choice:
    arguments = {"label_dimension": num_outputs}
    return Choice("Regressor", arguments, loss, link)


def _label_keys(num_outputs: int, classes: Sequence[Any] | None) -> list[Any]:
    count = max(num_outputs, 2)
    # A wrapper that saw one class only still has a model of two.
    return list(range(count)) if classes is None or len(classes) != count else list(classes)


def _classifier(num_outputs: int, keys: list[Any]) -> Choice:
    if num_outputs == 2:
        return _with_head(heads.MultiClassHead(label_keys=keys))
    return Choice("Classifier", {"label_keys": keys})


def _quantiles(num_outputs: int, levels: tuple[float, ...], sorts: bool) -> Choice:
    if len(levels) == 1:
        arguments: dict[str, Any] = {
            "quantiles": check_number("alpha", levels[0], "(0, 1)"),
            "label_dimension": num_outputs,
        }
        return Choice("QuantileRegressor", arguments)
    if len(levels) != num_outputs:
        raise ValueError(f"it has {len(levels)} quantiles for {num_outputs} outputs.")
    if sorts:
        arguments = {"quantiles": heads.QuantileHead(levels).quantiles, "label_dimension": 1}
        return Choice("QuantileRegressor", arguments)
    return _with_head(heads.CustomLossHead(PinballLoss(levels), logit_dimension=num_outputs))


def choose(objective: ForeignObjective, num_outputs: int, classes: Sequence[Any] | None) -> Choice:
    keys = _label_keys(num_outputs, classes)
    match objective.kind, objective.parameters, num_outputs:
        case "squared", _, _:
            return _regressor(num_outputs)
        case "absolute", _, _:
            return _regressor(num_outputs, "mean_absolute_error")
        case "percentage", _, _:
            return _regressor(num_outputs, "mean_absolute_percentage_error")
        case "squared_log", _, _:
            return _regressor(num_outputs, "mean_squared_logarithmic_error")
        case "huber", (delta,), _:
            return _regressor(
                num_outputs, keras.losses.Huber(check_number("delta", delta, "(0, inf)"))
            )
        case "logit", _, _:
            return _regressor(num_outputs, keras.losses.BinaryCrossentropy(from_logits=True))
        case "gamma", _, _:
            return _regressor(num_outputs, gamma_loss, "exp")
        case ("poisson", _, _) | ("tweedie", (1.0,), _):
            return _with_head(heads.PoissonHead(num_outputs))
        case "tweedie", (power,), _:
            return _with_head(heads.TweedieHead(power, num_outputs))
        case "quantile" | "sorted_quantile" as kind, levels, _:
            return _quantiles(num_outputs, levels, sorts=kind == "sorted_quantile")
        case "binary", _, 1:
            return _classifier(1, keys)
        case "one_versus_all", _, _:
            return _with_head(OneVersusAllHead(num_outputs, keys))
        case "sigmoid", _, 1 if classes is not None:
            return _with_head(OneVersusAllHead(1, keys))
        case "binary" | "sigmoid", _, _:
            return _with_head(heads.MultiLabelHead(num_outputs))
        case "softmax", _, _ if num_outputs > 1:
            return _classifier(num_outputs, keys)
        case "cox", _, 1:
            return _with_head(heads.CoxHead())
        case "aft", (scale,), 1:
            choice = _with_head(heads.AFTHead(objective.distribution, scale))
            return choice._replace(curve=TimeScale(0, objective.distribution, scale))
        case "ranking", _, 1:
            return Choice("Ranker", {})
    raise ValueError(f"a {objective.kind} objective cannot have {num_outputs} outputs.")
