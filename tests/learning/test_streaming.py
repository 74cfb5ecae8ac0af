import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import (
    Classifier,
    Regressor,
    assert_same_bytes,
    fitted,
    label_is_a_column,
    mixed,
    numeric,
    three_classes,
)

import tf_boosted as tfbt
from tf_boosted._compat import iterators

X, Y = numeric(1200)
FRAME, TARGET = mixed(1200)
DATASET = tf.data.Dataset.from_tensor_slices((X, Y)).batch(100)


def test_a_layer_grows_once_enough_examples_have_come():
    model = Regressor(None, 250, center_bias=False, max_tree_depth=2)
    counts = []
    for batch in DATASET:
        model.train_on_batch(*batch)
        counts.append((model.num_attempted_trees, model.num_rounds))
    # Three batches a flush: the warm-up, two layers, and the next tree's first.
    assert counts[2::3] == [(1, 0), (2, 0), (2, 1), (3, 1)]
    assert counts[3::3] == counts[2:-1:3]


def test_examples_per_layer_can_depend_on_the_layer():
    model = Regressor(
        None, lambda layer: 100 * 2**layer, num_trees=2, max_tree_depth=3, center_bias=False
    )
    assert fitted(model, DATASET.repeat()).global_step.numpy() == 1 + 2 * (1 + 2 + 4)


def test_rows_of_zero_weight_count_towards_a_layer_and_nothing_else():
    kept = np.arange(len(Y)) % 2 == 0
    padded = Regressor(None, 1200, num_trees=2)
    fitted(padded, np.where(kept[:, None], X, 1e9), Y, sample_weight=kept * 1.0)
    assert_same_bytes(padded, fitted(Regressor(None, 600, num_trees=2), X[kept], Y[kept]))


@pytest.mark.parametrize("stop", [1, 8, 14, 17])
@pytest.mark.parametrize(
    "options", [{}, {"growing_mode": "layer_by_layer", "multi_class_strategy": "tree_per_class"}]
)
def test_a_checkpoint_can_be_taken_mid_layer(stop, options, tmp_path):
    frame = FRAME.assign(late=[f"c{row // 90}" for row in range(len(FRAME))])
    batches = [
        (frame[at : at + 100], three_classes(TARGET)[at : at + 100]) for at in range(0, 1200, 100)
    ] * 3
    unbroken, resumed = (Classifier(None, 300, max_tree_depth=3, **options) for _ in range(2))
    for step, batch in enumerate(batches):
        if step == stop:
            resumed.save(tmp_path / "model.keras")
            resumed = keras.saving.load_model(tmp_path / "model.keras")
        assert unbroken.train_on_batch(*batch) == resumed.train_on_batch(*batch)
    assert unbroken.num_rounds > 0
    assert_same_bytes(unbroken, resumed)


@pytest.mark.parametrize(
    "wrap", [lambda ids: ids, lambda ids: [[i] for i in ids]], ids=["plain", "sets"]
)
def test_vocabularies_that_grow_within_a_layer_lose_nothing(wrap):
    ids = [f"c{row // 4:03}" for row in range(1200)]
    x, y = {"id": wrap(ids), "group": FRAME["city"]}, Y + np.arange(1200) // 4 % 5
    options = {"num_trees": 2, "max_tree_depth": 2, "center_bias": False, "category_smoothing": 0.0}
    options["category_statistics"] = False
    streamed = Regressor(None, 1200, **options)
    while not streamed.stop_training:
        for at in range(0, 1200, 100):
            streamed.train_on_batch({k: v[at : at + 100] for k, v in x.items()}, y[at : at + 100])
    np.testing.assert_allclose(
        streamed.predict(x), fitted(Regressor(**options), x, y).predict(x), atol=1e-5
    )


@label_is_a_column
def test_cuts_follow_a_stream_that_is_sorted_by_a_feature():
    x = np.linspace(0, 1, 40_000)
    with pytest.warns(tfbt.BoostedTreesWarning, match="Shuffle the data"):
        model = fitted(Regressor(None, 2000, num_trees=15), x, x, shuffle=False)
    cuts = model.ensemble_cuts.numpy()
    np.testing.assert_allclose(np.quantile(cuts, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.1)


def test_the_state_does_not_grow_with_the_stream():
    rng, model, sizes = np.random.default_rng(0), Regressor(None, 10**9), []
    for _ in range(200):
        model.train_on_batch(rng.standard_normal((2000, 2)), np.zeros(2000))
        sizes.append(sum(weight.nbytes for weight in model.get_weights()))
    assert max(sizes[100:]) < 1.3 * max(sizes[:50]) < 1_000_000


def test_epochs_steps_metrics_and_validation():
    model = Regressor(None, 200, max_tree_depth=1, learning_rate=0.3)
    model.compile(metrics=["mse"])
    history = model.fit(
        DATASET, epochs=22, steps_per_epoch=5, validation_data=DATASET, verbose=0
    ).history
    assert model.global_step.numpy() == 110
    np.testing.assert_allclose(history["loss"], history["mse"], rtol=1e-5)
    assert history["val_loss"][-1] == pytest.approx(model.evaluate(X, Y, verbose=0)[0])
    assert history["val_loss"][-1] < 0.4 * history["val_loss"][0]


def test_small_layers_get_past_centring_and_learn():
    labels = three_classes(Y)
    model = fitted(Classifier(None, 100, num_trees=40, max_tree_depth=2), X, labels)
    assert model.global_step.numpy() < 95
    assert (model.predict_classes(X) == labels).mean() > 0.7


def test_a_class_that_comes_late_needs_naming():
    first, late = (X[:100], np.arange(100) % 2), (X[:100], np.full(100, 2))
    model, told = Classifier(None, 100), Classifier(None, 100, n_classes=3)
    for batch in (first, late):
        told.train_on_batch(*batch)
    model.train_on_batch(*first)
    with pytest.raises(ValueError, match="label_keys or n_classes"):
        model.train_on_batch(*late)
    assert (model.global_step.numpy(), told.global_step.numpy()) == (1, 2)


def test_streams_that_end_too_soon_say_so():
    with pytest.warns(tfbt.BoostedTreesWarning, match="examples_per_layer"):
        fitted(Regressor(None, 10_000), DATASET, epochs=2)
    with pytest.warns(tfbt.BoostedTreesWarning, match="ran out"):
        fitted(Regressor(None, 100, num_trees=50), iter(DATASET))


def test_feature_engineering_applies_everywhere():
    def engineer(features, labels):
        return {"product": features["a"] * features["b"]}, labels

    x, y = {"a": X[:, 0], "b": X[:, 1]}, X[:, 0] * X[:, 1] > 0
    model = Classifier(
        None, 400, num_trees=3, max_tree_depth=1, learning_rate=1.0, feature_engineering_fn=engineer
    )
    fitted(model, tf.data.Dataset.from_tensor_slices((x, y)).batch(200))
    assert list(model.feature_importances()) == ["product"]
    assert (model.predict_classes(x) == y).mean() > 0.98
    np.testing.assert_allclose(tf.function(model)(x), model.predict(x), atol=1e-6)


def test_one_off_ids_leave_room_for_categories_that_come_late():
    model = Regressor(None, 10**9)
    for first in range(0, 80_000, 4000):
        model.train_on_batch({"id": [f"u{first + i}" for i in range(4000)]}, np.zeros(4000))
    model.train_on_batch({"id": ["late"] * 10}, np.zeros(10))
    metadata = model.ensemble_metadata.numpy().tobytes()
    assert b'"late"' in metadata
    assert len(metadata) < 200_000


def test_a_long_stream_is_sketched_from_some_batches_and_still_resumes_exactly():
    rng = np.random.default_rng(0)
    drifting = (np.arange(300)[:, None] + rng.random((300, 1024))) / 300
    rare = np.zeros_like(drifting)
    rare[283, :8] = 1
    options = {"max_tree_depth": 1, "num_quantiles": 16}
    unbroken, resumed = (Regressor(None, 2048, **options) for _ in range(2))
    for step in range(300):
        batch = np.c_[drifting[step], rare[step]], rng.standard_normal(1024)
        unbroken.train_on_batch(*batch)
        resumed.train_on_batch(*batch)
        if step == 151:
            weights, resumed = resumed.get_weights(), Regressor(None, 2048, **options)
            resumed.set_weights(weights)
    assert_same_bytes(unbroken, resumed)
    drifting_cuts, rare_cuts = unbroken._learned().stream.cuts.by_feature()
    np.testing.assert_allclose(np.quantile(drifting_cuts, [0.25, 0.75]), [0.25, 0.75], atol=0.1)
    assert len(rare_cuts) == 1


@pytest.mark.parametrize("shape", [[-1], [-1, 1]])
def test_tensors_of_text_train_as_lists_do(shape):
    texts = np.array(["", "é", "a", "b c"], object)[np.arange(1200) % 7 % 4]
    y = Y + 3 * (texts == "é")
    tensors = {"text": tf.reshape(texts.tolist(), shape), "x": tf.constant(X[:, 0])}
    dataset = tf.data.Dataset.from_tensor_slices((tensors, y)).batch(100)
    streamed, expected = (Regressor(None, 300, max_tree_depth=2, num_trees=2) for _ in range(2))
    streamed.fit(dataset, verbose=0)
    lists = {"text": texts.tolist(), "x": X[:, 0]}
    expected.fit(lists, y, batch_size=100, shuffle=False, verbose=0)
    assert streamed.num_rounds == 2
    np.testing.assert_array_equal(streamed.predict(tensors), expected.predict(lists))


def test_a_pass_that_ends_early_lets_go_of_its_source(monkeypatch):
    monkeypatch.setattr(iterators, "_SHORTEST_SECONDS", 0)
    closed = threading.Event()

    def endless():
        try:
            while True:
                yield X, Y
        finally:
            closed.set()

    signature = tf.TensorSpec(X.shape, X.dtype), tf.TensorSpec(Y.shape, Y.dtype)
    dataset = tf.data.Dataset.from_generator(endless, output_signature=signature).prefetch(1)
    model = fitted(Regressor(None, 1200, num_trees=2, max_tree_depth=1), dataset)
    assert closed.wait(120)
    model.num_trees = 3
    assert fitted(model, dataset).num_rounds == 3
