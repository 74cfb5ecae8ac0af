"""The built-in network, which takes raw tables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._native.batch import Kind
from tf_boosted.data import columns
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.table import Table
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.links import IDENTITY
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.runtimes.tensors import encode_tensors
from tf_boosted.features.schema import Schema
from tf_boosted.network.interface import Inputs, Network
from tf_boosted.training.dataset import agreement
from tf_boosted.training.settings import Settings

_CATEGORY_WIDTH, _SPARSE_WIDTH = 4, 32
_SAMPLE_ROWS = 1 << 16
_FAR_CENTRE = 1e4  # A column needs float64 if its centre is so many times its spread.
_MOST_DEVIATIONS = 4.0  # Numbers are squeezed smoothly to within so many.


def _moments(values: np.ndarray) -> tuple[float, ...]:
    """The count, then the mean and variance without the extremes, then the whole variance."""
    values = values[np.isfinite(values)].astype(np.float64)
    if not len(values):
        return 0.0, 0.0, 0.0, 0.0
    trimmed = np.clip(values, *np.quantile(values, [0.01, 0.99]))
    return len(values), trimmed.mean(), trimmed.var(), values.var()


def _centres_and_scales(matrix: np.ndarray, team: Team) -> list[tuple[float, float]]:
    """Of each column, over all workers."""
    own = np.reshape([_moments(values) for values in matrix.T], (-1, 4))
    counts, means, trimmed, whole = np.stack(team.gather(own)).transpose(2, 0, 1)
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    centres = (shares * means).sum(axis=0)
    variances = (shares * (trimmed + (means - centres) ** 2)).sum(axis=0)
    scales = np.sqrt(np.where(variances > 0, variances, (shares * whole).sum(axis=0)))
    return list(zip(centres.tolist(), np.where(scales > 0, scales, 1).tolist(), strict=True))


class _Layers(keras.layers.Layer):
    """Holds layers that can be sized only once there is data."""

    def __init__(self) -> None:
        super().__init__(name="dnn")


class TabularNetwork(Network):
    """Normalised numbers, flags for missing ones and embedded categories, into dense layers."""

    def __init__(
        self,
        hidden_units: Sequence[int],
        feature_columns: Sequence[str] | None,
        activation: Callable[[tf.Tensor], tf.Tensor],
        dropout: float,
        feeds_trees: bool,
        seed: int,
        team: Team,
    ) -> None:
        super().__init__(team)
        self.layer, self._feeds_trees = _Layers(), feeds_trees
        self._units, self._columns, self._seed = hidden_units, feature_columns, seed % 2**30
        self._activation, self._dropout = activation, dropout

    def describe(
        self, rows: EncodedRows, settings: Settings, spec: LabelSpec, is_frozen: bool
    ) -> dict[str, Any]:
        table, team = rows.table.without(settings.prelude.reserved_columns), self._team
        schema = settings.schema_of(table, self._columns, "dnn_feature_columns")
        schema = agreement.extended_schema(team, agreement.common_schema(team, schema), table, True)
        some = np.arange(0, table.num_rows, table.num_rows // _SAMPLE_ROWS + 1)
        numbers = EncodedTable(schema, table).batch(some).dense[:, self._is_number(schema)]
        spread = np.ones(spec.num_outputs)
        if settings.head.link(spec) is IDENTITY and rows.labels.shape[1] == spec.num_outputs:
            spread = np.array(_centres_and_scales(rows.labels[some], team))[:, 1]
        return {
            "schema": schema.to_json(),
            "numbers": _centres_and_scales(numbers, team),
            "flagged": np.flatnonzero(team.max(np.isnan(numbers).any(axis=0))).tolist(),
            "start": settings.head.best_constant(rows, spec, team).tolist(),
            "spread": spread.tolist(),
        }

    @staticmethod
    def _is_number(schema: Schema) -> np.ndarray:
        return schema.kinds[: len(schema.dense)] == Kind.NUMBER

    def configure(self, description: Mapping[str, Any]) -> None:
        super().configure(description)
        self._schema = schema = Schema.from_json(description["schema"])
        self._centres, self._scales = np.reshape(description["numbers"], (-1, 2)).T
        self._flagged = np.array(description["flagged"], np.int32)
        self._start, self._spread = (np.array(description[key]) for key in ("start", "spread"))
        # Each category column's rows of one table: first missing, then its categories.
        sizes = schema.num_categories[: len(schema.dense)][~self._is_number(schema)] + 1
        self._first_rows = (np.cumsum(sizes) - sizes).astype(np.int32)
        num_sparse, layer = schema.num_features - len(schema.dense), self.layer

        def add(name: str, made: keras.layers.Layer, width: int | None) -> keras.layers.Layer:
            # An attribute before it is built, so that a checkpoint being restored finds it.
            setattr(layer, name, made)
            made.build((None, width))
            return made

        def embedding(name: str, rows: int, width: int, seed: int) -> keras.layers.Layer | None:
            start = keras.initializers.RandomNormal(stddev=0.05, seed=self._seed + seed)
            return add(name, keras.layers.Embedding(rows, width, start), None) if rows else None

        self._categories = embedding("categories", int(sizes.sum()), _CATEGORY_WIDTH, 0)
        self._sparse = embedding("sparse", num_sparse, _SPARSE_WIDTH, 1)
        width = len(self._centres) + len(self._flagged) + len(sizes) * _CATEGORY_WIDTH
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
        last = keras.layers.Dense(len(self._start), kernel_initializer="zeros")
        self._stack.append(add("logits", last, width))
        layer.built = True

    def inputs(self) -> tuple[Schema, set[int]]:
        numbers = np.flatnonzero(self._is_number(self._schema))
        return self._schema, set(numbers[abs(self._centres) > _FAR_CENTRE * self._scales].tolist())

    def inputs_of(self, table: Table) -> Inputs:
        batch = EncodedTable(self._schema, table, warns=False).batch(slice(None))
        rows = columns.rows_of(batch.row_splits) if len(batch.row_splits) else np.empty(0, np.int64)
        dense = batch.dense.astype(np.float64)
        return tuple(map(tf.constant, (dense, rows, batch.sparse_features, batch.sparse_values)))

    def traced_inputs_of(self, tensors: Mapping[str, tf.Tensor]) -> Inputs:
        rows = encode_tensors(self._schema, tensors)
        if rows.sparse_keys is None:
            return rows.dense, None, None, None
        (keys, values), size = rows.entries(), self._schema.num_features
        return rows.dense, keys // size, keys % size, values

    def _input_layer(
        self, dense: tf.Tensor, rows: tf.Tensor, features: tf.Tensor, values: tf.Tensor
    ) -> tf.Tensor:
        is_number = self._is_number(self._schema)
        numbers = tf.gather(dense, np.flatnonzero(is_number), axis=1)
        missing = tf.math.is_nan(numbers)
        scores = tf.where(missing, tf.zeros_like(numbers), (numbers - self._centres) / self._scales)
        squeezed = _MOST_DEVIATIONS * tf.tanh(scores / _MOST_DEVIATIONS)
        parts = [squeezed, tf.gather(missing, self._flagged, axis=1)]
        if self._categories is not None:
            ids = tf.gather(dense, np.flatnonzero(~is_number), axis=1)
            ids = tf.cast(tf.where(tf.math.is_nan(ids), tf.zeros_like(ids), ids + 1), tf.int32)
            embedded = self._categories(ids + self._first_rows)
            parts.append(tf.reshape(embedded, [-1, len(self._first_rows) * _CATEGORY_WIDTH]))
        if self._sparse is not None:
            amounts = tf.where(tf.math.is_finite(values), tf.asinh(values), tf.zeros_like(values))
            embedded = self._sparse(features - len(self._schema.dense))
            embedded *= tf.cast(amounts, embedded.dtype)[:, None]
            parts.append(tf.math.unsorted_segment_sum(embedded, rows, tf.shape(dense)[0]))
        joined = tf.concat([tf.cast(part, tf.float32) for part in parts], axis=1)
        return tf.ensure_shape(joined, [None, self._input_width])

    def forward(self, inputs: Inputs, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        features = outputs = self._input_layer(*inputs)
        for layer in self._stack:
            outputs = layer(outputs, training=training)
        logits = tf.cast(outputs, tf.float64) * self._spread + self._start
        return logits, features if self._feeds_trees else features[:, :0]
