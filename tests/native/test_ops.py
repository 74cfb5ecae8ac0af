"""`tf_boosted.ops`, against NumPy."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Regressor, fitted

from tf_boosted import ops

SEEDS = st.integers(0, 2**32)
SHAPES = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "ascending": lambda rng, n: np.sort(rng.lognormal(0, 5, n)),
    "ties": lambda rng, n: rng.zipf(1.3, n).astype(float),
    "mostly zero": lambda rng, n: rng.standard_normal(n) * (rng.random(n) < 0.05),
}


def rank_error(sketch, values, weights):
    """How far, at worst, a level lies outside the ranks that its answer occupies."""
    order, levels = np.argsort(values), np.linspace(0, 1, 501)
    ranks, answers = np.r_[0, np.cumsum(weights[order])] / weights.sum(), sketch.quantiles(levels)
    below, at_or_below = (
        ranks[np.searchsorted(values[order], answers, s)] for s in ("left", "right")
    )
    return np.maximum(below - levels, levels - at_or_below).max()


@given(
    SEEDS,
    st.sampled_from(list(SHAPES)),
    st.sampled_from([0.1, 0.01]),
    st.integers(1, 60),
    st.booleans(),
)
def test_the_rank_error_is_within_epsilon(seed, shape, epsilon, num_parts, as_tree):
    rng = np.random.default_rng(seed)
    values, weights = SHAPES[shape](rng, 6000), rng.lognormal(0, 2, 6000).astype(np.float32)
    parts = zip(np.array_split(values, num_parts), np.array_split(weights, num_parts), strict=True)
    if as_tree:
        queue = [ops.QuantileAccumulator(epsilon).add(*part) for part in parts]
        while len(queue) > 1:
            queue = [*queue[2:], queue[0].merge(queue[1])]
        sketch = queue[0]
    else:
        sketch = functools.reduce(
            lambda s, part: s.add(*part), parts, ops.QuantileAccumulator(epsilon)
        )
    assert rank_error(sketch, values, weights.astype(float)) <= epsilon
    assert sketch.quantiles([0, 1]).tolist() == [values.min(), values.max()]
    assert sketch.total_weight == pytest.approx(weights.sum(dtype=float))
    assert len(sketch) <= 12 / epsilon


def test_a_sketch_ignores_nan_and_zero_weights_and_is_exact_when_small():
    sketch = ops.QuantileAccumulator().add([3, 1, np.nan, 9, 2, 2], [1, 1, 1, 0, 1, 1])
    assert sketch.quantiles([0, 0.2, 0.3, 0.7, 0.8, 1]).tolist() == [1, 1, 2, 2, 3, 3]
    np.testing.assert_allclose(sketch.cuts(3), [1.5, 2.5], rtol=1e-6)


@given(SEEDS, st.sampled_from(list(SHAPES)), st.sampled_from([2, 16, 100]))
def test_cuts_make_even_bins(seed, shape, num_bins):
    values = SHAPES[shape](np.random.default_rng(seed), 20_000)
    cuts = ops.QuantileAccumulator(0.001).add(values).cuts(num_bins)
    bins = ops.bucketize(values, cuts)
    assert 0.9 * num_bins - 1 <= len(cuts) < num_bins
    for index in np.flatnonzero(np.bincount(bins) > 2 * len(values) / num_bins):
        assert np.ptp(values[bins == index]) == 0  # Only one repeated value may overfill a bin.


@given(SEEDS, st.sampled_from([0, 1, 15, 16, 254, 255, 3000]), st.integers(0, 300))
def test_bucketize_is_searchsorted(seed, num_cuts, num_values):
    rng = np.random.default_rng(seed)
    cuts = np.sort(rng.standard_normal(num_cuts))
    values = rng.choice(np.r_[cuts, np.nextafter(cuts, 9), np.nan, np.inf, -np.inf, 0], num_values)
    expected = np.where(np.isnan(values), 0, 1 + np.searchsorted(cuts, values))
    np.testing.assert_array_equal(ops.bucketize(values, cuts), expected)


@given(SEEDS, st.sampled_from([1, 3]), st.booleans(), st.sampled_from([5, 300]))
def test_statistics_are_sums_by_node_and_bin(seed, outputs, full, num_bins):
    rng, rows = np.random.default_rng(seed), 20_000
    nodes, bins = rng.integers(0, 4, rows), rng.integers(0, num_bins, rows)
    g = rng.standard_normal((rows, outputs)).astype(np.float32)
    h = g[:, :, None] * g[:, None, :] if full else g * g
    first, second = (ops.StatsAccumulator(4, num_bins, outputs, full) for _ in range(2))
    first.add(nodes[:50], bins[:50], g[:50], h[:50])
    found = first.merge(second.add(nodes[50:], bins[50:], g[50:], h[50:])).result()
    for sums, by_row in zip(found, (g, h, np.ones(rows)), strict=True):
        expected = np.zeros(sums.shape)
        np.add.at(expected, (nodes, bins), by_row)
        np.testing.assert_allclose(sums, expected, atol=1e-6)
    first.reset()
    assert not first.result().counts.any()


def problem(seed):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random(200) < 0.2, np.nan, rng.integers(-3, 4, 200))
    return x, rng.integers(0, 2, 200), rng.standard_normal(200), rng.uniform(0.1, 1, 200)


def gain_of(left, g, h):
    parts = [g[rows].sum() ** 2 / (h[rows].sum() + 1) for rows in (left, ~left, slice(None))]
    return parts[0] + parts[1] - parts[2]


@given(SEEDS)
def test_dense_splits_are_the_best_of_all(seed):
    (x, nodes, g, h), cuts = problem(seed), np.arange(-2.5, 3)
    stats = ops.StatsAccumulator(3, len(cuts) + 2).add(nodes, ops.bucketize(x, cuts), g, h)
    *splits, of_empty_node = ops.find_dense_splits(stats, cuts, l2=1, tree_complexity=0.5)
    assert of_empty_node is None
    divisions = [
        (x <= cut) | (np.isnan(x) & side) for cut in range(-3, 4) for side in (False, True)
    ]
    gains = np.array(
        [[gain_of(d[nodes == n], g[nodes == n], h[nodes == n]) for d in divisions] for n in (0, 1)]
    )
    for node, split in enumerate(splits):
        left = (nodes == node) & np.where(np.isnan(x), split.missing_left, x <= split.threshold)
        assert split.gain == pytest.approx(gains[node].max() - 0.5, abs=1e-5)
        assert split.left_value == pytest.approx(-g[left].sum() / (h[left].sum() + 1), abs=1e-5)
    shared = ops.find_dense_splits(stats, cuts, l2=1, oblivious=True)
    assert shared[0].gain == shared[1].gain == pytest.approx(gains.sum(axis=0).max(), abs=1e-5)


@given(SEEDS, st.sampled_from(["zero", "missing"]))
def test_sparse_splits_equal_those_of_the_dense_form(seed, absent):
    (x, nodes, g, h), cuts = problem(seed), np.arange(-2.5, 3)
    stored = ~np.isnan(x)
    filled = ops.bucketize(np.where(stored, x, 0 if absent == "zero" else np.nan), cuts)
    everything = ops.StatsAccumulator(2, len(cuts) + 2).add(nodes, filled, g, h)
    some = ops.StatsAccumulator(2, len(cuts) + 2).add(*(a[stored] for a in (nodes, filled, g, h)))
    sparse = ops.find_sparse_splits(some, everything, cuts, absent)
    for ours, dense in zip(sparse, ops.find_dense_splits(everything, cuts), strict=True):
        assert (ours.threshold, ours.missing_left) == (dense.threshold, dense.missing_left)
        assert ours.gain == pytest.approx(dense.gain)


def test_categorical_splits():
    stats = ops.StatsAccumulator(1, 6).add([0] * 5, [1, 2, 3, 4, 5], [1, -5, 2, -4, 1], [1] * 5)
    assert ops.find_categorical_splits(stats, "equality")[0].categories == (1,)
    (split,) = ops.find_categorical_splits(stats)
    assert split.categories == (1, 3)
    tree = (0, split, split.left_value, split.right_value)
    np.testing.assert_allclose(
        ops.predict([[3], [2], [77], [np.nan]], [tree])[:, 0], [4.5, *[-4 / 3] * 3]
    )


def test_the_parts_make_the_models_first_stump():
    x, _, y, _ = problem(0)
    cuts = ops.QuantileAccumulator().add(x).cuts(255)
    stats = ops.StatsAccumulator(1, len(cuts) + 2)
    stats.add(np.zeros(200, int), ops.bucketize(x, cuts), 2 * (y.mean() - y), np.full(200, 2))
    (split,) = ops.find_dense_splits(stats, cuts, l2=3)
    found = ops.predict(x[:, None], [(0, split, split.left_value, split.right_value)], y.mean())
    model = fitted(Regressor(num_trees=1, max_tree_depth=1, learning_rate=1.0, l2=3), x, y)
    np.testing.assert_allclose(found, model.predict(x), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.QuantileAccumulator().add([1, 2], [1]), "1 entries for 2 rows"),
        (lambda: ops.QuantileAccumulator().quantiles([0.5]), "has seen values"),
        (lambda: ops.bucketize([1], [2, 1]), "must ascend"),
        (lambda: ops.StatsAccumulator(1, 3).add([1], [0], [1], [1]), "node_ids"),
        (lambda: ops.StatsAccumulator(1, 3).add([0], [0], [np.nan], [1]), "NaN"),
        (lambda: ops.StatsAccumulator(1, 3).merge(ops.StatsAccumulator(2, 3)), "Cannot merge"),
        (lambda: ops.find_dense_splits(ops.StatsAccumulator(1, 3), [0, 1]), "2 cuts make 4 bins"),
        (lambda: ops.find_dense_splits(ops.StatsAccumulator(1, 3), [0], l2=-1), "not negative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
