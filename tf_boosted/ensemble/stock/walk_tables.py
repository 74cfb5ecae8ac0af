"""The trees rearranged so that stock ops can walk them with few steps.

The tables are made with TensorFlow ops: once for an export, and at each call of a traced function
whose model has trained on since.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted._native.batch import Kind
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.ensemble.trees import ARRAY_NAMES, Ensemble
from tf_boosted.features.transforms.base import Matrix


class Tables(NamedTuple):
    """A row at node i moves to `right[i] - (its value in columns[i] <= thresholds[i])`.

    The columns are `features` twice over. Missing is NaN in the first half, which fails every
    test, and -inf in the second, which passes. A leaf has a NaN threshold and is its own right
    child. The first tree is one leaf of zeros, so that no table is empty.

    A category must also have its bit, number id + 1, among the `words` from `first_words[i]` on.
    Its threshold is the largest id that has, and bit 0, for missing values, is always set.
    """

    features: Matrix  # int32: those that some node tests.
    columns: Matrix  # int32 [nodes]
    thresholds: Matrix  # float [nodes]
    right: Matrix  # int32 [nodes]
    first_words: Matrix  # int32 [nodes], 0 for numbers; None if there are no categories.
    words: Matrix  # int32, or None likewise.
    values: Matrix  # float [nodes, width]
    roots: Matrix  # int32 [trees, 1]
    weights: Matrix  # float [trees, 1, 1]; None if `values` are multiplied by them already.
    groups: Matrix  # int32 [trees]: which `width` outputs a tree adds to; None if all.
    bias: Matrix  # float [outputs]
    depth: Matrix  # An int, or an int32 tensor.
    unit: float | None = None  # What `values` count, if they are integers.


def _after(first: int, tensor: tf.Tensor) -> tf.Tensor:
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


def _category_bits(trees: Ensemble, by_set: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Each node's largest id and first word, and the words."""
    owners, bits = (tf.cast(part, tf.int32) + 1 for part in trees.listed_categories())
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


def _make_tables(trees: Ensemble, bias: tf.Tensor, model: TrainedModel) -> Tables:
    """`trees` holds tensors. Of `model`, only what further training keeps is read."""
    weights = trees.weights
    if model.averaging is not None:
        weights = model.averaging.weights(trees, None, model.has_bias_tree)
    tested = _after(-1, trees.features)
    is_leaf, tested = tested < 0, tf.maximum(tested, 0)
    features, columns = tf.unique(tested)
    right = tf.where(is_leaf, tf.range(tf.size(tested)), _after(0, trees.lefts) + 2)
    thresholds = tf.where(is_leaf, np.float64(np.nan), _after(0, trees.thresholds))
    is_category, first_words, words = model.schema.kinds == Kind.CATEGORY, None, None
    if is_category.any():
        by_set = tf.gather(is_category, tested) & ~is_leaf
        largest, first_words, words = _category_bits(trees, by_set)
        thresholds = tf.where(by_set, tf.cast(largest, tf.float64), thresholds)
    missing_left = tf.where(is_leaf, 0, _after(0, trees.missing_left))
    roots = _after(0, trees.roots + 1)
    return Tables(
        features=features,
        columns=columns + missing_left * tf.size(features),
        thresholds=thresholds,
        right=right,
        first_words=first_words,
        words=words,
        values=tf.pad(trees.values, [[1, 0], [0, 0]]),
        roots=roots[:, None],
        # Not 0 for the first: LiteRT's converter fails on a product with nothing but zeros.
        weights=tf.cast(_after(1, weights), tf.float64)[:, None, None],
        groups=_after(0, trees.outputs // tf.shape(trees.values)[1]),
        bias=tf.reshape(bias, [len(model.bias)]),
        depth=_depth(roots, right),
    )


def live_tables(weights: Mapping[str, tf.Tensor], model: TrainedModel) -> Tables:
    """From a model's weights as they are at each call of a traced function."""
    trees = Ensemble(**{name: weights[name] for name in ARRAY_NAMES})
    return _make_tables(trees, weights["bias"], model)


def fixed_tables(model: TrainedModel) -> Tables:
    """NumPy arrays, for the model as it is now."""
    with tf.device("/CPU:0"):
        trees = Ensemble(**{name: tf.constant(a) for name, a in model.ensemble.arrays.items()})
        made = _make_tables(trees, tf.constant(model.bias), model)
    tables = tf.nest.map_structure(lambda table: None if table is None else table.numpy(), made)
    if not len(model.ensemble.categories):  # The thresholds then say everything.
        tables = tables._replace(first_words=None, words=None)
    if tables.values.shape[1] == len(model.bias):
        tables = tables._replace(groups=None)
    return tables._replace(depth=int(tables.depth))
