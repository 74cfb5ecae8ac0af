"""fit, evaluate and the stock callbacks."""

import csv
import os
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics as sk
from support import (
    Classifier,
    Regressor,
    assert_same_bytes,
    fitted,
    mixed,
    numeric,
    run_python,
    three_classes,
)

import tf_boosted as tfbt

X, Y = numeric()
VALIDATION = numeric(seed=1)
BOTH_WAYS = pytest.mark.parametrize("layer_size", [None, len(Y)], ids=["memory", "streaming"])


def at_epoch(epoch, action):
    return keras.callbacks.LambdaCallback(
        on_epoch_end=lambda e, _: action() if e == epoch else None
    )


def scalars_in(folder):
    events = (
        e for f in folder.rglob("events.*") for e in tf.compat.v1.train.summary_iterator(str(f))
    )
    return [(value.tag, event.step) for event in events for value in event.summary.value]


def test_history_has_the_exact_loss_of_each_round():
    model = Regressor(num_trees=6)
    history = model.fit(X, Y, validation_data=VALIDATION, verbose=0)
    assert history.epoch == list(range(6))
    for name, (x, y) in {"loss": (X, Y), "val_loss": VALIDATION}.items():
        losses = [sk.mean_squared_error(y, model.predict(x, num_trees=n)) for n in range(1, 7)]
        np.testing.assert_allclose(history.history[name], losses, rtol=1e-5)
    assert (model.num_rounds, model.num_finalized_trees, int(model.global_step.numpy())) == (
        6,
        7,
        6,
    )


def test_validation_split_takes_the_last_rows():
    split = Regressor(num_trees=3).fit(X, Y, validation_split=0.25, verbose=0)
    given = Regressor(num_trees=3).fit(
        X[:300], Y[:300], validation_data=(X[300:], Y[300:]), verbose=0
    )
    assert split.history == given.history


def test_validation_freq():
    model = Regressor(num_trees=6)
    history = model.fit(X, Y, validation_data=VALIDATION, validation_freq=3, verbose=0)
    assert len(history.history["val_loss"]) == 2


def test_binary_metrics_see_encoded_labels():
    frame, target = mixed()
    labels, weights = np.where(target > 0, "yes", "no"), np.linspace(0.5, 2, len(target))
    model = Classifier(num_trees=4)
    model.compile(
        metrics=[
            "accuracy",
            keras.metrics.AUC(num_thresholds=5000, name="auc"),
            keras.metrics.SparseCategoricalAccuracy(name="by_column"),
            keras.metrics.BinaryCrossentropy(name="of_logits", from_logits=True),
            keras.metrics.F1Score(average="macro", name="f1"),
        ],
        weighted_metrics=["accuracy"],
    )
    history = model.fit(frame, labels, validation_data=(frame, labels, weights), verbose=0)
    found = model.evaluate(frame, labels, sample_weight=weights, verbose=0, return_dict=True)
    p, classes = model.predict(frame), model.predict_classes(frame)
    expected = {
        "loss": sk.log_loss(labels, p, sample_weight=weights) * weights.mean(),
        "accuracy": sk.accuracy_score(labels, classes),
        "auc": sk.roc_auc_score(labels, p),
        "by_column": sk.accuracy_score(labels, classes),
        "of_logits": sk.log_loss(labels, p),
        "f1": sk.f1_score(labels, classes, average="macro"),
        "weighted_accuracy": sk.accuracy_score(labels, classes, sample_weight=weights),
    }
    assert list(found) == list(expected)
    assert found == pytest.approx(expected, abs=2e-4)
    assert {name: history.history[f"val_{name}"][-1] for name in found} == pytest.approx(found)


def test_multi_class_metrics():
    labels = np.array([3, 7, 9])[three_classes(Y)]
    model = Classifier(num_trees=3)
    model.compile(metrics=["accuracy", "categorical_accuracy", keras.metrics.F1Score(name="f1")])
    _, *accuracies, f1 = fitted(model, X, labels).evaluate(X, labels, verbose=0)
    assert accuracies == pytest.approx([sk.accuracy_score(labels, model.predict_classes(X))] * 2)
    np.testing.assert_allclose(
        f1, sk.f1_score(labels, model.predict_classes(X), average=None), atol=1e-5
    )


def test_training_metrics_are_sampled_but_the_loss_is_not():
    x, y = numeric(40_000)
    model = Regressor(num_trees=2)
    model.compile(metrics=["mse"])
    logs = {k: v[-1] for k, v in model.fit(x, y, verbose=0).history.items()}
    assert logs["loss"] == pytest.approx(model.evaluate(x, y, verbose=0)[0], rel=1e-9)
    assert logs["mse"] == pytest.approx(logs["loss"], rel=0.05)


def test_an_optimizer_is_ignored_with_a_warning():
    model = Regressor(num_trees=3)
    with pytest.warns(tfbt.BoostedTreesWarning, match="optimizer"):
        model.compile("adam", "mse")
    assert_same_bytes(fitted(model, X, Y), fitted(Regressor(num_trees=3), X, Y))


def test_early_stopping_restores_the_best_round():
    model = Regressor(learning_rate=0.6)
    stop = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    losses = model.fit(X, Y, validation_data=VALIDATION, callbacks=[stop], verbose=0).history[
        "val_loss"
    ]
    assert model.num_rounds == np.argmin(losses) + 1 == len(losses) - 5
    assert_same_bytes(model, fitted(Regressor(num_trees=model.num_rounds, learning_rate=0.6), X, Y))


def test_early_stopping_knows_a_metrics_direction():
    model = Classifier(learning_rate=0.5)
    model.compile(metrics=[keras.metrics.AUC(name="auc")])
    stop = keras.callbacks.EarlyStopping("val_auc", patience=3, restore_best_weights=True)
    x, y = VALIDATION
    history = model.fit(X, Y > 0, validation_data=(x, y > 0), callbacks=[stop], verbose=0)
    assert model.num_rounds == np.argmax(history.history["val_auc"]) + 1


def test_model_checkpoint_and_csv_logger(tmp_path):
    callbacks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    model = fitted(Regressor(num_trees=3), X, Y, validation_data=VALIDATION, callbacks=callbacks)
    second = keras.saving.load_model(tmp_path / "2.keras")
    np.testing.assert_array_equal(second.predict(X), model.predict(X, num_trees=2))
    rows = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    assert [float(row["val_loss"]) for row in rows] == model.history.history["val_loss"]


@BOTH_WAYS
def test_backup_and_restore_resumes_to_the_same_model(layer_size, tmp_path):
    def run(model, *callbacks):
        rate = keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.95)
        return fitted(model, X, Y, callbacks=[rate, *callbacks], batch_size=150)

    def new():
        return Regressor(None, layer_size, num_trees=8, max_tree_depth=3, subsample=0.8)

    with pytest.raises(ZeroDivisionError):
        run(new(), keras.callbacks.BackupAndRestore(tmp_path), at_epoch(4, lambda: 1 / 0))
    resumed = run(new(), keras.callbacks.BackupAndRestore(tmp_path))
    assert resumed.history.epoch[0] == 5
    assert_same_bytes(resumed, run(new()))


def test_tensorboard_and_importance_summaries(tmp_path):
    callbacks = [
        keras.callbacks.TensorBoard(tmp_path / "keras", histogram_freq=1),
        tfbt.callbacks.FeatureImportanceSummarySaver(tmp_path / "trees", every_n_steps=2),
    ]
    frame, target = mixed()
    fitted(Regressor(num_trees=5), frame, target, validation_split=0.2, callbacks=callbacks)
    written = scalars_in(tmp_path / "keras")
    assert {("epoch_loss", 4), ("evaluation_loss_vs_iterations", 5)} <= set(written)
    for tag in ("feature_importance_gain_fraction/city", "feature_importance_usage/size"):
        assert [step for name, step in scalars_in(tmp_path / "trees") if name == tag] == [2, 4, 5]


def test_learning_rate_callbacks_set_the_weight_of_each_tree():
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.5 / (epoch + 1))
    model = fitted(Regressor(num_trees=3), X, Y, callbacks=[schedule])
    np.testing.assert_allclose(model.ensemble_weights.numpy(), [0.5, 0.25, 0.5 / 3])
    plateau = keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=1, min_delta=1e9)
    model = fitted(Regressor(num_trees=4, learning_rate=0.4), X, Y, callbacks=[plateau])
    np.testing.assert_allclose(model.ensemble_weights.numpy(), [0.4, 0.4, 0.2, 0.1])


@BOTH_WAYS
def test_the_step_override_precedes_the_last_epoch_end_and_survives_a_restore(layer_size):
    model, seen = Regressor(None, layer_size, max_tree_depth=2), []
    callbacks = [
        keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: seen.append(model.global_step.numpy())
        ),
        tfbt.callbacks.StopAfterNTrees(3, override_global_step_value=10**12),
        keras.callbacks.EarlyStopping("loss", patience=99, mode="max", restore_best_weights=True),
    ]
    fitted(model, X, Y, callbacks=callbacks)
    assert seen == [*range(1, len(seen)), 10**12]
    assert model.num_rounds < 3
    assert model.global_step.numpy() == 10**12


def test_stop_after_too_many_attempts():
    with pytest.warns(tfbt.BoostedTreesWarning, match="No tree"):
        model = fitted(Regressor(num_trees=3, tree_complexity=1e9), X, Y)
    assert (model.num_finalized_trees, model.num_attempted_trees) == (1, 9)
    np.testing.assert_allclose(model.predict(X), Y.mean(), rtol=1e-6)


def test_epochs_and_num_trees():
    assert fitted(Regressor(max_tree_depth=1, choose_num_trees=False), X, Y).num_rounds == 300
    assert fitted(Regressor(num_trees=4), X, Y, epochs=10).num_rounds == 4
    with pytest.warns(tfbt.BoostedTreesWarning, match="one boosting round"):
        model = fitted(Regressor(), X, Y, epochs=10)
    assert fitted(model, X, Y, epochs=5).num_rounds == 15
    with pytest.warns(tfbt.BoostedTreesWarning, match="3 of 20 trees"):
        model = fitted(Regressor(num_trees=20), X, Y, epochs=3)
    assert fitted(model, X, Y).num_rounds == 20
    with pytest.warns(tfbt.BoostedTreesWarning, match="raise model.num_trees"):
        fitted(model, X, Y)
    assert (model.num_rounds, model.global_step.numpy()) == (20, 20)


@BOTH_WAYS
def test_ctrl_c_leaves_a_model_that_can_go_on(layer_size):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    model = Regressor(None, layer_size, num_trees=9, max_tree_depth=2)
    with pytest.raises(KeyboardInterrupt):
        fitted(model, X, Y, callbacks=[at_epoch(6, lambda: os.kill(os.getpid(), signal.SIGINT))])
    assert 0 < model.num_rounds < 9
    assert model.evaluate(X, Y, verbose=0) < Y.var()
    unbroken = Regressor(None, layer_size, num_trees=9, max_tree_depth=2)
    assert_same_bytes(fitted(model, X, Y), fitted(unbroken, X, Y))


def test_setting_weights_during_fit_takes_effect():
    model, start = Regressor(num_trees=6), fitted(Regressor(num_trees=2), X, -Y)
    fitted(model, X, Y, callbacks=[at_epoch(3, lambda: model.set_weights(start.get_weights()))])
    expected = Regressor(num_trees=6)
    expected.set_weights(start.get_weights())
    assert_same_bytes(model, fitted(expected, X, Y))


def test_a_second_fit_on_other_data_starts_from_the_true_logits():
    model = fitted(Regressor(num_trees=10), X, Y)
    model.num_trees = 12
    history = model.fit(*VALIDATION, verbose=0)
    assert history.history["loss"][-1] == pytest.approx(model.evaluate(*VALIDATION, verbose=0))


def test_a_dataset_is_read_once_and_only_as_far_as_asked():
    reads = []

    def batches():
        for first in range(0, 400, 100):
            reads.append(first)
            yield X[first : first + 100], Y[first : first + 100]

    model = fitted(Regressor(num_trees=5), batches(), steps_per_epoch=3)
    assert reads == [0, 100, 200]
    assert_same_bytes(model, fitted(Regressor(num_trees=5), X[:300], Y[:300]))


def test_train_on_batch_in_memory_is_a_round():
    model = Regressor()
    losses = [model.train_on_batch(X, Y) for _ in range(3)]
    assert_same_bytes(model, fitted(Regressor(num_trees=3), X, Y))
    assert losses[-1] == pytest.approx(model.test_on_batch(X, Y))


@pytest.mark.parametrize("verbose", [1, 2])
def test_progress_is_one_bar(verbose, capsys):
    Regressor(num_trees=30).fit(X, Y, validation_data=VALIDATION, verbose=verbose)
    printed = capsys.readouterr().out
    assert printed.count("\n") == 1
    assert "30/30" in printed
    assert "val_loss" in printed


@pytest.mark.parametrize("verbose", [0, 1, 2])
@pytest.mark.parametrize("kind", ["memory", "streaming", "dataset", "combined"])
def test_a_progbar_logger_takes_the_place_of_the_bar(kind, verbose, capsys):
    data = [tf.data.Dataset.from_tensor_slices((X, Y)).batch(100)] if kind == "dataset" else [X, Y]
    options = {"num_trees": 2, "max_tree_depth": 2}
    model = Regressor(None, None if kind == "memory" else 400, **options)
    if kind == "combined":
        model = tfbt.DNNBoostedTreeCombinedRegressor(dnn_steps_to_train=20, **options)
    history = model.fit(*data, callbacks=[keras.callbacks.ProgbarLogger()], verbose=verbose)
    lines = capsys.readouterr().out.split("\n")
    assert sum("loss" in line for line in lines) == len(history.epoch) * bool(verbose)
    headings = [line for line in lines if line.startswith("Epoch")]
    assert headings == (["Epoch 1/2", "Epoch 2/2"] if kind == "memory" and verbose else [])


@BOTH_WAYS
def test_get_metrics_result_gives_the_latest_results(layer_size):
    model, seen = Regressor(None, layer_size, num_trees=2, max_tree_depth=2), []
    model.compile(metrics=["mae"])
    assert model.get_metrics_result() == {}
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: seen.append(logs == model.get_metrics_result())
    )
    fitted(model, X, Y, validation_data=VALIDATION, callbacks=[watch])
    assert seen and all(seen)

    def expected(x, y):
        errors = model.predict(x)[:, 0] - y
        return pytest.approx({"loss": np.mean(errors**2), "mae": np.abs(errors).mean()}, rel=1e-5)

    assert model.get_metrics_result() == expected(*VALIDATION)
    model.evaluate(X, Y, verbose=0)
    assert model.get_metrics_result() == expected(X, Y)
    model.num_trees = 3
    assert model.train_on_batch(X, -Y, return_dict=True) == model.get_metrics_result()
    model.reset_metrics()
    assert model.get_metrics_result() == {"loss": 0, "mae": 0}


@pytest.mark.parametrize("make", [Regressor, tfbt.DNNBoostedTreeCombinedRegressor])
def test_a_frozen_model_refuses_to_train(make):
    model = fitted(make(num_trees=2), X, Y, epochs=2)
    model.trainable, model.num_trees = False, 4
    before = model.predict(X)
    for frozen in (model, make(trainable=False)):
        for train in (frozen.fit, frozen.train_on_batch):
            with pytest.raises(ValueError, match="frozen"):
                train(X, Y)
    np.testing.assert_array_equal(model.predict(X), before)
    model.trainable = True
    assert fitted(model, X, Y).num_rounds == 4


def test_a_callback_can_stop_a_stream_and_keep_its_unfinished_tree():
    x, y = numeric()
    model = Regressor(None, len(x), center_bias=False, num_trees=9)
    while len(model.ensemble_nodes.numpy()) < 7:
        model.train_on_batch(x, y)
    assert model.num_rounds == 0
    model.stop_growing(1234)
    assert (model.stop_training, model.num_rounds, model.global_step.numpy()) == (True, 1, 1234)


def test_quiet_fits_print_and_log_nothing():
    code = """
        import logging, sys, warnings
        import keras
        from support import Classifier, numeric, tfbt
        logging.getLogger("tensorflow").addHandler(logging.StreamHandler(sys.stdout))
        warnings.simplefilter("error", UserWarning)
        sys.stderr = sys.stdout
        for rows in range(100, 107):
            x, y = numeric(rows)
            both = tfbt.DNNBoostedTreeCombinedClassifier(dnn_steps_to_train=1, num_trees=1)
            for model in (Classifier(num_trees=1), both):
                model.compile(loss="binary_focal_crossentropy", metrics=["auc"])
                model.fit(x, y > 0, validation_split=0.2, verbose=0)
                model.evaluate(x, y > 0, verbose=0)
    """
    assert run_python(code) == ""


def test_summary_shows_no_control_characters(capsys):
    x = {"two\nlines \x1b[31m": X[:, 0], "größe": X[:, 1]}
    fitted(Regressor(num_trees=1, name="a\rb"), x, Y).summary()
    assert capsys.readouterr().out.split("\n")[:4] == [
        'Model: "a\\rb"',
        "Column               Read as",
        "two\\nlines \\x1b[31m  number",
        "größe                number",
    ]


def test_summary_says_how_columns_are_read(capsys):
    model = Regressor(num_trees=2)
    model.summary()
    fitted(model, *mixed()).summary()
    printed = capsys.readouterr().out
    for part in ("Not trained", "city    category (5 known)", "size    number", "Trees: 2"):
        assert part in printed


def test_early_stopping_is_left_as_it_was_given():
    x, y = numeric()
    stop = keras.callbacks.EarlyStopping(patience=3, min_delta=0.05, restore_best_weights=True)
    model = fitted(Regressor(num_trees=500), x, y, validation_split=0.2, callbacks=[stop])
    losses = model.history.history["val_loss"]
    assert stop.monitor_op is keras.ops.less
    assert min(losses[-3:]) >= losses[-4] - 0.05
    assert model.num_rounds == len(losses) - 3
