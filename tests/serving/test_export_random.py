"""Ensembles drawn at random, in shapes that training seldom gives, through every export."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from runtimes import assert_agrees, exported
from support import Regressor, fitted

from tf_boosted.data.table import read_table
from tf_boosted.ensemble.stock import predictor
from tf_boosted.ensemble.trees import Ensemble
from tf_boosted.features.runtimes.tensors import encode_tensors, named_tensors

# Each column's number of categories, or 0 for numbers. 70 is over two words of bits.
COLUMNS = {"mixed": (0, 0, 5, 70), "few categories": (3, 6), "many categories": (40, 200)}
OUTPUTS = {"one output": (1, 1), "a tree for each output": (3, 1), "vector leaves": (3, 3)}
EDGES = [0, -7e-46, 1e300, -1e300, np.inf, -np.inf]

every_shape = pytest.mark.parametrize("outputs", OUTPUTS)
every_table = pytest.mark.parametrize("columns", COLUMNS)


@functools.cache
def shell(sizes, num_outputs):
    """A model that knows the columns and outputs, to put the trees in."""
    x = np.column_stack([np.arange(400.0) % (size or 7) for size in sizes])
    model = Regressor(
        num_trees=1,
        categorical_features=np.flatnonzero(sizes).tolist(),
        category_statistics=False,
        output_leaf_index=True,
    )
    return fitted(model, x, np.tile(x[:, :1] + 1, num_outputs))


def random_split(rng, sizes, thresholds):
    feature = rng.integers(len(sizes))
    listed = np.flatnonzero(rng.random(sizes[feature]) < rng.choice([0, 0.05, 0.3, 0.5, 0.9, 1]))
    return feature, rng.choice(thresholds), listed, rng.integers(2)


def random_trees(rng, count, sizes, thresholds, num_outputs, width, spine):
    """Some trees are one leaf, some oblivious, and some a spine of the given depth."""
    trees, nodes, cuts, keys = [], [], [], []
    for number in range(count):
        trees.append((len(nodes), rng.integers(num_outputs // width) * width, number, 0, 1))
        depths, form = [0], rng.choice(["free", "oblivious", "spine"], p=[0.6, 0.25, 0.15])
        limit = spine if form == "spine" else rng.integers(0, 5)
        by_level = [random_split(rng, sizes, thresholds) for _ in range(limit)]
        for index, depth in enumerate(depths):
            stops = {"free": rng.random() < 0.15, "oblivious": False, "spine": index % 2}[form]
            if depth >= limit or stops:
                nodes.append((-1, 0, 0))
                cuts.append(0)
                continue
            split = random_split(rng, sizes, thresholds) if form == "free" else by_level[depth]
            feature, cut, listed, missing_left = split
            keys += (len(nodes) << 32 | listed).tolist()
            nodes.append((feature, trees[-1][0] + len(depths), missing_left))
            cuts.append(cut)
            depths += [depth + 1] * 2
    return Ensemble(
        **{
            "trees": np.array(trees, np.int32).reshape(-1, 5),
            # Small in a large ensemble, so that a float32 sum stays within the tolerance.
            "weights": rng.random(count, np.float32) / np.float32(count // 8 + 1),
            "nodes": np.array(nodes, np.int32).reshape(-1, 3),
            "thresholds": np.array(cuts, np.float64),
            "node_stats": np.ones((len(nodes), 2)),
            # Two values, so that leaves and subtrees are often equal, wholly or in one output.
            "values": rng.choice(np.float32([-1.3, 0.9]), (len(nodes), width)),
            "categories": np.array(keys, np.int64),
        }
    )


def random_rows(rng, sizes, thresholds, dtype):
    """On and beside the thresholds, with missing values and unseen categories."""
    with np.errstate(over="ignore"):
        on = thresholds.astype(dtype)
    plain = on[on != 0]  # Runtimes may flush float32's neighbours of zero.
    near = [on, np.nextafter(plain, np.inf), np.nextafter(plain, -np.inf), [np.nan] * 4, [-0.0]]
    pools = [
        [*range(-1, size + 1), 0.5, np.inf, *[np.nan] * (size // 8 + 1)]
        if size
        else np.concatenate(near)
        for size in sizes
    ]
    return np.column_stack([rng.choice(pool, 200) for pool in pools]).astype(dtype)


def drawn(columns, outputs, seed, count=None):
    """A model and rows for it. Odd seeds give float64 rows, and every third seed deep trees."""
    rng = np.random.default_rng([list(COLUMNS).index(columns), list(OUTPUTS).index(outputs), seed])
    sizes, shape = COLUMNS[columns], OUTPUTS[outputs]
    thresholds = np.array([*rng.normal(size=4), *rng.normal(size=3).astype("f4"), *EDGES])
    count = rng.integers(0, 8) if count is None else count
    trees = random_trees(rng, count, sizes, thresholds, *shape, 5 if seed % 3 else 20)
    model = shell(sizes, shape[0])
    model._fitter.run.store.commit(dataclasses.replace(model._learned(), ensemble=trees))
    return model, random_rows(rng, sizes, thresholds, ("float32", "float64")[seed % 2])


def assert_stock_ops_agree(model, x):
    trained = model._as_trained()
    trees = predictor.StockTrees.of(trained).map_arrays(tf.constant)
    rows = encode_tensors(trained.schema, named_tensors(x))
    np.testing.assert_allclose(trees.logits(rows), model.predict_logits(x), atol=1e-5)
    leaves = trees.leaves(rows, trained.has_bias_tree)
    np.testing.assert_array_equal(leaves, model.predict_leaf_index(x))


def assert_exports_alike(model, x, format, folder):
    signature = tf.TensorSpec([None, x.shape[1]], x.dtype)
    assert_agrees(model, exported(model, format, folder, input_signature=signature)(x), x)


@every_shape
@every_table
def test_onnx(columns, outputs, tmp_path):
    for seed in range(50):
        assert_exports_alike(*drawn(columns, outputs, seed), "onnx", tmp_path)


@pytest.mark.filterwarnings("ignore:No value of column")  # Of three rows.
@every_shape
@every_table
def test_stock_ops_on_the_tables_of_an_export(columns, outputs, monkeypatch):
    monkeypatch.setattr(
        predictor, "in_blocks", lambda rows, _, run, dtype: run(rows)
    )  # No tracing.
    for seed in range(24):
        monkeypatch.setattr(predictor, "_routing_pays", lambda t, _, s=seed: t.depth and s % 4)
        model, x = drawn(columns, outputs, seed)
        assert_stock_ops_agree(model, x[:3] if seed % 4 == 1 else x)


@pytest.mark.parametrize("absent", ["zero", "missing"])
@pytest.mark.parametrize("leaves", [5, 300])  # Past 256, a leaf's number takes two bytes.
def test_stock_ops_on_sparse_columns_and_large_trees(absent, leaves):
    rng = np.random.default_rng(0)
    sparse = scipy.sparse.random(2500, 30, 0.3, "csr", random_state=0, data_rvs=rng.standard_normal)
    sparse.data[::17] = np.nan
    tags = [rng.choice(list("abcdefg"), rng.integers(3)).tolist() for _ in range(2500)]
    x = {"s": sparse, "tags": tags, "dense": rng.normal(size=2500)}
    model = Regressor(num_trees=6, max_leaves=leaves, sparse_absent=absent, output_leaf_index=True)
    fitted(model, x, np.nan_to_num(sparse.toarray()).sum(axis=1) + [len(t) for t in tags])
    assert predictor.StockTrees.of(model._as_trained()).bit_tables.leaves.shape[0] >= leaves
    for rows in (slice(None), slice(5), slice(0)):  # Two blocks, a few rows, and none.
        assert_stock_ops_agree(model, read_table(x).take(rows).to_tensors())


@every_shape
def test_a_traced_call(outputs):
    traced = tf.function(drawn("mixed", outputs, 1)[0])  # It follows the model's weights.
    for seed in range(1, 60, 2):
        model, x = drawn("mixed", outputs, seed)
        np.testing.assert_allclose(traced(x)["predictions"], model.predict_logits(x), atol=1e-5)


@pytest.mark.parametrize(
    ("format", "seed"),
    [*itertools.product(["litert", "json"], range(6)), *(("tf_saved_model", s) for s in (0, 3, 4))],
)
def test_formats_that_are_slow_to_write(format, seed, tmp_path):
    """One large ensemble stands for many, as each tree's leaf index is compared too."""
    columns = list(COLUMNS)[max(seed - 3, 0)]
    model, x = drawn(columns, list(OUTPUTS)[seed // 2], seed, 30 if format == "json" else 200)
    assert_exports_alike(model, x, format, tmp_path)
