"""Tunes a classifier with KerasTuner. An epoch is a boosting round, so each trial stops early."""

import tempfile

import keras
import keras_tuner
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import tf_boosted as tfbt

x, y = load_breast_cancer(return_X_y=True, as_frame=True)
x, x_test, y, y_test = train_test_split(x, y, random_state=0)
x, x_valid, y, y_valid = train_test_split(x, y, random_state=0)


def build(hp: keras_tuner.HyperParameters) -> keras.Model:
    model = tfbt.GradientBoostedDecisionTreeClassifier(
        num_trees=200,
        learning_rate=hp.Float("learning_rate", 0.1, 0.4, sampling="log"),
        max_tree_depth=hp.Int("max_tree_depth", 2, 6),
        subsample=hp.Choice("subsample", [0.6, 0.8, 1.0]),
    )
    model.compile(metrics=["accuracy"])
    return model


with tempfile.TemporaryDirectory() as folder:
    tuner = keras_tuner.RandomSearch(build, "val_loss", max_trials=4, seed=1, directory=folder)
    tuner.search(
        x,
        y,
        validation_data=(x_valid, y_valid),
        callbacks=[keras.callbacks.EarlyStopping(patience=10)],
        verbose=0,
    )
    (best,) = tuner.get_best_models()  # As it was after its best round.

print("Best settings:", tuner.get_best_hyperparameters()[0].values)
loss, accuracy = best.evaluate(x_test, y_test, verbose=0)
print(f"Test accuracy {accuracy:.3f} with {best.num_rounds} trees")
