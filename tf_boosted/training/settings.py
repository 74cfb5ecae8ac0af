"""Everything that the user has chosen, through a model's constructor and `compile`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted import distillation
from tf_boosted._util.checks import check_integer
from tf_boosted.config import LearnerConfig
from tf_boosted.data.examples import EncodedRows, Examples
from tf_boosted.data.grouping import Grouping
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.table import Table, check_present
from tf_boosted.ensemble.links import IDENTITY
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.trained import Averaging, TrainedModel
from tf_boosted.features.inference import infer_schema
from tf_boosted.features.prelude import NETWORK_FEATURES, Prelude
from tf_boosted.features.schema import Schema
from tf_boosted.heads.base import Head


class Distillation(NamedTuple):
    """A second loss, which draws the trees' logits towards a network's."""

    weight: float
    loss: Callable[..., tf.Tensor] | None

    def losses(self, network: tf.Tensor, logits: tf.Tensor, spec: LabelSpec) -> tf.Tensor:
        default = distillation.cross_entropy if spec.classes else distillation.squared_logits
        # Weights of one: the booster applies the real ones to the result.
        arguments = tf.cast(network, logits.dtype), logits, tf.ones_like(logits[:, :1])
        return self.weight * tf.reshape((self.loss or default)(*arguments), [-1])


@dataclasses.dataclass(frozen=True)
class Settings:
    head: Head
    config: LearnerConfig
    prelude: Prelude
    examples_per_layer: int | Callable[[int], int] | None
    center_bias: bool
    feature_columns: tuple[str, ...] | None
    distillation: Distillation | None = None
    categorical_features: tuple[str, ...] | None = None
    text_features: tuple[str, ...] | None = None
    time_column: str | None = None
    group_column: str | None = None
    sparse_absent: str = "zero"
    preset: str | None = None
    seed: int = 0
    dtype: str = "float32"
    loss: Callable[..., tf.Tensor] | None = None
    metrics: tuple[Any, ...] = ()
    weighted_metrics: tuple[Any, ...] = ()
    run_eagerly: bool = False

    @property
    def grouping(self) -> Grouping:
        return self.prelude.grouping

    @property
    def is_direct(self) -> bool:
        """Whether a row's loss is the head's, of that row's own logits."""
        is_plain = self.prelude.logits_modifier_function is None and self.distillation is None
        return is_plain and self.grouping.rows_per_example == 1

    def without_network(self) -> "Settings":
        """For reading the user's own columns."""
        return dataclasses.replace(self, prelude=self.prelude.without_network(), distillation=None)

    def layer_size(self, layer: int) -> int:
        size = self.examples_per_layer
        return check_integer("examples_per_layer", int(size(layer)) if callable(size) else size, 1)

    def blank_schema(self, table: Table, selector: str = "feature_columns") -> Schema:
        """The columns that the trees may use, before their categories are known."""
        selected = self.feature_columns
        if selected is not None and self.prelude.network and NETWORK_FEATURES in table.columns:
            selected = (*selected, NETWORK_FEATURES)
        return self.schema_of(table, selected, selector)

    def schema_of(self, table: Table, selected: Sequence[str] | None, selector: str) -> Schema:
        """Of the selected columns, or all that are features."""
        for argument, name in {
            "time_column": self.time_column,
            "group_column": self.group_column,
        }.items():
            check_present(filter(None, [name]), table.columns, f"for {argument}")
        unused = {self.group_column} - {None, *(selected or ())}
        table = table.without([*self.prelude.reserved_columns, *map(str, unused)])
        categorical = [name for name in self.categorical_features or () if name not in unused]
        is_zero, texts = self.sparse_absent == "zero", self.text_features or ()
        return infer_schema(table, selected, categorical, is_zero, selector, texts)

    def encode(
        self, examples: Examples, spec: LabelSpec, weight_unit: float | None = None
    ) -> EncodedRows:
        """Training uses the model's unit of weight. By default the unit is the largest weight."""
        examples, group_splits = self.grouping.arrange(examples, spec)
        weights = examples.weights
        if weight_unit is None:
            weight_unit = 1.0 if weights is None else float(weights.max(initial=0)) or 1.0
        elif weights is None and weight_unit != 1:
            weights = np.ones(len(examples))
        return EncodedRows(
            examples.table,
            self.head.encode(spec.in_order(examples.labels), spec),
            None if weights is None else (weights / weight_unit).astype(np.float32),
            weight_unit,
            self.prelude.offsets(examples.table, spec.num_outputs),
            group_splits,
        )

    def trained(self, state: State) -> TrainedModel:
        spec = state.known.labels
        config = self.config
        self.prelude.follow(state.known.layout)
        averaging = Averaging(config.average_last_n_trees, config.average_last_percent_trees)
        # The head's link and classes are for the difference of a pair's scores.
        is_whole = self.grouping.rows_per_example == 1
        return TrainedModel(
            prelude=self.prelude,
            schema=state.known.schema,
            ensemble=state.ensemble,
            bias=state.bias,
            has_bias_tree=state.has_bias_tree,
            averaging=averaging if any(averaging) else None,
            link=self.head.link(spec) if is_whole else IDENTITY,
            labels=spec,
            classes=self.head.classes(spec) if is_whole else (),
            dtype=self.dtype,
            network_share=state.known.choices.network_share,
            network_offset=state.known.choices.network_offset,
            calibration=state.calibration,
        )
