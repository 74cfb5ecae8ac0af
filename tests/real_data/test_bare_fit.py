"""A `fit` that is told neither how many trees to grow nor when to stop."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics import log_loss
from support import (
    Classifier,
    Estimator,
    Ranker,
    Regressor,
    assert_same_bytes,
    assert_same_trees,
    coin,
    fitted,
    numeric,
    summary_of,
)

import tf_boosted as tfbt

X, Y = numeric(600)


@pytest.fixture(scope="module")
def model():
    return fitted(Regressor(), X, Y)


def test_noise_gets_few_trees_and_signal_many(model):
    noise = np.random.default_rng(1).normal(size=len(Y))
    assert fitted(Regressor(), X, noise).num_rounds < 20 < 100 < model.num_rounds


def test_the_model_is_that_of_all_rows_and_so_many_trees(model):
    assert_same_trees(fitted(Regressor(num_trees=model.num_rounds), X, Y), model)
    order = np.random.default_rng(0).permutation(len(Y))
    assert_same_bytes(fitted(Regressor(), X[order], Y[order]), model)
    assert_same_bytes(
        fitted(Regressor(), tf.data.Dataset.from_tensor_slices((X, Y)).batch(64)), model
    )


def test_callbacks_and_history_see_only_the_final_trees(model, capsys):
    seen, other = [], Regressor()
    watch = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: seen.append(watch.params["epochs"]),
        on_epoch_end=lambda epoch, _: seen.append((epoch, other.num_rounds)),
    )
    history, count = other.fit(X, Y, callbacks=[watch], validation_data=(X, Y)), model.num_rounds
    assert seen == [count, *((epoch, epoch + 1) for epoch in range(count))]
    assert len(history.history["val_loss"]) == other.global_step.numpy() == count
    shown = capsys.readouterr().out
    assert "Choosing the number of trees on 5 held-out fifths of the rows." in shown
    assert f"Training {count} trees on all rows." in shown
    fitted(Regressor(), X, Y)
    assert not capsys.readouterr().out


def test_the_choice_is_saved_and_a_second_fit_adds_as_many(model, tmp_path):
    model.save(tmp_path / "m.keras")
    loaded, count = keras.saving.load_model(tmp_path / "m.keras"), model.num_rounds
    assert f"Number of trees: {count:,}, chosen on 5 held-out fifths" in summary_of(loaded)
    assert fitted(loaded, X, Y).num_rounds == 2 * count
    np.testing.assert_array_equal(loaded.predict(X, num_trees=count), model.predict(X))


def test_the_user_can_still_decide():
    stop = keras.callbacks.EarlyStopping("loss", patience=1, min_delta=1e9)
    for other, count in (
        (fitted(Regressor(), X, Y, epochs=60), 60),
        (fitted(Regressor(), X, Y, callbacks=[stop]), 2),
        (fitted(Regressor(tfbt.LearnerConfig.tfbt(max_tree_depth=1)), X, Y), 300),
        (fitted(Regressor(), X[:12], Y[:12]), 300),
    ):
        assert other.num_rounds == count
        assert "Number of trees" not in summary_of(other)


def test_held_out_rows_are_weighed():
    """Half of the labels are noise, and the other half a function of the features."""
    is_clean = np.arange(len(Y)) % 2
    y = np.where(is_clean, Y, 3 * np.random.default_rng(1).normal(size=len(Y)))
    clean, noisy = (
        fitted(Regressor(), X, y, sample_weight=weights + 1e-3).num_rounds
        for weights in (is_clean, 1 - is_clean)
    )
    assert noisy < 20 < 80 < clean


def test_class_weights_are_the_same_as_sample_weights():
    y = coin(np.random.default_rng(0), Y - 3)
    first = fitted(Classifier(), X, y, class_weight={0: 1, 1: 4})
    assert_same_bytes(fitted(Classifier(), X, y, sample_weight=1.0 + 3 * y), first)


def test_copies_of_a_row_are_held_out_together():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(9000, 4))
    y = coin(rng, x[:, 0] - 2)
    rows = np.repeat(np.arange(len(y)), 1 + 7 * y)
    train, test = rows[rows < 1000], rows[rows >= 1000]
    found = fitted(Classifier(), x[train], y[train]).predict(x[test])
    assert log_loss(y[test], found) < log_loss(y[test], np.full(len(test), y[train].mean()))


def test_rare_positives_get_folds_and_small_trees():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50_000, 6))
    y = coin(rng, x[:, 0] - 5.8)
    rare, even = fitted(Classifier(), x[:10_000], y[:10_000]), x[:10_000, 0] + x[:10_000, 1] > 0
    assert "max_leaves=6," in summary_of(rare)
    assert "5 held-out fifths" in summary_of(rare)
    assert "max_leaves=28," in summary_of(fitted(Classifier(num_trees=1), x[:10_000], even))
    constant = np.full(40_000, y[:10_000].mean())
    assert log_loss(y[10_000:], rare.predict(x[10_000:])) < log_loss(y[10_000:], constant)


def test_tweedie_keeps_the_total():
    rng = np.random.default_rng(20)
    x = rng.normal(size=(40000, 6))
    rate = np.exp(-3 + x[:, 0] / 2)
    claims = rng.poisson(rate)
    y = rng.gamma(np.maximum(claims, 1e-9), 2000) * (claims > 0)
    tweedie = fitted(Estimator(head=tfbt.heads.TweedieHead()), x[:20000], y[:20000])
    assert tweedie.predict(x[20000:]).sum() > 0.85 * 2000 * rate[20000:].sum()


@pytest.mark.parametrize("label", ["one positive", "a class of one row", "constant"])
@pytest.mark.filterwarnings("ignore:No tree could be grown")
def test_labels_that_a_fold_may_lack(label):
    first = np.arange(len(Y)) == 0
    y = {"one positive": first, "a class of one row": np.where(first, 2, Y > 0)}.get(label)
    other = fitted(Regressor(), X, 0 * Y) if y is None else fitted(Classifier(), X, y)
    assert np.isfinite(other.predict_logits(X)).all()


def test_a_ranker_holds_out_whole_queries():
    x = pd.DataFrame(X).add_prefix("x").assign(query=np.arange(len(Y)) // 10)
    ranker = fitted(Ranker(query_column="query"), x, np.digitize(Y, [-1, 1]))
    assert "fifths of the queries" in summary_of(ranker)


@pytest.mark.parametrize("first", ["backup", "stopper"])
@pytest.mark.parametrize("rounds_after_best", [1, 4])
def test_a_resumed_run_keeps_its_best_round(first, rounds_after_best, tmp_path):
    def run(folder, fails_at=None):
        def fail(epoch, logs):
            if epoch == fails_at:
                raise InterruptedError

        stop = keras.callbacks.EarlyStopping(patience=6, restore_best_weights=True)
        callbacks = [keras.callbacks.BackupAndRestore(tmp_path / folder), stop]
        callbacks = callbacks if first == "backup" else callbacks[::-1]
        callbacks.append(keras.callbacks.LambdaCallback(on_epoch_begin=fail))
        own = Regressor(learning_rate=0.9)
        return fitted(own, X, Y, validation_data=numeric(200, seed=1), callbacks=callbacks)

    unbroken = run("first")
    with pytest.raises(InterruptedError):
        run("second", fails_at=unbroken.num_rounds + rounds_after_best)
    resumed = run("second")
    assert_same_bytes(resumed, unbroken)
    assert resumed.history.epoch[-1] == unbroken.history.epoch[-1]
    assert not (tmp_path / "second").exists()
