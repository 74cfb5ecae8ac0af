"""Categories as a graph compares them: as bytes, or as numbers of one type."""

from __future__ import annotations

import contextlib

import numpy as np
import tensorflow as tf

from tf_boosted.data.columns import category_text
from tf_boosted.data.schema import ColumnSpec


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
