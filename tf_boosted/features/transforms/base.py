"""What a transform is, and the few operations that it may use."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from tf_boosted.data.columns import category_text
from tf_boosted.features.schema import ColumnSpec

# Whatever holds [rows, columns] in one runtime. It has `+ - * // % < <=`, with a number or one for
# each column. In ONNX `//` rounds towards zero, and LiteRT has none for int64.
Matrix: TypeAlias = tf.Tensor  # Or an array, or an ONNX `Value`.


class Transform(Protocol):
    def apply(self, ops: "Operations", values: Matrix) -> Matrix:
        """Features, with NaN for missing."""


class Operations(Protocol):
    """One runtime's operators. A method that has code here needs none there."""

    feature_type: DTypeLike = np.float64

    def apply(self, transform: Transform, values: Matrix) -> Matrix:
        """A runtime may know a quicker way, or need another."""
        return transform.apply(self, values)

    def as_features(self, values: Matrix) -> Matrix:
        return self.cast(values, self.feature_type)

    def cast(self, values: Matrix, dtype: DTypeLike) -> Matrix: ...
    def floor(self, values: Matrix) -> Matrix: ...
    def is_nan(self, values: Matrix) -> Matrix: ...
    def within(self, values: Matrix, low: Matrix, high: Matrix) -> Matrix:
        """Whether raw numbers lie in a closed range."""
        values = self.cast(values, np.float64)
        return (values >= low) & (values <= high)

    def where(self, condition: Matrix, chosen: Matrix, other: Matrix) -> Matrix:
        """Either side may be constant, and then takes the type of the other."""

    def take(self, values: Matrix, columns: Sequence[int]) -> Matrix: ...
    def join(self, parts: Sequence[Matrix]) -> Matrix:
        """Side by side."""

    def gather(self, table: np.ndarray, rows: Matrix, width: int | None = None) -> Matrix:
        """Rows of a table. With a `width`, those that one row asks for are put side by side."""

    def matmul(self, values: Matrix, weights: np.ndarray) -> Matrix:
        return values @ weights

    def argmax(self, values: Matrix) -> Matrix:
        """[rows]"""

    def find(self, keys: np.ndarray, targets: np.ndarray, values: Matrix) -> Matrix:
        """int64: the target of the key that equals each value, or -1. The keys ascend."""

    def count_below(self, cuts: np.ndarray, column: Matrix, feature: int) -> Matrix:
        """int64: how many of the ascending cuts lie below each value of a feature."""

    def by_column(
        self, values: Matrix, count: int, compute: Callable[[int, Matrix], Matrix]
    ) -> Matrix:
        if count == 1:
            return compute(0, values)
        return self.join([compute(at, self.take(values, [at])) for at in range(count)])

    def find_by_column(
        self, keys: Sequence[np.ndarray], targets: Sequence[np.ndarray], values: Matrix
    ) -> Matrix:
        return self.by_column(values, len(keys), lambda i, own: self.find(keys[i], targets[i], own))

    def count_below_by_column(
        self, cuts: Sequence[np.ndarray], values: Matrix, features: Sequence[int]
    ) -> Matrix:
        return self.by_column(
            values, len(cuts), lambda i, own: self.count_below(cuts[i], own, features[i])
        )

    def find_categories(self, specs: Sequence[ColumnSpec], raw: Matrix, floor: bool) -> Matrix:
        """Each raw value's place in its vocabulary, or -1; with `floor`, that of its whole part."""
        keys, places = zip(
            *(typed_keys(spec, tf.as_dtype(raw.dtype)) for spec in specs), strict=True
        )
        return self.find_by_column(keys, places, self.floor(raw) if floor else raw)


def typed_keys(spec: ColumnSpec, dtype: tf.DType) -> tuple[np.ndarray, np.ndarray]:
    """The values of a type that name the spec's categories, ascending, and the position of each.

    They are bytes, int64 or float64.
    """
    found = {}
    for text, position in spec.positions.items():
        if dtype == tf.string:
            found[text.encode("utf-8", "surrogateescape")] = position
            continue
        with contextlib.suppress(ValueError, OverflowError), np.errstate(over="ignore"):
            kind = dtype.as_numpy_dtype if dtype.is_floating else np.int64
            # A short decimal may spell a float32 value that has been widened.
            for number in (kind(text), np.float32(text)) if dtype == tf.float64 else (kind(text),):
                if category_text(number.item()) == text:
                    found[number.item()] = position
    keys = sorted(found)
    kind = object if dtype == tf.string else np.float64 if dtype.is_floating else np.int64
    return np.array(keys, kind), np.array([found[key] for key in keys], np.int64)
