"""An imported model's rules, in the form that is saved with it and runs on raw tensors."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_boosted.data.table import BARE
from tf_boosted.features.runtimes.tensors import TensorOperations
from tf_boosted.features.schema import Schema
from tf_boosted.features.transforms.columns import OTHER_CODE, Rule


@keras.saving.register_keras_serializable("tf_boosted")
class InputRules:
    """Turns a marker value into NaN, and category codes into those that the model lists.

    Args:
        num_columns: How many columns the model reads.
        names: Their names, if they have any.
        last_codes: Pairs of a column and its greatest known code. Fractions are dropped, and codes
            out of range become `OTHER_CODE`.
        missing_range: Numbers in this closed range are missing.
        missing_columns: Where that holds. None is everywhere.
    """

    def __init__(
        self,
        num_columns: int,
        names: Sequence[str],
        last_codes: Sequence[Sequence[int]],
        missing_range: Sequence[float] | None,
        missing_columns: Sequence[int] | None,
    ) -> None:
        self.num_columns = num_columns
        self.names = list(names)
        self.last_codes = [list(pair) for pair in last_codes]
        self.missing_range = None if missing_range is None else list(missing_range)
        self.missing_columns = None if missing_columns is None else list(missing_columns)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "InputRules":
        return cls(**config)

    def of_columns(self, schema: Schema) -> list[Rule]:
        """One for each of the schema's dense columns."""
        column_of = {name: column for column, name in enumerate(self.names)}
        columns = [s.index if s.source == BARE else column_of[s.source] for s in schema.dense]
        marked = set(columns if self.missing_columns is None else self.missing_columns)
        missing_range = tuple(self.missing_range) if self.missing_range else None
        last_codes: dict[int | None, int] = {pair[0]: pair[1] for pair in self.last_codes}
        return [Rule(missing_range if c in marked else None, last_codes.get(c)) for c in columns]

    def _by_column(self, pairs: Sequence[Sequence[int]], columns: ArrayLike) -> tf.Tensor:
        """The number that is paired with each of the columns, or -1."""
        table = np.full(self.num_columns + 1, -1.0)
        table[[column for column, _ in pairs]] = [number for _, number in pairs]
        return tf.gather(table, tf.minimum(columns, self.num_columns))

    def _apply(self, values: tf.Tensor, columns: ArrayLike) -> tf.Tensor:
        if values.dtype == tf.string:  # An export's signature takes categories as text.
            values = tf.strings.to_number(tf.where(values == "", "nan", values), tf.float64)
        ops, values = TensorOperations(), tf.cast(values, tf.float64)
        marked = Rule(self.missing_range).apply(ops, values, values, OTHER_CODE)
        if self.missing_columns is not None:
            is_marked = self._by_column([(c, 1) for c in self.missing_columns], columns) > 0
            marked = tf.where(is_marked, marked, values)
        if not self.last_codes:
            return marked
        last = self._by_column(self.last_codes, columns)
        codes = Rule(last_code=last).apply(ops, tf.floor(marked), marked, OTHER_CODE)
        return tf.where(last < 0, marked, codes)

    def _apply_by_name(self, features: Mapping[str, Any]) -> dict[str, Any]:
        """Like columns go through the same ops, because each op is slow to trace, save and load."""
        positions = [str(index) for index in range(len(features))]
        names = self.names or (positions if set(positions) == set(features) else features)
        column_of = {name: column for column, name in enumerate(names)}
        coded, alike = {column for column, _ in self.last_codes}, collections.defaultdict(list)
        for name, values in features.items():
            if name not in column_of or not isinstance(values, tf.Tensor):
                continue
            if values.dtype == tf.string and column_of[name] not in coded:
                continue
            if values.dtype == tf.string and tf.executing_eagerly():
                raise TypeError(
                    f"Column {name!r} holds categories, but the imported model knows only their "
                    "codes. Pass the codes that it was trained with, as numbers, with NaN for "
                    "missing."
                )
            alike[values.dtype, values.shape.rank == 1 or name].append(name)
        changed = dict(features)
        for group in alike.values():
            stacked = tf.stack([features[name] for name in group], axis=-1)
            applied = self._apply(stacked, [column_of[name] for name in group])
            changed.update(zip(group, tf.unstack(applied, len(group), axis=-1), strict=True))
        return changed

    def __call__(self, features: Any) -> Any:
        if isinstance(features, Mapping):
            return self._apply_by_name(features)
        if isinstance(features, tf.SparseTensor):
            if self.missing_columns is None:
                return features.with_values(self._apply(features.values, features.indices[:, 1]))
            features = tf.sparse.to_dense(tf.sparse.reorder(features))
        if features.dtype == tf.string and tf.executing_eagerly():
            raise TypeError("x holds text, but the imported model takes a matrix of numbers.")
        features = features[:, None] if features.shape.rank == 1 else features
        return self._apply(features, tf.range(tf.shape(features)[1]))
