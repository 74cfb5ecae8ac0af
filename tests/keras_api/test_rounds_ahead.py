"""Growing several rounds in a call must look, from outside, like growing one."""

import contextlib

import keras
import numpy as np
import pytest
from support import (
    Classifier,
    Regressor,
    assert_same_bytes,
    fitted,
    mixed,
    three_classes,
)

from tf_boosted._native.booster import Booster
from tf_boosted.training.trainers import rounds_ahead
from tf_boosted.training.trainers.memory import MemoryTrainer

ROUNDS = 30
(X, Y), (HELD_X, HELD_Y) = mixed(300), mixed(200, seed=1)


class At(keras.callbacks.Callback):
    def __init__(self, epoch, action):
        super().__init__()
        self.epoch, self.action = epoch, action

    def on_epoch_end(self, epoch, logs=None):
        if epoch == self.epoch:
            self.action(self.model)


def interrupt(model):
    raise KeyboardInterrupt


def cut_back(model):
    model.set_weights(fitted(Regressor(num_trees=2), X, Y).get_weights())


CALLBACKS = {
    "none": lambda: [],
    "early stopping": lambda: [keras.callbacks.EarlyStopping(patience=2)],
    "best weights": lambda: [keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)],
    "plateau": lambda: [keras.callbacks.ReduceLROnPlateau(patience=1, factor=0.5)],
    "schedule": lambda: [keras.callbacks.LearningRateScheduler(lambda e: 0.6 / (1 + e // 7))],
    "stop": lambda: [At(8, lambda model: setattr(model, "stop_training", True))],
    "interrupt": lambda: [At(8, interrupt)],
    "new weights": lambda: [At(8, cut_back)],
}


@pytest.fixture
def three_ways(monkeypatch):
    """Compares models from many rounds a call, from one, and from the steps that Python drives."""
    counts, rounds = [], Booster.rounds

    def counted(booster, data, rate, count, watched):
        counts.append(count)
        return rounds(booster, data, rate, count, watched)

    def compare(train):
        monkeypatch.setattr(Booster, "rounds", counted)
        monkeypatch.setattr(rounds_ahead, "_SECONDS", (1e3, 1e3))
        many = train()
        assert max(counts) > 1
        monkeypatch.setattr(rounds_ahead, "MOST_ROUNDS", 1)
        one = train()
        monkeypatch.setattr(MemoryTrainer, "_rounds_ahead", lambda *_: None)
        for other in (one, train()):
            assert_same_bytes(many, other)
            assert many.history.history.keys() == other.history.history.keys()
            for name, values in many.history.history.items():
                assert values == pytest.approx(other.history.history[name], rel=1e-12), name

    return compare


@pytest.mark.parametrize("name", CALLBACKS)
def test_with_callbacks_that_step_in(name, three_ways):
    def train():
        model = Regressor(num_trees=ROUNDS, learning_rate=0.6, subsample=0.8)
        model.compile(metrics=["mae"])
        with contextlib.suppress(KeyboardInterrupt):
            fitted(model, X, Y, validation_data=(HELD_X, HELD_Y), callbacks=CALLBACKS[name]())
        return model

    three_ways(train)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Classifier, {"max_leaves": 6}),
        (Classifier, {"multi_class_strategy": "tree_per_class"}),
        (Classifier, {"growing_mode": "layer_by_layer", "feature_fraction_per_tree": 0.7}),
        (Regressor, {"tree_complexity": 3.0, "subsample": 0.5, "learning_rate": 0.5}),
    ],
)
def test_with_every_kind_of_round(kind, options, three_ways):
    held = HELD_X, three_classes(HELD_Y)
    three_ways(
        lambda: fitted(kind(num_trees=12, **options), X, three_classes(Y), validation_data=held)
    )


def test_a_callback_sees_the_model_as_it_was_at_each_round():
    model, seen = Regressor(num_trees=ROUNDS), []

    def look(epoch, logs):
        seen.append((epoch + 1, model.num_rounds, model.predict(HELD_X), logs["val_loss"]))
        assert int(model.global_step.numpy()) == epoch + 1

    listener = keras.callbacks.LambdaCallback(on_epoch_end=look)
    fitted(model, X, Y, validation_data=(HELD_X, HELD_Y), callbacks=[listener])
    assert len(seen) == ROUNDS
    for expected, rounds, predictions, loss in seen:
        assert rounds == expected
        np.testing.assert_array_equal(predictions, model.predict(HELD_X, num_trees=rounds))
        assert loss == pytest.approx(np.mean((predictions[:, 0] - HELD_Y) ** 2), rel=1e-5)


def test_steps_are_counted_where_no_callback_looks():
    model = fitted(Regressor(num_trees=ROUNDS), X, Y)
    assert int(model.global_step.numpy()) == ROUNDS
