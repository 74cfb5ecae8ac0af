"""Building and extending an ensemble, and the paths that old pickles hold."""

import pickle

import numpy as np

import tf_boosted as tfbt
from tf_boosted.ensemble.trees import Ensemble, Tree


def tree(features, categories=None, **options):
    features, ones = np.array(features), np.ones(len(features))
    return Tree(features, ones, ones, categories or {}, ones[:, None], gains=2.0, **options)


def test_built_trees_are_numbered_one_after_another():
    first, second = tree([3, -1, 0, -1, -1]), tree([1, -1, -1], {0: [2, 70_000]}, round=1)
    built = Ensemble.of([first, second])
    assert built.roots.tolist() == [0, 5]
    assert built.lefts.tolist() == [1, 0, 3, 0, 0, 6, 0, 0]
    assert built.gains.tolist() == (2 * built.thresholds).tolist() == [2, 0, 2, 0, 0, 2, 0, 0]
    assert built.tree_of_nodes().tolist() == [0] * 5 + [1] * 3
    assert [built.categories_of(node) for node in (0, 5, 6)] == [[], [2, 70_000], []]
    assert (built.num_rounds, built.count_in(1), built.count_in(None)) == (2, 1, 2)


def test_a_round_replaces_unfinished_trees_and_changes_no_earlier_ensemble():
    unfinished = Ensemble.of([tree([0, -1, -1], {0: [1]}, is_finished=False, num_layers=1)])
    start = Ensemble().with_round(unfinished.arrays, np.empty(0))
    assert (start.num_rounds, start.unfinished_layers) == (0, 1)
    later = start.with_round(Ensemble.of([tree([-1])]).arrays, np.empty(0))
    assert (later.num_rounds, later.features.tolist(), len(later.categories)) == (1, [-1], 0)
    assert (start.features.tolist(), start.categories_of(0)) == ([0, -1, -1], [1])


def test_an_accumulator_pickled_under_its_released_path_opens():
    accumulator = tfbt.ops.QuantileAccumulator()
    accumulator.add(np.arange(100.0))
    text = pickle.dumps(accumulator, protocol=0)
    released = text.replace(b"tf_boosted._native.sketch", b"tf_boosted.ops.sketch")
    assert released != text
    assert pickle.dumps(pickle.loads(released), protocol=0) == text
