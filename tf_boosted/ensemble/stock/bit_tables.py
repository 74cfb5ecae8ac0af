"""The trees rearranged so that stock ops can route 64 rows in one word.

A *set* is a row of words with a bit for each row of the batch. The sets of a feature's slots share
no bit, so adding sets joins them, and running sums give "up to this slot".
"""

from typing import NamedTuple

import numpy as np

from tf_boosted._native.batch import Kind
from tf_boosted.ensemble.stock.slots import ColumnSearch, Slots, ValueSearch
from tf_boosted.ensemble.trees import Ensemble
from tf_boosted.features.transforms.base import Matrix


class BitTables(NamedTuple):
    """Splits come level by level. Each divides the set that reaches it into two children.

    A test is a sum of terms: rows of the slots' sets, then of their running sums, then of those
    negated. A level's children are the sets that pass its tests, and then those that fail.
    """

    dense: tuple[ColumnSearch, ...]
    sparse: ValueSearch | None
    is_tested: Matrix  # bool [features], with `sparse`.
    num_slots: int
    terms: Matrix  # int32: end to end, [terms, tests] for each group of tests that are as long.
    term_shapes: tuple[tuple[int, ...], ...]
    splits: Matrix  # int32 [2, splits]: which of the last level's children it is, and its test.
    levels: tuple[int, ...]  # The number of splits in each.
    leaves: Matrix  # int32 [places, trees]: which of all children is there, from 1; 0 for none.


class _Tests(NamedTuple):
    terms: np.ndarray  # [2, terms]: the row, and the test.
    of_nodes: np.ndarray
    pass_left: np.ndarray  # By node: whether the rows that pass go left.


def _tests(trees: Ensemble, slots: Slots) -> _Tests:
    """A sparse feature has sets only of what is stored, so what is absent must fail its tests."""
    by_cut, by_set, missing_left = slots.by_cut, slots.by_set, trees.missing_left > 0
    pass_left = ~((slots.kinds == Kind.SPARSE_ZERO) & (trees.thresholds >= 0))
    pass_left &= ~((slots.kinds == Kind.SPARSE_MISSING) & missing_left)
    first, cut, last = slots.first[slots.tested], slots.of_thresholds, slots.last[slots.tested]
    # Many nodes ask the same of a number: the slots after one and up to another, and missing.
    after, through = np.where(pass_left, first, cut), np.where(pass_left, cut, last)
    with_missing = missing_left == pass_left
    codes = ((after * slots.size + through) * 2 + with_missing)[by_cut]
    _, examples, numbered = np.unique(codes, return_index=True, return_inverse=True)
    of_nodes, examples = np.full(len(first), -1), by_cut[examples]
    of_nodes[by_cut], of_nodes[by_set] = numbered, len(examples) + np.arange(len(by_set))
    missing = np.concatenate([examples, by_set])
    missing = missing[with_missing[missing]]
    terms = [
        [through[examples] + slots.size, of_nodes[examples]],
        [after[examples] + 2 * slots.size, of_nodes[examples]],
        [slots.of_categories, of_nodes[trees.listed_categories()[0]]],
        [first[missing], of_nodes[missing]],
    ]
    return _Tests(np.hstack(terms), of_nodes, pass_left)


def _grouped(terms: np.ndarray, num_tests: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The terms by group, and the tests in their new order. Segment sums are ten times slower."""
    rows, tests = terms[:, np.argsort(terms[1], kind="stable")]
    counts = np.bincount(tests, minlength=num_tests)
    groups, found = np.ceil(np.log2(np.maximum(counts, 3) / 3)), []
    for group in np.unique(groups):
        own = counts[groups == group]
        padded = np.zeros((len(own), max(own.max(), 1)), np.int32)
        padded[np.arange(padded.shape[1]) < own[:, None]] = rows[groups[tests] == group]
        found.append(padded.T)
    return tuple(found), np.argsort(groups, kind="stable")


def bit_tables(trees: Ensemble, slots: Slots, num_dense: int, at_places: np.ndarray) -> BitTables:
    """`at_places` is [trees, places]: 1 + the leaf that is there, or 0."""
    tests = _tests(trees, slots)
    terms, order = _grouped(tests.terms, int(tests.of_nodes.max()) + 1)
    test_of = np.argsort(order)[tests.of_nodes]
    nodes, children, splits = trees.roots, np.zeros(len(trees.nodes) + 1, np.int32), []
    positions, count = np.zeros(len(trees), np.int64), 1
    while (goes_on := trees.features[nodes] >= 0).any():
        nodes = nodes[goes_on]
        splits.append(np.array([positions[goes_on], test_of[nodes]], np.int32))
        lefts, pass_left = trees.lefts[nodes], tests.pass_left[nodes]
        nodes = np.concatenate([lefts + ~pass_left, lefts + pass_left])
        positions = np.arange(len(nodes))
        children[nodes + 1], count = positions + count, count + len(nodes)
    has_sparse = slots.used[-1] >= num_dense
    return BitTables(
        dense=slots.column_searches(num_dense),
        sparse=slots.search if has_sparse else None,
        is_tested=slots.last > 0 if has_sparse else None,
        num_slots=slots.size,
        terms=np.concatenate([group.ravel() for group in terms]),
        term_shapes=tuple(group.shape for group in terms),
        splits=np.hstack(splits),
        levels=tuple(level.shape[1] for level in splits),
        leaves=np.ascontiguousarray(children[at_places].T),
    )
