"""AUC and average precision, against scikit-learn's."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import average_precision_score, roc_auc_score
from support import Classifier, fitted, numeric, three_classes

from tf_boosted.metrics import AUC, AveragePrecision

REFERENCES = {"auc": roc_auc_score, "average_precision": average_precision_score}


@pytest.mark.parametrize("kind", [AUC, AveragePrecision])
def test_on_its_own_with_ties_weights_and_batches(kind):
    rng = np.random.default_rng(0)
    y, scores, weights = rng.integers(0, 2, 500), rng.random(500).round(1), rng.integers(0, 4, 500)
    metric = kind()
    assert metric.result() == 0
    metric.update_state([1, 0], [0.0, 9.0])
    metric.reset_state()
    for rows in (slice(200), slice(200, None)):
        tf.function(metric.update_state)(y[rows], scores[rows, None], weights[rows])
    expected = REFERENCES[metric.name](y, scores, sample_weight=weights)
    assert float(metric.result()) == pytest.approx(expected)


def test_by_name_they_are_exact_for_a_rare_label_in_any_batches():
    x, target = numeric(20_000)
    y, weights = target + 3 * x[:, 3] ** 2 * (np.arange(20_000) % 2) > 14, 1 + np.arange(20_000) % 3
    model = Classifier(num_trees=5, max_tree_depth=2)
    model.compile(metrics=["AUC", "accuracy", "average_precision"], weighted_metrics=["auc"])
    logs = fitted(model, x[::3], y[::3], validation_data=(x, y, weights)).history.history
    scores = model.predict_logits(x)
    expected = {
        "AUC": roc_auc_score(y, scores),
        "average_precision": average_precision_score(y, scores),
        "auc": roc_auc_score(y, scores, sample_weight=weights),
    }
    batches = tf.data.Dataset.from_tensor_slices((x, y, weights)).batch(999)
    found = model.evaluate(batches, verbose=0, return_dict=True)
    assert list(found) == ["loss", "AUC", "accuracy", "average_precision", "auc"]
    for name, value in expected.items():
        assert found[name] == logs[f"val_{name}"][-1] == pytest.approx(value)


def test_several_classes_are_pooled():
    x, target = numeric()
    y, model = three_classes(target), Classifier(num_trees=3)
    model.compile(metrics=["auc"])
    found = fitted(model, x, y).evaluate(x, y, verbose=0)[1]
    assert found == pytest.approx(roc_auc_score(np.eye(3)[y], model.predict(x), average="micro"))


@pytest.mark.parametrize("name", REFERENCES)
def test_early_stopping_knows_that_more_is_better_and_saving_keeps_them(name, tmp_path):
    (x, y), (held_x, held_y) = numeric(), numeric(seed=1)
    model = Classifier(num_trees=100, learning_rate=0.5)
    model.compile(metrics=[AUC(), AveragePrecision()])
    stop = keras.callbacks.EarlyStopping(f"val_{name}", patience=3, restore_best_weights=True)
    fitted(model, x, y > 0, validation_data=(held_x, held_y > 0), callbacks=[stop])
    values = model.history.history[f"val_{name}"]
    assert model.num_rounds == np.argmax(values) + 1
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.evaluate(held_x, held_y > 0, verbose=0, return_dict=True)[name] == max(values)


def test_in_an_ordinary_keras_model():
    x, target = numeric()
    model = keras.Sequential([keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy", metrics=[AUC()])
    model.fit(x, target > 0, verbose=0)
    expected = roc_auc_score(target > 0, model.predict(x, verbose=0))
    assert model.evaluate(x, target > 0, verbose=0)[1] == pytest.approx(expected)
