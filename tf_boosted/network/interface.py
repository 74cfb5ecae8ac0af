"""What a combined model needs from its network."""

import functools
from collections.abc import Mapping
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.tracing import quiet_function
from tf_boosted._native.batch import blocks
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.table import Table
from tf_boosted.distribute.team import Team
from tf_boosted.features.schema import Schema
from tf_boosted.training.settings import Settings

Inputs: TypeAlias = tf.Tensor  # Or any structure of them that the network takes.
_RUN_ROWS = 1024


class Network:
    layer: keras.layers.Layer  # Owns the weights.

    def __init__(self, team: Team) -> None:
        self._team = team
        self.description: Mapping[str, Any] | None = None
        infer = functools.partial(self.forward, training=False)
        self._infer = quiet_function(infer, reduce_retracing=True)

    def describe(
        self, rows: EncodedRows, settings: Settings, spec: LabelSpec, is_frozen: bool
    ) -> dict[str, Any]:
        """What the first training data settles, as JSON types. Refuses data that does not fit."""
        raise NotImplementedError

    def configure(self, description: Mapping[str, Any]) -> None:
        """Makes the network ready, from `describe`'s result or a saved copy of it."""
        self.description = description

    def inputs(self) -> Mapping[str, tf.TensorSpec] | tuple[Schema, set[int]]:
        """As `NetworkStage` gives them."""
        raise NotImplementedError

    def inputs_of(self, table: Table) -> Inputs:
        raise NotImplementedError

    def traced_inputs_of(self, tensors: Mapping[str, tf.Tensor]) -> Inputs:
        raise NotImplementedError

    def forward(self, inputs: Inputs, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits, and the features for the trees, [rows, 0] if there are none."""
        raise NotImplementedError

    def run(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """`forward` over a whole table, outside training."""
        tables = map(table.take, blocks(table.num_rows, _RUN_ROWS))
        parts = [self._infer(self.inputs_of(some)) for some in tables]
        logits, features = (np.concatenate(column) for column in zip(*parts, strict=True))
        return logits.astype(np.float64), features
