"""Routes a few rows in very few ops, where it is the number of ops that takes the time.

A table holds every node's answer for every slot of its feature, eight nodes to a byte. From a row's
slots come all the answers at once, and so each node's successor. A level is then one lookup.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted.ensemble.stock.slots import Slots, ValueSearch
from tf_boosted.ensemble.trees import Ensemble
from tf_boosted.features.transforms.base import Matrix

_MOST_BYTES = 1 << 26
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.int32)


def _answers(trees: Ensemble, slots: Slots, nodes: np.ndarray) -> np.ndarray:
    """uint8 [bytes, slots] for the nodes, ascending, of one feature: whether a row goes left."""
    feature = slots.tested[nodes[0]]
    own = np.arange(slots.first[feature], slots.last[feature] + 1)
    if len(slots.by_set) and nodes[0] in slots.by_set:
        starts, ends = trees.categories.searchsorted([nodes << 32, nodes + 1 << 32])
        rows = np.repeat(np.arange(len(nodes)), ends - starts)
        listed = starts[rows] + np.arange(len(rows)) - rows.searchsorted(rows)
        left = np.zeros((len(nodes), len(own)), bool)
        left[rows, slots.of_categories[listed] - own[0]] = True
    else:
        left = own <= slots.of_thresholds[nodes, None]
    left[:, 0] = trees.missing_left[nodes]
    return np.packbits(left, axis=0)


class Successors(NamedTuple):
    """Its states are the splits, feature by feature and padded to bytes, and then the leaves."""

    features: Matrix  # int32: those that some node tests.
    search: ValueSearch
    answers: Matrix  # uint8
    bytes_: Matrix  # int32 [2, bytes]: which of `features` it is for; its start, less that's slot.
    right: Matrix  # int32 [states]: the right child. A leaf is its own.
    to_left: Matrix  # int32 [splits]: from there to the left child.
    roots: Matrix  # int32 [trees, 1]
    depth: int

    @classmethod
    def of(
        cls, trees: Ensemble, slots: Slots, places: np.ndarray, num_places: int, depth: int
    ) -> "Successors | None":
        """`places` numbers the leaves, and 0 is a first tree. None if the table is too large."""
        splits = np.flatnonzero(slots.tested >= 0)
        splits = splits[np.argsort(slots.tested[splits], kind="stable")]
        counts = np.bincount(slots.tested[splits])[slots.used]
        num_bytes, widths = (counts + 7) // 8, (slots.last - slots.first + 1)[slots.used]
        if num_bytes @ widths > _MOST_BYTES:
            return None
        parts = [_answers(trees, slots, nodes) for nodes in np.split(splits, counts.cumsum()[:-1])]
        num_splits, columns = 8 * int(num_bytes.sum()), np.repeat(np.arange(len(counts)), num_bytes)
        starts = widths[columns].cumsum() - widths[columns] - slots.first[slots.used][columns]
        states, gaps = places + num_splits, 8 * num_bytes - counts
        states[splits] = np.arange(len(splits)) + np.repeat(gaps.cumsum() - gaps, counts)
        children = np.tile(np.arange(num_splits + num_places, dtype=np.int32), (2, 1))
        children[:, states[splits]] = states[trees.lefts[splits] + [[0], [1]]]
        return cls(
            features=slots.used.astype(np.int32),
            search=slots.search,
            answers=np.concatenate([part.ravel() for part in parts]),
            bytes_=np.array([columns, starts], np.int32),
            right=children[1],
            to_left=(children[0] - children[1])[:num_splits],
            roots=np.append(num_splits, states[trees.roots]).astype(np.int32)[:, None],
            depth=depth,
        )

    def find_places(self, values: tf.Tensor) -> tf.Tensor:
        """int32 [trees, rows], from the values [rows, features]."""
        shape, (num_splits,), (num_states,) = tf.shape(values), self.to_left.shape, self.right.shape
        keys = tf.tile(self.search.key_of(tf.cast(self.features, tf.int64)), shape[:1])
        slots = tf.reshape(self.search.slots(keys, tf.reshape(values, [1, -1])), shape)
        columns, starts = tf.unstack(self.bytes_)
        found = tf.gather(self.answers, tf.gather(slots, columns, axis=1) + starts)
        left = tf.reshape(tf.gather(_BITS, tf.cast(found, tf.int32)), [-1, num_splits])
        moves = tf.pad(left * self.to_left, [[0, 0], [0, num_states - num_splits]])
        firsts = tf.range(shape[0]) * num_states
        following = tf.reshape(moves + self.right + firsts[:, None], [-1])
        states = self.roots + firsts
        for _ in range(self.depth):
            states = tf.gather(following, states)
        return states - (firsts + num_splits)
