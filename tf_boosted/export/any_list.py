"""Reads features of `tf.train.Example` records that may come in more than one type of list.

`ParseExample` takes one type for each feature, so these are decoded message by message.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_boosted.features.runtimes.tensors import TensorOperations

# In the order of their fields in a Feature.
LISTS = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
_MESSAGES = {"bytes_list": "BytesList", "float_list": "FloatList", "int64_list": "Int64List"}


def _decoded(messages: tf.Tensor, kind: str, fields: Mapping[str, tf.DType]) -> list[tf.Tensor]:
    """How often each field occurs, and then each one's values, padded."""
    flat = tf.concat([tf.reshape(messages, [-1]), [""]], 0)  # The op refuses an empty batch.
    sizes, values = tf.io.decode_proto(flat, f"tensorflow.{kind}", [*fields], [*fields.values()])
    shapes = (tf.concat([tf.shape(messages), tf.shape(part)[1:]], 0) for part in (sizes, *values))
    pairs = zip((sizes, *values), shapes, strict=True)
    return [tf.reshape(part[:-1], shape) for part, shape in pairs]


def _first_fields(messages: tf.Tensor) -> list[tf.Tensor]:
    """Any message reads as a BytesList of its first field, which keeps a field that is repeated."""
    return _decoded(messages, "BytesList", {"value": tf.string})


def features_named(records: tf.Tensor, names: Sequence[str]) -> tf.Tensor:
    """[rows, names]: each serialised Feature, or "". Of repeats, the last counts."""
    maps = tf.strings.reduce_join(_first_fields(records)[1], axis=1)  # Joined messages merge.
    entries = _first_fields(maps)[1]
    fields = {"key": tf.string, "value": tf.string}
    _, keys, features = _decoded(tf.reshape(entries, [-1]), "Features.FeatureEntry", fields)
    wanted = np.array([name.encode("utf-8", "surrogateescape") for name in names], object)
    columns = tf.cast(TensorOperations().find(wanted, np.arange(len(names)), keys[:, 0]), tf.int32)
    at = tf.range(tf.size(columns))
    cells = tf.where(
        columns < 0, -1, at // tf.maximum(tf.shape(entries)[1], 1) * len(names) + columns
    )
    last = tf.math.unsorted_segment_max(at + 1, cells, tf.size(records) * len(names))
    found = tf.gather(tf.concat([[""], features[:, 0]], 0), tf.maximum(last, 0))
    return tf.reshape(found, [-1, len(names)])


def _decimal(values: tf.Tensor) -> tf.Tensor:
    """As categories are spelt: whole numbers without a point, and others in their fewest digits."""
    if values.dtype == tf.int64:
        return tf.strings.as_string(values)
    finite, text = tf.where(tf.math.is_finite(values), values, 0.0), tf.strings.as_string(values)
    for digits in range(9, 5, -1):
        spelt = tf.strings.as_string(finite, precision=digits, shortest=True)
        text = tf.where(tf.strings.to_number(spelt) == values, spelt, text)
    text = tf.where(
        finite == tf.floor(values), tf.strings.as_string(finite + 0.0, precision=0), text
    )
    return tf.where(tf.math.is_nan(values), "", text)


def _converted(values: tf.Tensor, dtype: tf.DType, missing: tf.Tensor) -> tf.Tensor:
    if values.dtype == tf.string:  # A number takes text only if it has never held a value.
        return values if dtype == tf.string else tf.fill(tf.shape(values), missing)
    return _decimal(values) if dtype == tf.string else tf.cast(values, dtype)


def read_lists(
    features: tf.Tensor,
    names: Sequence[str],
    kinds: Collection[str],
    missing: tf.Tensor,
    width: int | None,
) -> tf.Tensor:
    """[rows, names, values], in the type of `missing`. With a `width`, a list has that or none."""
    present, *lists = _decoded(features, "Feature", dict.fromkeys(LISTS, tf.string))
    is_wrong = tf.reduce_any((present > 0) & [kind not in kinds for kind in LISTS], axis=2)
    parts = []
    for kind, messages in zip(LISTS, lists, strict=True):
        if kind in kinds:
            sizes, values = _decoded(messages[..., 0], _MESSAGES[kind], {"value": LISTS[kind]})
            parts.append((sizes, _converted(values, missing.dtype, missing)))
            is_wrong |= width is not None and (sizes[..., 0] != 0) & (sizes[..., 0] != width)
    wanted = f"{' or '.join(kinds)}{'' if width is None else f' of length {width}'}"
    culprits = tf.boolean_mask(tf.constant(list(names)), tf.reduce_any(is_wrong, axis=0))
    check = tf.debugging.Assert(tf.size(culprits) == 0, [f"Not a {wanted}: feature", culprits])
    with tf.control_dependencies([check]):
        longest = tf.reduce_max([tf.shape(v)[2] for _, v in parts]) if width is None else width
        found = tf.fill(tf.stack([tf.shape(features)[0], len(names), longest]), missing)
    for sizes, values in parts:
        at = tf.minimum(tf.range(longest), tf.shape(values)[2] - 1)
        found = tf.where(tf.range(longest) < sizes, tf.gather(values, at, axis=2), found)
    return found
