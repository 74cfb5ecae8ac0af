"""What a head must say. Users construct the subclasses."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._native.losses import NativeLoss
from tf_boosted._util.checks import check_optional_integer
from tf_boosted.data import columns, labels
from tf_boosted.data.columns import Column
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import MAX_OUTPUTS, LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble import links
from tf_boosted.heads.objective import NativeObjective, Objective

# A Newton step on a logit runs away where the model is confident and wrong.
MAX_LOGIT_STEP = 30.0
# On a logarithm, its step upwards is the ratio of label to prediction, not the log of that.
MAX_LOG_STEP = 3.0
serializable = keras.saving.register_keras_serializable("tf_boosted")


class Head:
    """A kind of task: its labels, its objective, the link to its predictions, and its metrics."""

    # The Keras losses that are the same as this head's own, which is then used in their place.
    keras_losses: tuple[str, ...] = ()
    loss_name = "a custom loss"
    step_limit = math.inf
    offset_reach: tuple[float, ...] = ()  # As in `Prelude`.
    starts_at_best = False  # Whether a stream does too, as steps from 0 would not get there.
    has_classes = False
    label_range = (-math.inf, math.inf)
    weight_column_name: str | None = None
    metrics_fn: Callable[..., dict[str, Any]] | None = None

    def declared(self) -> LabelSpec | None:
        """What is known before any label has been seen."""
        raise NotImplementedError

    def describe(self, y: Column) -> LabelSpec:
        raise NotImplementedError

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        """float64 [rows, width], checked."""
        raise NotImplementedError

    def spread_of(self, y: Column, weights: np.ndarray | None, team: Team) -> float:
        """For `LabelSpec.spread`."""
        return 0.0

    def units(self, spec: LabelSpec) -> tuple[float, ...]:
        """The scale of each logit, if the head knows it. `curvature` is then in those units."""
        return ()

    def are_valid(self, y: tf.Tensor) -> tf.Tensor:
        """In a graph, which values `encode` would take."""
        low, high = self.label_range
        return (y >= low) & (y <= high)

    def outcomes(self, y: np.ndarray) -> np.ndarray:
        """The columns of encoded labels that say how rare a row is."""
        return y

    def repeated(self, y: tf.Tensor) -> tf.Tensor:
        """In a graph, a matrix of values as `encode` would lay it out."""
        return y

    def classes(self, spec: LabelSpec) -> tuple[Any, ...]:
        """Those that a prediction chooses among, if any."""
        return spec.classes

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """The loss in TensorFlow ops, for when it has to be differentiated through something."""
        raise NotImplementedError

    def native_loss(self, spec: LabelSpec) -> NativeLoss | None:
        return None

    def objective(self, spec: LabelSpec, team: Team) -> Objective | None:
        """For when nothing stands between the trees and the head's own loss. None is autodiff."""
        native = self.native_loss(spec)
        return None if native is None else NativeObjective(native)

    def check_compiled_loss(self) -> None:
        """Refuses, if no other loss can take the place of the head's own."""

    def check_by_row(self, partner: str) -> None:
        """Refuses, if there are no `example_losses`."""

    def for_keras_metric(self, predictions: tf.Tensor) -> tf.Tensor:
        """What one of Keras's own metrics compares with the labels."""
        return predictions

    def interval_form(self) -> tuple[str, float]:
        """As `Intervals` has it."""
        return "plain", 0.0

    def link_for(self, loss_name: str) -> str:
        """The `LabelSpec.link` that keeps predictions where one of Keras's losses is defined."""
        return ""

    def link(self, spec: LabelSpec) -> links.Link:
        return links.IDENTITY

    def default_metrics(self) -> list[keras.metrics.Metric]:
        return []

    def has_one_scale(self, spec: LabelSpec) -> bool:
        """Whether all outputs are in the same units, so that none can drown another."""
        return self.has_classes or self.link(spec) is links.SIGMOID

    def best_constant(self, rows: EncodedRows, spec: LabelSpec, team: Team) -> np.ndarray:
        """The logits, the same for all rows, that minimise the head's own loss."""
        return np.zeros(spec.num_outputs)

    def curvature(self, spec: LabelSpec) -> float | None:
        """The Hessian that default regularisation counts as one example; None to measure it."""
        return None

    def max_step(self, spec: LabelSpec) -> float:
        return {"exp": MAX_LOG_STEP, "sigmoid": MAX_LOGIT_STEP}.get(spec.link, self.step_limit)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Head":
        return cls(**config)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{k}={v!r}" for k, v in vars(self).items() if v is not None)
        return f"{type(self).__name__}({arguments})"


class ValueHead(Head):
    """A number for each output."""

    def _width(self) -> int | None:
        raise NotImplementedError

    def declared(self) -> LabelSpec | None:
        width = self._width()
        return None if width is None else LabelSpec(width)

    def describe(self, y: Column) -> LabelSpec:
        return LabelSpec(self._width() or columns.width_of(y))

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        values = labels.real_labels(y)
        if values.shape[1] != spec.num_outputs:
            raise ValueError(
                f"y has {values.shape[1]} columns, but the model has {spec.num_outputs} outputs "
                "(its label_dimension)."
            )
        low, high = self.label_range
        if (outside := values[(values < low) | (values > high)]).size:
            raise ValueError(
                f"{type(self).__name__} needs labels from {low} to {high}; y has {outside[0]}."
            )
        return values


class LabelDimensionHead(ValueHead):
    def __init__(self, label_dimension: int | None = None) -> None:
        self.label_dimension = check_optional_integer(
            "label_dimension", label_dimension, 1, MAX_OUTPUTS
        )

    def _width(self) -> int | None:
        return self.label_dimension
