"""The trees rearranged so that stock ops can route 64 rows in one word.

A *set* is a row of words with a bit for each row of the batch. The values of each tested feature
are divided into *slots*: missing first, and then the intervals between its cuts. The sets of a
feature's slots share no bit, so adding sets joins them, and running sums give "up to this slot".
"""

from typing import NamedTuple

import numpy as np

from tf_boosted._native.batch import Kind
from tf_boosted.ensemble.stock.walk_tables import Questions, Tables
from tf_boosted.ensemble.trees import Ensemble
from tf_boosted.features.schema import Schema
from tf_boosted.features.transforms.base import Matrix

# Dense features are searched in groups, so that few cuts are never padded to many.
_GROUP_SIZES = (512, 4096)


class Cuts(NamedTuple):
    """Of a group of dense features."""

    features: Matrix  # int32
    cuts: Matrix  # float64 [features, most], ascending and padded with infinity.
    first_slots: Matrix  # int32 [features, 1]


class SparseCuts(NamedTuple):
    """A stored value is ranked among all `cuts`, and its key then among the features' own."""

    cuts: Matrix  # float64, ascending
    keys: Matrix  # int64, ascending: feature * (cuts + 1) + the rank of one of its cuts.
    shifts: Matrix  # int32 [features]: from a key's place to its slot; -1 if never tested.
    first_slots: Matrix  # int32 [features]


class BitTables(NamedTuple):
    """Splits come level by level. Each divides the set that reaches it into two children.

    A test is a sum of terms: rows of the slots' sets, then of their running sums, then of those
    negated. A level's children are the sets that pass its tests, and then those that fail. Each
    tree has the same number of *places* for leaves, a power of two. Trees and nodes are numbered
    as for the walk, after a tree of one leaf.
    """

    dense: tuple[Cuts, ...]
    sparse: SparseCuts | None
    num_slots: int  # The first is empty, and pads the terms.
    terms: tuple[Matrix, ...]  # int32 [terms, tests], for each group of tests that are as long.
    splits: Matrix  # int32 [2, splits]: which of the last level's children it is, and its test.
    levels: tuple[int, ...]  # The number of splits in each.
    leaves: Matrix  # int32 [places, trees]: which of all children is there, from 1; 0 for none.
    nodes: Matrix  # int32 [trees * places]
    # For a few rows, which are walked once every test has been answered.
    questions: Questions  # Each test's, and last a leaf's.
    tests: Matrix  # int32 [nodes]
    places: Matrix  # int32 [nodes]: where a leaf is among `nodes`.


class _Slots:
    """A category that is listed has an interval to itself, as both it and the id below are cuts."""

    def __init__(self, features: np.ndarray, cuts: np.ndarray, num_features: int) -> None:
        self.ranked, ranks = np.unique(cuts, return_inverse=True)
        self._span = len(self.ranked) + 1
        self.keys = np.unique(features * self._span + ranks)
        self.counts = np.bincount(self.keys // self._span, minlength=num_features)
        self.shifts = 2 * np.cumsum(self.counts > 0)
        self.first = np.cumsum(self.counts) - self.counts + self.shifts - 1
        self.size = len(self.keys) + 2 * np.count_nonzero(self.counts) + 1

    def of(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        keys = features * self._span + np.searchsorted(self.ranked, values)
        return np.searchsorted(self.keys, keys) + self.shifts[features]

    def dense(self, num_dense: int) -> tuple[Cuts, ...]:
        tested = np.flatnonzero(self.counts[:num_dense])
        groups, found = np.searchsorted(_GROUP_SIZES, self.counts[tested]), []
        for features in (tested[groups == group] for group in np.unique(groups)):
            counts, first = self.counts[features], self.first[features]
            cuts = np.full((len(features), counts.max()), np.inf)
            own = self.keys[np.isin(self.keys // self._span, features)] % self._span
            cuts[np.arange(counts.max()) < counts[:, None]] = self.ranked[own]
            found.append(Cuts(features.astype(np.int32), cuts, first[:, None].astype(np.int32)))
        return tuple(found)

    def sparse(self, num_dense: int) -> SparseCuts | None:
        if not self.counts[num_dense:].any():
            return None
        shifts = np.where(self.counts > 0, self.shifts, -1).astype(np.int32)
        return SparseCuts(self.ranked, self.keys, shifts, self.first.astype(np.int32))


class _Tests(NamedTuple):
    slots: _Slots
    terms: np.ndarray  # [2, terms]: the row, and the test.
    asking: np.ndarray  # A node for each.
    of_nodes: np.ndarray
    pass_left: np.ndarray  # By node: whether the rows that pass go left.


def _tests(trees: Ensemble, schema: Schema) -> _Tests:
    """A sparse feature has sets only of what is stored, so what is absent must fail its tests."""
    tested, missing_left = trees.features.astype(np.int64), trees.missing_left > 0
    kinds = np.where(tested >= 0, schema.kinds[tested], -1)
    by_set = np.flatnonzero(kinds == Kind.CATEGORY)
    by_cut = np.flatnonzero((tested >= 0) & (kinds != Kind.CATEGORY))
    owners, ids = trees.listed_categories()
    slots = _Slots(
        np.concatenate([tested[by_cut], tested[owners], tested[owners], tested[by_set]]),
        np.concatenate([trees.thresholds[by_cut], ids, ids - 1, np.full(len(by_set), -1)]),
        schema.num_features,
    )
    pass_left = ~((kinds == Kind.SPARSE_ZERO) & (trees.thresholds >= 0))
    pass_left &= ~((kinds == Kind.SPARSE_MISSING) & missing_left)
    first, last = slots.first[tested], (slots.first + slots.counts + 1)[tested]
    with_missing, cut = missing_left == pass_left, slots.of(tested, trees.thresholds)
    # Many nodes ask the same of a number: the slots after one and up to another, and missing.
    bounds = np.where(pass_left, first, cut), np.where(pass_left, cut, last)
    codes = ((bounds[0] * slots.size + bounds[1]) * 2 + with_missing)[by_cut]
    _, examples, numbered = np.unique(codes, return_index=True, return_inverse=True)
    of_nodes, examples = np.full(len(tested), -1), by_cut[examples]
    of_nodes[by_cut], of_nodes[by_set] = numbered, len(examples) + np.arange(len(by_set))
    asking = np.concatenate([examples, by_set])
    missing = asking[with_missing[asking]]
    terms = [
        [bounds[1][examples] + slots.size, of_nodes[examples]],
        [bounds[0][examples] + 2 * slots.size, of_nodes[examples]],
        [slots.of(tested[owners], ids), of_nodes[owners]],
        [first[missing], of_nodes[missing]],
    ]
    return _Tests(slots, np.hstack(terms), asking, of_nodes, pass_left)


def _grouped(terms: np.ndarray, num_tests: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The terms by group, and the tests in their new order. Segment sums are ten times slower."""
    rows, tests = terms[:, np.argsort(terms[1], kind="stable")]
    counts = np.bincount(tests, minlength=num_tests)
    groups, found = np.ceil(np.log2(np.maximum(counts, 3) / 3)), []
    for group in np.unique(groups):
        own = counts[groups == group]
        padded = np.zeros((len(own), max(own.max(), 1)), np.int32)
        padded[np.arange(padded.shape[1]) < own[:, None]] = rows[groups[tests] == group]
        found.append(np.ascontiguousarray(padded.T))
    return tuple(found), np.argsort(groups, kind="stable")


def num_places(trees: Ensemble) -> int:
    most = int(np.diff(trees.roots, append=len(trees.nodes)).max()) // 2 + 1
    return 1 << (most - 1).bit_length()


def bit_tables(trees: Ensemble, schema: Schema, walked: Tables) -> BitTables:
    """Some tree must have a split."""
    tests = _tests(trees, schema)
    terms, order = _grouped(tests.terms, len(tests.asking))
    test_of = np.append(np.argsort(order), len(order))[tests.of_nodes]
    nodes, children, splits = trees.roots, np.zeros(len(trees.nodes), np.int64), []
    positions, count = np.zeros(len(trees), np.int64), 1
    while (goes_on := trees.features[nodes] >= 0).any():
        nodes = nodes[goes_on]
        splits.append(np.array([positions[goes_on], test_of[nodes]], np.int32))
        lefts, pass_left = trees.lefts[nodes], tests.pass_left[nodes]
        nodes = np.concatenate([lefts + ~pass_left, lefts + pass_left])
        positions = np.arange(len(nodes))
        children[nodes], count = positions + count, count + len(nodes)
    leaves, width = np.flatnonzero(trees.features < 0), num_places(trees)
    owners = trees.tree_of_nodes()[leaves]
    places = np.zeros(len(trees.nodes) + 1, np.int32)
    places[leaves + 1] = (owners + 1) * width + np.arange(len(owners)) - owners.searchsorted(owners)
    by_place = np.zeros((len(trees) + 1) * width, np.int32)
    by_place[places[leaves + 1]] = leaves + 1
    return BitTables(
        dense=tests.slots.dense(schema.num_dense),
        sparse=tests.slots.sparse(schema.num_dense),
        num_slots=int(tests.slots.size),
        terms=terms,
        splits=np.hstack(splits),
        levels=tuple(level.shape[1] for level in splits),
        leaves=np.ascontiguousarray(
            np.append(0, children)[by_place].reshape(-1, width).T, np.int32
        ),
        nodes=by_place,
        questions=walked.questions(lambda table: table[np.append(tests.asking[order] + 1, 0)]),
        tests=np.append(len(order), test_of).astype(np.int32),
        places=places,
    )
