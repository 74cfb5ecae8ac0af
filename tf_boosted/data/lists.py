"""A ranker's listwise batches, `[queries, items]`, as a row for each item."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted.data import nests
from tf_boosted.data.table import BARE, as_nest, describe, inputs_of, named_columns


def _lengths(values: Any) -> np.ndarray:
    if isinstance(values, tf.RaggedTensor):
        return values.row_lengths().numpy()
    num_queries, num_items, *_ = nests.shape_of(values)
    return np.full(num_queries or 0, num_items)


@dataclasses.dataclass(frozen=True)
class Lists:
    lengths: np.ndarray  # Of each query's list, with any padding.
    queries: np.ndarray  # With `items`, where each item that is no padding is.
    items: np.ndarray

    @classmethod
    def _like(cls, values: Any) -> "Lists":
        lengths = _lengths(values)
        return cls(lengths, *np.nonzero(np.arange(lengths.max(initial=0)) < lengths[:, None]))

    @classmethod
    def of_labels(cls, x: Any, y: Any, query_column: str) -> "Lists | None":
        """None unless the labels are `[queries, items]`. A negative one marks padding."""
        if len(shape := nests.shape_of(y)) != 2 or named_columns(y) is not None:
            return None
        parts = inputs_of(x)
        has_lists = any(len(nests.shape_of(part)) > 2 for part in parts.values())
        if shape[1] == 1 and not has_lists and (query_column in parts or BARE in parts):
            return None
        lists = cls._like(y)
        is_item = ~(np.asarray(lists.rows_of("y", y), np.float64) < 0)
        return cls(lists.lengths, lists.queries[is_item], lists.items[is_item])

    @classmethod
    def of_features(cls, x: Any, ranks: Mapping[str, int]) -> "Lists | None":
        """None unless a column has an axis more than the rank that it has as rows."""
        for name, values in inputs_of(x).items():
            shape, usual = nests.shape_of(values), ranks.get(name, None if ranks else 2)
            if usual is not None and len(shape) > usual and shape[1:] != (1,):
                return cls._like(values)
        return None

    def rows_of(self, name: str, values: Any) -> Any:
        """What has one value, or another length, for each query is repeated for its items."""
        if isinstance(values, tf.SparseTensor):
            raise TypeError(f"{name} is sparse, but a listwise batch must be dense or ragged.")
        values = values if isinstance(values, tf.RaggedTensor) else np.asarray(values)
        if nests.num_rows(values) != len(self.lengths):
            raise ValueError(
                f"{name} must have a row for each of the {len(self.lengths)} queries; its shape "
                f"is {values.shape}."
            )
        is_listed = len(values.shape) > 1 and np.array_equal(_lengths(values), self.lengths)
        if not is_listed and len(values.shape) > 2:
            raise ValueError(f"The lists in {name} differ in length from those of the labels.")
        if not isinstance(values, tf.RaggedTensor):
            return values[self.queries, self.items] if is_listed else values[self.queries]
        if not is_listed:
            return tf.gather(values, self.queries)
        return tf.gather(values.values, values.row_starts().numpy()[self.queries] + self.items)

    def features_of(self, x: Any) -> Any:
        if named_columns(x) is None:
            return self.rows_of("x", x)
        return nests.mapped(lambda name, values: self.rows_of(describe(name), values), as_nest(x))

    def restore(self, values: np.ndarray) -> np.ndarray:
        """`[queries, items]` from `[rows, 1]`, padded with NaN."""
        padded = np.full((len(self.lengths), self.lengths.max(initial=0)), np.nan, values.dtype)
        padded[self.queries, self.items] = values[:, 0]
        return padded


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Batches' results, one under another. Shorter lists are padded with NaN."""
    if len(widths := {part.shape[1:] for part in parts}) > 1:
        gaps = ([(0, 0), (0, max(widths)[0] - part.shape[1])] for part in parts)
        parts = [np.pad(p, gap, constant_values=np.nan) for p, gap in zip(parts, gaps, strict=True)]
    return np.concatenate(parts)
