"""The trees rearranged so that stock ops can walk them with few steps.

The tables are made with TensorFlow ops: once for an export, and at each call of a traced function,
which thereby follows further training.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted.config import LearnerConfig
from tf_boosted.ensemble.averaging import averaged_weights, averages
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.trees import FEATURE, LEFT, MISSING_LEFT, OUTPUT, ROOT, ROUND
from tf_boosted.ops.batch import Kind


class Tables(NamedTuple):
    """A row at node i moves to `right[i] - (its value in columns[i] <= thresholds[i])`.

    The columns are `features` twice over. Missing is NaN in the first half, which fails every
    test, and -inf in the second, which passes. A leaf has a NaN threshold and is its own right
    child. The first tree is one leaf of zeros, so that no table is empty.

    A category must also have its bit, number id + 1, among the `words` from `first_words[i]` on.
    Its threshold is the largest id that has, and bit 0, for missing values, is always set.
    """

    features: Any  # int32: those that some node tests.
    columns: Any  # int32 [nodes]
    thresholds: Any  # float [nodes]
    right: Any  # int32 [nodes]
    first_words: Any  # int32 [nodes], 0 for numbers; None if there are no categories.
    words: Any  # int32, or None likewise.
    values: Any  # float32 [nodes, width]
    roots: Any  # int32 [trees, 1]
    weights: Any  # float [trees, 1, 1]
    groups: Any  # int32 [trees]: which `width` outputs a tree adds to; None if all.
    bias: Any  # float [outputs]
    depth: Any  # An int, or an int32 tensor.
    packed: Any = None  # int32 [nodes, 3], in place of columns, thresholds and right.


def _after(first: Any, tensor: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.constant([first], tensor.dtype), tensor], 0)


def _depth(roots: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    def descend(depth: tf.Tensor, level: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        children = tf.gather(right, level)
        children = tf.boolean_mask(children, children > level)
        return depth + 1, tf.concat([children - 1, children], 0)

    return tf.while_loop(
        lambda _, level: tf.size(level) > 0,
        descend,
        (tf.constant(-1), roots),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
    )[0]


def _category_bits(keys: tf.Tensor, by_set: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Each node's largest id and first word, and the words."""
    owners, bits = tf.cast(keys // 2**32, tf.int32) + 1, tf.cast(keys % 2**32, tf.int32) + 1
    last = tf.maximum(tf.math.unsorted_segment_max(bits, owners, tf.size(by_set)), 0)
    sizes = tf.where(by_set, last // 32 + 1, 0)
    first = tf.where(by_set, tf.cumsum(sizes, exclusive=True) + 1, 0)
    starts = _after(0, tf.boolean_mask(first, by_set))
    words = tf.math.unsorted_segment_sum(
        tf.concat([tf.ones_like(starts), tf.bitwise.left_shift(1, bits % 32)], 0),
        tf.concat([starts, tf.gather(first, owners) + bits // 32], 0),
        tf.reduce_sum(sizes) + 1,
    )
    return last - 1, first, words


def make_tables(arrays: Mapping[str, Any], state: State, config: LearnerConfig) -> Tables:
    """From tensors of the ensemble's arrays. Of `state`, only what training keeps is read."""
    trees, nodes, weights = arrays["trees"], arrays["nodes"], arrays["weights"]
    if averages(config):
        weights = averaged_weights(config, weights, trees[:, ROUND], state.has_bias_tree)
    tested = _after(-1, nodes[:, FEATURE])
    is_leaf, tested = tested < 0, tf.maximum(tested, 0)
    features, columns = tf.unique(tested)
    right = tf.where(is_leaf, tf.range(tf.size(tested)), _after(0, nodes[:, LEFT]) + 2)
    thresholds = tf.where(is_leaf, np.float64(np.nan), _after(0, arrays["thresholds"]))
    is_category, first_words, words = state.known.schema.kinds == Kind.CATEGORY, None, None
    if is_category.any():
        by_set = tf.gather(is_category, tested) & ~is_leaf
        largest, first_words, words = _category_bits(arrays["categories"], by_set)
        thresholds = tf.where(by_set, tf.cast(largest, tf.float64), thresholds)
    missing_left = tf.where(is_leaf, 0, _after(0, nodes[:, MISSING_LEFT]))
    roots = _after(0, trees[:, ROOT] + 1)
    return Tables(
        features=features,
        columns=columns + missing_left * tf.size(features),
        thresholds=thresholds,
        right=right,
        first_words=first_words,
        words=words,
        values=tf.pad(arrays["values"], [[1, 0], [0, 0]]),
        roots=roots[:, None],
        # Not 0 for the first: LiteRT's converter fails on a product with nothing but zeros.
        weights=tf.cast(_after(1, weights), tf.float64)[:, None, None],
        groups=_after(0, trees[:, OUTPUT] // tf.shape(arrays["values"])[1]),
        bias=tf.reshape(arrays["bias"], [len(state.bias)]),
        depth=_depth(roots, right),
    )


def live_tables(variables: Mapping[str, Any], state: State, config: LearnerConfig) -> Tables:
    """For a traced function, from the model's weights as they are at each call."""
    # The columns and vocabularies are constants of the graph, and cannot follow.
    unchanged = tf.debugging.Assert(
        tf.equal(variables["header"][1], state.known.fingerprint),
        ["The model's columns, categories or classes have changed: trace the function again."],
    )
    with tf.control_dependencies([unchanged]):
        arrays = {name: tf.identity(variables[name]) for name in ("bias", *state.trees.arrays)}
    return make_tables(arrays, state, config)


def fixed_tables(state: State, config: LearnerConfig) -> Tables:
    """NumPy arrays, for the model as it is now."""
    with tf.device("/CPU:0"):
        arrays = {"bias": state.bias, **state.trees.arrays}
        made = make_tables({name: tf.constant(a) for name, a in arrays.items()}, state, config)
    tables = Tables(*(None if table is None else table.numpy() for table in made))
    if not len(state.trees.arrays["categories"]):  # The thresholds then say everything.
        tables = tables._replace(first_words=None, words=None)
    if tables.values.shape[1] == len(state.bias):
        tables = tables._replace(groups=None)
    return tables._replace(depth=int(tables.depth))


def rounded_down(thresholds: Any) -> np.ndarray:
    """float32 thresholds that divide float32 values just as these do."""
    with np.errstate(over="ignore"):
        near = np.asarray(thresholds).astype(np.float32)
        near = np.where(near > thresholds, np.nextafter(near, np.float32(-np.inf)), near)
    # Runtimes read subnormal numbers as zero, and "below zero" must not become "at most zero".
    return np.where(near < 0, np.minimum(near, -np.finfo(np.float32).tiny), near)


def packed_tables(tables: Tables) -> Tables:
    """For features that are all float32: a node is read in one step, which saves a quarter."""
    fields = [tables.columns, rounded_down(tables.thresholds).view(np.int32), tables.right]
    return tables._replace(packed=np.stack(fields, 1), columns=None, thresholds=None, right=None)
