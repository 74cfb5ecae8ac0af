"""Combined models whose network is blended with their trees."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from runtimes import assert_agrees, exported
from support import Regressor as Trees
from support import fitted, mixed, numeric, summary_of, three_classes

import tf_boosted as tfbt

Classifier = tfbt.DNNBoostedTreeCombinedClassifier
Regressor = tfbt.DNNBoostedTreeCombinedRegressor
X, Y = numeric(320)


def share_of(model):
    return model._learned().known.choices.network_share


def everything(rows, seed):
    """Every kind of column. The label depends on all but "noise" and "counts_1"."""
    (frame, y), rng = mixed(rows, seed), np.random.default_rng(seed)
    counts, hours = rng.poisson(0.5, (rows, 2)).astype(np.float32), rng.integers(0, 240, rows)
    x = dict(frame.astype({"size": "float32"})) | {
        "noise": rng.standard_normal(rows).astype(np.float32),
        "counts": scipy.sparse.csr_matrix(counts),
        "tags": [["a", "b"][: i % 3] for i in range(rows)],
        "when": np.datetime64("2024-01-01", "ns") + hours * np.timedelta64(1, "h"),
    }
    return x, y + 2.0 * (frame["count"].to_numpy() % 2 == counts[:, 0]) + counts[:, 0] + np.arange(
        rows
    ) % 3 + np.sin(hours * np.pi / 12)


@pytest.fixture(scope="module")
def accurate():
    x, y = everything(600, 0)
    options = {"dnn_hidden_units": [16, 8], "dnn_steps_to_train": 130, "learning_rate": 0.5}
    model = Classifier(preset="accurate", num_trees=15, **options)
    return fitted(model, x, three_classes(y - 2.3))


def test_the_preset_blends_trees_and_networks(accurate):
    assert 0 < share_of(accurate) < 1
    assert (accurate.dnn_optimizer.iterations.numpy(), accurate.num_rounds) == (130, 15)
    assert (accurate.dnn.dense_0.units, accurate.dnn.dense_1.units) == (16, 8)
    assert f"share of the logits: {share_of(accurate):.0%}" in summary_of(accurate)


def test_explanations_credit_the_networks_part_to_columns(accurate):
    x = everything(300, 1)[0]
    for trees in (0, None):
        found = accurate.explain(x, num_trees=trees)
        total = found.values.sum(axis=1) + found.base_values
        np.testing.assert_allclose(total, accurate.predict_logits(x, num_trees=trees), atol=1e-4)
        assert np.ptp(found.base_values, axis=0).max() < 1e-9
        sizes = dict(zip(found.feature_names, np.abs(found.values).mean((0, 2)), strict=True))
        unused = max(sizes.pop("noise"), sizes.pop("counts_1"))
        assert sizes.keys() == {"size", "count", "city", "counts_0", "tags", "when"}
        assert min(sizes.values()) > unused


def test_it_is_one_saved_model_and_one_export(accurate, tmp_path):
    x = everything(20, 2)[0]
    accurate.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict(x), accurate.predict(x), atol=1e-6)
    assert_agrees(accurate, exported(loaded, "tf_saved_model", tmp_path)(x), x)


def test_the_default_gains_on_smooth_labels_of_any_scales():
    def data(seed):
        x = np.random.default_rng(seed).standard_normal((500, 8))
        return x, np.tanh(x.reshape(-1, 2, 4).sum(axis=2) / 2) * [1e4, 1e-3] + [1e6, 0]

    model, trees = Regressor(learning_rate=0.3), Trees(learning_rate=0.3)
    history = fitted(model, *data(0), epochs=6, validation_data=data(1)).history.history
    loss = model.evaluate(*data(1), verbose=0)
    ours, alone = (
        (m.predict(data(1)[0]) - data(1)[1]).std(0) for m in (model, fitted(trees, *data(0)))
    )
    assert (ours < 0.7 * alone).all()
    assert (history["val_loss"][-1], len(history["loss"])) == (
        pytest.approx(loss),
        6 + model.num_rounds,
    )
    assert len(set(map(len, history.values()))) == 1


def test_more_training_corrects_the_whole_blend(accurate):
    (x, y), model = everything(300, 3), Classifier(preset="accurate", dnn_hidden_units=[16, 8])
    model.set_weights(accurate.get_weights())
    model.optimizer.learning_rate, model.num_trees = 1e-9, 16
    labels = 2 - three_classes(y - 2.3)
    found = fitted(model, x, labels).explain(x)
    np.testing.assert_allclose(model.predict_logits(x), accurate.predict_logits(x), atol=1e-5)
    np.testing.assert_allclose(found.values, accurate.explain(x).values, atol=1e-5)
    np.testing.assert_allclose(found.base_values, accurate.explain(x).base_values, atol=1e-4)
    model.optimizer.learning_rate, model.num_trees = 0.3, 60
    loss = fitted(model, x, labels).evaluate(x, labels, verbose=0)
    assert loss == pytest.approx(model.history.history["loss"][-1], rel=1e-4)
    assert loss < 0.2 * accurate.evaluate(x, labels, verbose=0)


def test_where_nothing_can_be_held_out_the_network_is_the_plain_one():
    model = Regressor()
    model.train_on_batch(X, Y)
    assert (model.dnn.dense_0.units, float(model.optimizer.learning_rate)) == (
        128,
        pytest.approx(2e-3),
    )


def test_a_useless_network_stops_by_itself_and_leaves_the_trees_as_they_are():
    x = np.random.default_rng(0).random((2000, 1))
    y = np.floor(x[:, 0] * 64) % 2  # Four stripes to each of the network's bins.
    options = {"num_trees": 30, "learning_rate": 0.5, "max_leaves": 32}
    model = fitted(Regressor(**options), x, y)
    share, trees = share_of(model), fitted(Trees(**options), x, y)
    assert share <= 0.1 and model.dnn_optimizer.iterations.numpy() < 1000
    added, alone = (m.predict(x) - m.predict(x, num_trees=0) for m in (model, trees))
    np.testing.assert_allclose(added, (1 - share) * alone, atol=1e-3)


def test_an_interrupted_network_keeps_its_best_weights_and_a_backup_goes_on(tmp_path):
    def interrupt(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    model, backup = Regressor(num_trees=3), keras.callbacks.BackupAndRestore
    stop = keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        fitted(model, X, Y, epochs=3, callbacks=[backup(tmp_path), stop])
    assert not model.is_boosting and model.evaluate(X, Y, verbose=0) < 0.7 * Y.var()
    found = model.explain(X)
    np.testing.assert_allclose(found.values.sum(1) + found.base_values, model.predict(X), atol=1e-4)
    again = fitted(Regressor(num_trees=3), X, Y, epochs=3, callbacks=[backup(tmp_path)])
    assert again.history.epoch == [2, 3, 4, 5]
    assert again.evaluate(X, Y, verbose=0) < model.evaluate(X, Y, verbose=0)


def test_a_linear_network_under_trees_follows_a_trend():
    days = np.arange(1000)
    x = pd.DataFrame({"day": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")})
    y = days / 10 + 5 * (days % 7 == 0)
    model = fitted(
        Regressor(dnn_hidden_units=[], num_trees=60, learning_rate=0.3), x[:700], y[:700], epochs=60
    )
    assert np.abs(model.predict(x[700:])[:, 0] - y[700:]).mean() < 1.5  # Trees alone are 15 out.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predict_with_tree_only": True}, "preset and predict_with_tree_only"),
        ({"dnn_input_layer_to_tree": True}, "preset and dnn_input_layer_to_tree"),
        ({"interaction_constraints": []}, "would not keep to interaction_constraints"),
        ({"monotone_constraints": {"0": 1}}, "trees alone"),
        ({"tree_examples_per_layer": 100}, "examples_per_layer"),
        ({"tree_feature_columns": [0]}, "must be among tree_feature_columns"),
    ],
)
def test_what_a_preset_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(Regressor(preset="accurate", **options), X, Y)
