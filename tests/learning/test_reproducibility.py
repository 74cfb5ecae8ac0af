"""The same bytes, whatever the threads, vector code, batches or interruptions."""

import hashlib
import os
from unittest import mock

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from support import (
    Classifier,
    Regressor,
    assert_same_bytes,
    assert_same_trees,
    fitted,
    mixed,
    numeric,
    run_python,
    three_classes,
)


def digest():
    """Of models that take every path: narrow and wide, small and large cells, every bin width."""
    x, y = numeric(40_000, 37)
    x[::7, 1] = np.nan
    frame, target = mixed(35_000)
    frame["shop"] = (np.arange(len(frame)) * 7919 % 700).astype(str).astype(object) + "s"
    sparse = scipy.sparse.csr_matrix(np.where(x[:20_000] > 1, x[:20_000], 0))
    runs = [
        (Classifier(num_trees=4, subsample=0.7, feature_fraction_per_level=0.5), x, y > 0),
        (Classifier(num_trees=3, min_examples_per_leaf=5), x, three_classes(y)),
        (Regressor(num_trees=3, num_quantiles=600, max_tree_depth=10), x[:, :5], y),
        (Regressor(num_trees=3, weak_learner_type="oblivious"), frame, target),
        (
            Classifier(num_trees=3, multi_class_strategy="full_hessian"),
            frame,
            three_classes(target),
        ),
        (Regressor(num_trees=3, growing_mode="layer_by_layer"), sparse, y[:20_000]),
        (Regressor(None, 20_000, num_trees=2), frame, target),
        (Regressor(num_trees=16, subsample=0.4, sampling_method="gradient"), x[:, :5], y),
        (Classifier(num_trees=25, tree_complexity=0.1), sparse[:2000], y[:2000] > 0),
        (Regressor(num_trees=30, split_noise=1.0, min_examples_per_leaf=9), x[:3000], y[:3000]),
        (Regressor(num_trees=3, weak_learner_type="oblivious"), x[:2000], y[:2000]),
    ]
    total = hashlib.sha256()
    for model, features, labels in runs:
        fitted(model, features, labels)
        for array in (
            *model.get_weights(),
            model.predict_logits(features),
            model.predict_leaf_index(features),
        ):
            total.update(array.tobytes())
    return total.hexdigest()


@pytest.fixture(scope="module")
def usual_digest():
    return digest()


@pytest.mark.parametrize("threads", ["1", "2", "7"])
def test_any_number_of_threads(threads, usual_digest):
    with mock.patch.dict(os.environ, TF_NUM_INTRAOP_THREADS=threads):
        assert digest() == usual_digest


@pytest.mark.parametrize("level", ["portable", "avx2"])
def test_any_vector_code(level, usual_digest):
    code = "import test_reproducibility as t; print(t.digest())"
    assert run_python(code, TF_BOOSTED_SIMD=level).strip() == usual_digest


@pytest.mark.parametrize(
    ("rows", "outputs", "fewest"), [(2500, 1, 1), (20_000, 1, 1), (20_000, 1, 20), (20_000, 2, 1)]
)
def test_any_number_and_order_of_columns(rows, outputs, fewest):
    """Each number of columns has loops of its own, and a column's place decides which it gets."""
    x = np.random.default_rng(0).integers(0, 200, (rows, 34)).astype(np.float32)
    noise = np.random.default_rng(1).standard_normal(rows)
    options = {"learning_rate": 1.0, "max_tree_depth": 3, "min_examples_per_leaf": fewest}
    for width in range(1, 35):
        y = np.outer(x[:, :width].sum(axis=1) + noise, np.ones(outputs))
        logits = []
        for own in (x[:, :width], x[:, width - 1 :: -1]):
            model = fitted(Regressor(num_trees=25, split_noise=0.0, **options), own, y)
            assert all(model.feature_importances("count").values())
            logits.append(model.predict_logits(own))
        np.testing.assert_array_equal(*logits)


@pytest.mark.parametrize("batch_size", [1, 33, 5000])
def test_any_batch_size(batch_size):
    x, y = numeric(600)
    whole = fitted(Regressor(num_trees=5, subsample=0.8), x, y)
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).batch(batch_size)
    assert_same_bytes(whole, fitted(Regressor(num_trees=5, subsample=0.8), dataset))
    assert_same_bytes(
        whole, fitted(Regressor(num_trees=5, subsample=0.8), x, y, batch_size=batch_size)
    )


def test_any_order_of_rows():
    frame, target = mixed()
    order = np.random.default_rng(0).permutation(len(frame))
    models = [
        fitted(Classifier(num_trees=8, subsample=0.6), frame.iloc[rows], target[rows] > 0)
        for rows in (order, np.sort(order))
    ]
    assert_same_bytes(*models)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subsample": 0.7, "feature_fraction_per_tree": 0.7},
        {"dropout_probability": 0.2, "growing_mode": "layer_by_layer"},
    ],
    ids=str,
)
def test_forty_rounds_plus_ten_equal_fifty(options, saved, tmp_path):
    frame, target = mixed()
    data = frame, three_classes(target)
    model = fitted(Classifier(num_trees=40, **options), *data)
    if saved:
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
    model.num_trees = 50
    assert_same_bytes(fitted(model, *data), fitted(Classifier(num_trees=50, **options), *data))


def test_the_seed_matters_only_to_sampling_and_noise():
    x, y = numeric()
    plain, sampled = (
        [fitted(Regressor(num_trees=12, seed=seed, **options), x, y) for seed in (0, 1)]
        for options in ({"split_noise": 0}, {"subsample": 0.5})
    )
    assert_same_bytes(*plain)
    assert not np.array_equal(sampled[0].predict(x), sampled[1].predict(x))


def test_a_weight_of_three_equals_three_copies():
    x, y = numeric(900)
    copies = np.random.default_rng(1).integers(1, 4, len(y))
    options = {"num_trees": 5, "l2": 2.0, "min_node_weight": 9.0}
    weighted = fitted(Regressor(**options), x, y, sample_weight=copies)
    repeated = fitted(Regressor(**options), np.repeat(x, copies, axis=0), np.repeat(y, copies))
    np.testing.assert_allclose(weighted.predict(x), repeated.predict(x), atol=1e-5)


def test_rows_of_zero_weight_are_absent():
    frame, target = mixed()
    kept = frame["city"] != "Oslo"
    weighted = fitted(Regressor(num_trees=5), frame, target, sample_weight=kept * 1.0)
    assert_same_bytes(weighted, fitted(Regressor(num_trees=5), frame[kept], target[kept]))


@pytest.mark.parametrize("scale", [1e-12, 7.0, 1e40])
def test_the_scale_of_the_weights_is_immaterial(scale):
    frame, target = mixed()
    weights = np.random.default_rng(0).uniform(0.5, 3, len(frame))
    models = [
        fitted(Classifier(num_trees=8), frame, target > 0, sample_weight=weights * factor)
        for factor in (1, scale)
    ]
    np.testing.assert_allclose(models[0].predict(frame), models[1].predict(frame), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"subsample": 0.6, "feature_fraction_per_tree": 0.5}])
@pytest.mark.parametrize("layer_size", [None, 500])
def test_sparse_and_dense_forms_give_one_model(layer_size, options):
    x, y = numeric(500, 8)
    x = np.where(np.abs(x) > 0.8, x, 0)
    forms = x, scipy.sparse.csr_matrix(x)
    dense, sparse = (
        fitted(Regressor(None, layer_size, num_trees=6, **options), f, y) for f in forms
    )
    assert_same_trees(dense, sparse)
    for model in (dense, sparse):
        np.testing.assert_array_equal(*map(model.predict, forms))
