"""The plain built-in network, on whose logits trees are boosted."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.network.columns import (
    ColumnNetwork,
    Layers,
    Shape,
    centres_and_scales,
    is_number,
    label_spread,
)
from tf_boosted.network.interface import Inputs
from tf_boosted.training.settings import Settings

_CATEGORY_WIDTH, _SPARSE_WIDTH = 4, 32
_SAMPLE_ROWS = 1 << 16
_MOST_DEVIATIONS = 4.0  # Numbers are squeezed smoothly to within so many.
_MOST_LINEAR_DEVIATIONS = 1000.0  # Without hidden layers, so that a trend goes on.


class TabularNetwork(ColumnNetwork):
    """Normalised numbers, flags for missing ones and embedded categories, into dense layers."""

    def __init__(
        self, shape: Shape, feature_columns: Sequence[str] | None, feeds_trees: bool, team: Team
    ) -> None:
        super().__init__(Layers(), feature_columns, team)
        self._units, self._activation, self._dropout, seed = shape
        self._seed, self._feeds_trees = seed % 2**30, feeds_trees

    def describe(
        self, rows: EncodedRows, settings: Settings, spec: LabelSpec, is_frozen: bool
    ) -> dict[str, Any]:
        schema, team = self.schema_for(rows, settings), self._team
        table = rows.table.without(settings.prelude.reserved_columns)
        some = np.arange(0, table.num_rows, table.num_rows // _SAMPLE_ROWS + 1)
        numbers = EncodedTable(schema, table).batch(some).dense[:, is_number(schema)]
        return {
            "schema": schema.to_json(),
            "numbers": centres_and_scales(numbers, team),
            "flagged": np.flatnonzero(team.max(np.isnan(numbers).any(axis=0))).tolist(),
            "start": settings.head.best_constant(rows, spec, team).tolist(),
            "spread": label_spread(rows.labels[some], settings, spec, team),
            **({} if self._units else {"reach": _MOST_LINEAR_DEVIATIONS}),
        }

    def configure(self, description: Mapping[str, Any]) -> None:
        super().configure(description)
        schema, add = self.schema, self.layer.add
        self._flagged = np.array(description["flagged"], np.int32)
        self._reach = description.get("reach", _MOST_DEVIATIONS)
        sizes = schema.num_categories[: len(schema.dense)][~is_number(schema)] + 1
        self._category_width = len(sizes) * _CATEGORY_WIDTH
        num_sparse = schema.num_features - len(schema.dense)

        def embedding(name: str, rows: int, width: int, seed: int) -> keras.layers.Layer | None:
            start = keras.initializers.RandomNormal(stddev=0.05, seed=self._seed + seed)
            return add(name, keras.layers.Embedding(rows, width, start), None) if rows else None

        self._categories = embedding("categories", int(sizes.sum()), _CATEGORY_WIDTH, 0)
        self._sparse = embedding("sparse", num_sparse, _SPARSE_WIDTH, 1)
        width = len(self._centres) + len(self._flagged) + self._category_width
        width += _SPARSE_WIDTH * (num_sparse > 0)
        self._input_width, self._stack = width, []
        for index, units in enumerate(self._units):
            seed = self._seed + 2 + index
            start = keras.initializers.GlorotUniform(seed)
            dense = keras.layers.Dense(units, self._activation, kernel_initializer=start)
            self._stack.append(add(f"dense_{index}", dense, width))
            dropout = keras.layers.Dropout(self._dropout, seed=seed)
            self._stack.append(add(f"dropout_{index}", dropout, units))
            width = units
        # The output starts at the best constant.
        last = keras.layers.Dense(len(self.start), kernel_initializer="zeros")
        self._stack.append(add("logits", last, width))
        self.layer.built = True

    def _input_layer(
        self, dense: tf.Tensor, rows: tf.Tensor, features: tf.Tensor, values: tf.Tensor
    ) -> tf.Tensor:
        scores, missing = self._scores(dense)
        squeezed = self._reach * tf.tanh(scores / self._reach)
        parts = [squeezed, tf.gather(missing, self._flagged, axis=1)]
        if self._categories is not None:
            embedded = self._categories(self._category_ids(dense))
            parts.append(tf.reshape(embedded, [-1, self._category_width]))
        if self._sparse is not None:
            embedded = self._sparse(features - len(self.schema.dense))
            embedded *= tf.cast(self._amounts(values), embedded.dtype)[:, None]
            parts.append(tf.math.unsorted_segment_sum(embedded, rows, tf.shape(dense)[0]))
        joined = tf.concat([tf.cast(part, tf.float32) for part in parts], axis=1)
        return tf.ensure_shape(joined, [None, self._input_width])

    def forward(self, inputs: Inputs, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        features = outputs = self._input_layer(*inputs)
        for layer in self._stack:
            outputs = layer(outputs, training=training)
        logits = tf.cast(outputs, tf.float64) * self.spread + self.start
        return logits, features if self._feeds_trees else features[:, :0]
