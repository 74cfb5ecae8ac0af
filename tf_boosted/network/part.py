"""Puts a network before the trees: its logits are their offsets, its features their columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted import distillation
from tf_boosted.data.columns import Arrays, Numbers
from tf_boosted.data.examples import Examples
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.schema import Schema
from tf_boosted.data.table import Table, read_table
from tf_boosted.network.interface import Network
from tf_boosted.training.task import Items, Task

LOGITS, OFFSETS, FEATURES = "<network logits>", "<offsets>", "dnn"


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkTask(Task):
    get_network: Callable[[], Network]
    trees_stand_alone: Callable[[], bool]
    distillation_weight: float = 0.0
    distillation_loss: Callable[..., Any] | None = None

    @property
    def reserved_columns(self) -> list[str]:
        return [*super().reserved_columns, LOGITS]

    @property
    def added_columns(self) -> list[str]:
        return [FEATURES]

    @property
    def has_extra_loss(self) -> bool:
        return self.distillation_weight > 0

    def raw(self) -> Task:
        """The task as the network sees it."""
        shared = {field.name: getattr(self, field.name) for field in dataclasses.fields(Task)}
        return dataclasses.replace(Task(**shared), feature_columns=None, offset_column_name=None)

    def _added(self, logits: Any, features: Any) -> dict[str, Any]:
        added = {LOGITS: logits, OFFSETS: logits * 0 if self.trees_stand_alone() else logits}
        return {**added, FEATURES: features} if features.shape[1] else added

    def _extended(self, table: Table) -> Table:
        if FEATURES in table.columns:
            raise ValueError(
                f"The name {FEATURES!r} is kept for the network's features. Rename that column."
            )
        logits, features = self.get_network().run(table)
        if not np.isfinite(logits).all():
            raise ValueError(
                "The network's output is not finite. Check its inputs and its learning rate."
            )
        columns = {
            name: column for name, column in table.columns.items() if not isinstance(column, Arrays)
        }
        added = {name: Numbers(values) for name, values in self._added(logits, features).items()}
        return Table({**columns, **added}, table.num_rows, table.index)

    def select(self, table: Table) -> Sequence[str] | None:
        if self.feature_columns is None or FEATURES not in table.columns:
            return self.feature_columns
        return [*self.feature_columns, FEATURES]

    def extend(self, examples: Examples) -> Examples:
        return dataclasses.replace(examples, table=self._extended(examples.table))

    def read(self, x: Any, y: Any, sample_weight: Any) -> Examples:
        return self.extend(super().read(x, y, sample_weight))

    def read_features(self, x: Any, schema: Schema) -> Table:
        engineered = self.feature_engineering_fn is not None
        return self._extended(super().read_features(x, schema) if engineered else read_table(x))

    def extend_tensors(self, tensors: Mapping[str, Any]) -> Mapping[str, Any]:
        network = self.get_network()
        return {
            **tensors,
            **self._added(*network.forward(network.traced_inputs_of(tensors), training=False)),
        }

    def loss_inputs(self, items: Items) -> Any:
        column = items.table.columns[LOGITS]
        return (
            tf.constant(column.values)
            if self.has_extra_loss and isinstance(column, Numbers)
            else None
        )

    def extra_losses(self, logits: tf.Tensor, loss_inputs: Any, spec: LabelSpec) -> tf.Tensor:
        default = distillation.cross_entropy if spec.classes else distillation.squared_logits
        loss = self.distillation_loss or default
        # Weights of one: the learner applies the real ones to the result.
        losses = loss(tf.cast(loss_inputs, logits.dtype), logits, tf.ones_like(logits[:, :1]))
        return self.distillation_weight * tf.reshape(losses, [-1])
