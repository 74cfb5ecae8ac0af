"""The metrics that the op library computes, against Keras's own values."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import metrics
from support import Classifier, Regressor, fitted, numeric, three_classes

from tf_boosted.training.losses.traced_metrics import TracedMetrics

LABELS = {"value": lambda t: t, "binary": lambda t: (t > 0) * 1, "class": three_classes}
NATIVE = [
    ("value", metrics.MeanAbsoluteError, {}),
    ("value", metrics.MeanSquaredError, {}),
    ("value", metrics.RootMeanSquaredError, {}),
    ("binary", metrics.MeanSquaredError, {}),
    ("binary", metrics.BinaryAccuracy, {}),
    ("binary", metrics.BinaryAccuracy, {"threshold": 0.7}),
    ("binary", metrics.BinaryCrossentropy, {}),
    ("binary", metrics.Precision, {}),
    ("binary", metrics.Recall, {"thresholds": 0.3}),
    ("binary", metrics.AUC, {}),
    ("binary", metrics.AUC, {"num_thresholds": 17, "curve": "PR"}),
    ("class", metrics.SparseCategoricalAccuracy, {}),
    ("class", metrics.CategoricalAccuracy, {}),
    ("class", metrics.SparseTopKCategoricalAccuracy, {"k": 2}),
    ("class", metrics.TopKCategoricalAccuracy, {"k": 2}),
    ("class", metrics.SparseCategoricalCrossentropy, {}),
    ("class", metrics.CategoricalCrossentropy, {}),
]


class Doubled(metrics.MeanAbsoluteError):
    def result(self):
        return 2 * super().result()


OTHERS = [
    ("value", Doubled, {}),
    ("value", metrics.LogCoshError, {}),
    ("binary", metrics.BinaryCrossentropy, {"label_smoothing": 0.2}),
    ("binary", metrics.AUC, {"thresholds": [0.2, 0.3, 0.9]}),
    ("binary", metrics.AUC, {"summation_method": "minoring"}),
]


def by_keras(metric, labels, predictions, weights):
    if predictions.shape[1] > 1 and "Sparse" not in type(metric).__name__:
        labels = np.eye(3)[labels]
    metric.update_state(labels.reshape(len(labels), -1), predictions, weights)
    return float(metric.result())


@pytest.mark.parametrize(("task", "kind", "options"), NATIVE + OTHERS)
def test_every_log_is_what_keras_gives_for_that_round(task, kind, options, monkeypatch):
    if (task, kind, options) in NATIVE:
        monkeypatch.delattr(TracedMetrics, "update")
    (x, y), (held_x, held_y) = ((x, LABELS[task](t)) for x, t in (numeric(), numeric(700, seed=1)))
    weights = np.random.default_rng(0).integers(0, 5, 700) * 30.0
    model = (Regressor if task == "value" else Classifier)(num_trees=7, learning_rate=0.3)
    plain, weighted = kind(name="plain", **options), kind(name="weighted", **options)
    model.compile(metrics=[plain], weighted_metrics=[weighted])
    logs = fitted(model, x, y, validation_data=(held_x, held_y, weights)).history.history
    assert float(weighted.result()) == pytest.approx(logs["val_weighted"][-1], rel=1e-5)
    for rounds in (1, 4, 7):
        cases = {"plain": (x, y, None), "val_weighted": (held_x, held_y, weights)}
        for name, (features, labels, own) in cases.items():
            predictions = model.predict(features, num_trees=rounds)
            expected = by_keras(kind(**options), labels, predictions, own)
            assert logs[name][rounds - 1] == pytest.approx(expected, rel=1e-5), (name, rounds)
    batches = tf.data.Dataset.from_tensor_slices((held_x, held_y, weights)).batch(99)
    found = model.evaluate(batches, verbose=0, return_dict=True)
    for name in ("plain", "weighted"):
        assert found[name] == pytest.approx(logs[f"val_{name}"][-1], rel=1e-5)


def test_names_stand_for_the_native_metrics(monkeypatch):
    monkeypatch.delattr(TracedMetrics, "update")
    x, target = numeric()
    model = Classifier(num_trees=3)
    model.compile(metrics=["accuracy", "mae", "mse", "crossentropy"])
    found = fitted(model, x, target > 0).evaluate(x, target > 0, verbose=0)
    errors = np.abs(model.predict(x)[:, 0] - (target > 0))
    expected = [errors < 0.5, errors, errors**2, -np.log1p(-errors)]
    assert found[1:] == pytest.approx(np.mean(expected, axis=1), rel=1e-5)


def test_a_callback_finds_the_metric_object_up_to_date():
    x, y = numeric()
    metric, seen = metrics.MeanAbsoluteError(name="mae"), []
    model = Regressor(num_trees=6)
    model.compile(metrics=[metric])
    look = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(metric.result()))
    logs = fitted(model, x, y, callbacks=[look]).history.history
    np.testing.assert_allclose(seen, logs["mae"], rtol=1e-6)
