"""What the built-in networks share: they read a raw table through a schema of their own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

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

_FAR_CENTRE = 1e4  # A column needs float64 if its centre is so many times its spread.


class Shape(NamedTuple):
    hidden_units: Sequence[int]
    activation: Callable[[tf.Tensor], tf.Tensor]
    dropout: float
    seed: int


def _moments(values: np.ndarray) -> tuple[float, ...]:
    """The count, then the mean and variance without the extremes, then the whole variance."""
    values = values[np.isfinite(values)].astype(np.float64)
    if not len(values):
        return 0.0, 0.0, 0.0, 0.0
    trimmed = np.clip(values, *np.quantile(values, [0.01, 0.99]))
    return len(values), trimmed.mean(), trimmed.var(), values.var()


def centres_and_scales(matrix: np.ndarray, team: Team) -> list[tuple[float, float]]:
    """Of each column, over all workers."""
    own = np.reshape([_moments(values) for values in matrix.T], (-1, 4))
    counts, means, trimmed, whole = np.stack(team.gather(own)).transpose(2, 0, 1)
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    centres = (shares * means).sum(axis=0)
    variances = (shares * (trimmed + (means - centres) ** 2)).sum(axis=0)
    scales = np.sqrt(np.where(variances > 0, variances, (shares * whole).sum(axis=0)))
    return list(zip(centres.tolist(), np.where(scales > 0, scales, 1).tolist(), strict=True))


def is_number(schema: Schema) -> np.ndarray:
    return schema.kinds[: schema.num_primary] == Kind.NUMBER


def label_spread(
    labels: np.ndarray, settings: Settings, spec: LabelSpec, team: Team
) -> list[float]:
    """What the network's outputs are multiplied by."""
    if units := settings.head.units(spec):
        return list(units)
    if settings.head.link(spec) is IDENTITY and labels.shape[1] == spec.num_outputs:
        return [scale for _, scale in centres_and_scales(labels, team)]
    return [1.0] * spec.num_outputs


class Layers(keras.layers.Layer):
    """Holds layers that can be sized only once there is data."""

    def __init__(self) -> None:
        super().__init__(name="dnn")

    def add(self, name: str, made: keras.layers.Layer, width: int | None) -> keras.layers.Layer:
        # An attribute before it is built, so that a checkpoint being restored finds it.
        setattr(self, name, made)
        made.build((None, width))
        return made


class ColumnNetwork(Network):
    """Its inputs are the dense features, and the sparse ones' rows, features and values."""

    layer: Layers

    def __init__(self, layer: Layers, feature_columns: Sequence[str] | None, team: Team) -> None:
        super().__init__(team)
        self.layer, self._columns = layer, feature_columns

    def schema_for(self, rows: EncodedRows, settings: Settings) -> Schema:
        table, team = rows.table.without(settings.prelude.reserved_columns), self._team
        schema = settings.schema_of(table, self._columns, "dnn_feature_columns")
        return agreement.extended_schema(team, agreement.common_schema(team, schema), table, True)

    def configure(self, description: Mapping[str, Any]) -> None:
        super().configure(description)
        self.schema = Schema.from_json(description["schema"])
        self._centres, self._scales = np.reshape(description["numbers"], (-1, 2)).T
        self.start, self.spread = (np.array(description[key]) for key in ("start", "spread"))

    def inputs(self) -> tuple[Schema, set[int]]:
        numbers = np.flatnonzero(is_number(self.schema))
        return self.schema, set(numbers[abs(self._centres) > _FAR_CENTRE * self._scales].tolist())

    def inputs_of(self, table: Table) -> Inputs:
        batch = EncodedTable(self.schema, table, warns=False).batch(slice(None))
        rows = columns.rows_of(batch.row_splits) if len(batch.row_splits) else np.empty(0, np.int64)
        dense = batch.dense.astype(np.float64)
        return tuple(map(tf.constant, (dense, rows, batch.sparse_features, batch.sparse_values)))

    def traced_inputs_of(self, tensors: Mapping[str, tf.Tensor]) -> Inputs:
        rows = encode_tensors(self.schema, tensors)
        if rows.sparse_keys is None:
            return rows.dense, None, None, None
        (keys, values), size = rows.entries(), self.schema.num_features
        return rows.dense, keys // size, keys % size, values

    def _scores(self, dense: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The numbers in deviations from their centres, and which are missing, and so 0."""
        numbers = tf.gather(dense, np.flatnonzero(is_number(self.schema)), axis=1)
        missing = tf.math.is_nan(numbers)
        scores = (numbers - self._centres) / self._scales
        return tf.where(missing, tf.zeros_like(numbers), scores), missing

    def _category_ids(self, dense: tf.Tensor) -> tf.Tensor:
        """Places among all the columns' categories, where each column's begin with missing."""
        is_category = ~is_number(self.schema)
        sizes = self.schema.num_categories[: len(is_category)][is_category] + 1
        ids = tf.gather(dense, np.flatnonzero(is_category), axis=1)
        ids = tf.cast(tf.where(tf.math.is_nan(ids), tf.zeros_like(ids), ids + 1), tf.int32)
        return ids + (np.cumsum(sizes) - sizes).astype(np.int32)

    @staticmethod
    def _amounts(values: tf.Tensor) -> tf.Tensor:
        """What a sparse value's embedding is multiplied by."""
        return tf.where(tf.math.is_finite(values), tf.asinh(values), tf.zeros_like(values))
