"""What people are used to from other boosters either works, or says what does."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.exceptions import NotFittedError
from sklearn.utils.class_weight import compute_sample_weight
from support import Classifier, Regressor, fitted, numeric

import tf_boosted as tfbt
from tf_boosted.sklearn import BoostedTreesClassifier as Estimator

X, Y = numeric(300)
RARE = np.where(np.quantile(Y, 0.9) < Y, "yes", "no")


@pytest.mark.parametrize(
    ("call", "name", "words"),
    [
        (Classifier, "n_jobs", "set_intra_op_parallelism_threads"),
        (Classifier, "early_stopping_rounds", "EarlyStopping(patience=50"),
        (Classifier, "objective", "pass it to compile"),
        (Classifier, "scale_pos_weight", "class_weight to a classifier's fit. It takes a dict"),
        (Classifier, "class_weight", "class_weight to a classifier's fit"),
        (Classifier().fit, "eval_set", "'validation_data'? It takes one pair"),
        (Classifier().fit, "early_stopping_rounds", "EarlyStopping(patience=50"),
        (Classifier().fit, "eval_metric", "compile"),
        (Classifier().fit, "num_trees", "Pass num_trees to the constructor"),
        (Classifier().fit, "cat_features", "Pass categorical_features to the constructor"),
        (Classifier().fit, "validaton_data", "'validation_data'?"),
        (Classifier().predict, "iteration_range", "'num_trees'?"),
        (Classifier().predict, "pred_contribs", "Call explain"),
        (Classifier, "head", "Use GradientBoostedDecisionTreeEstimator"),
        (Estimator, "objective", "'loss'? It takes names such as"),
        (Estimator, "n_jobs", "set_intra_op_parallelism_threads"),
        (Estimator, "early_stopping_rounds", "'n_iter_no_change'? It needs early_stopping=True"),
        (Estimator, "scale_pos_weight", "'class_weight'? It takes a dict"),
        (Estimator().fit, "eval_set", "'X_val'? Pass its labels as y_val"),
        (Estimator().fit, "early_stopping_rounds", "n_iter_no_change to the constructor. It needs"),
        (Estimator().set_params, "max_depth", "'max_tree_depth'?"),
    ],
)
def test_another_boosters_keyword_gets_a_hint(call, name, words):
    with pytest.raises((TypeError, ValueError), match=f"'{name}'.*{re.escape(words)}"):
        call(**{name: 1})


def test_another_boosters_attribute_gets_a_hint():
    for model, own in ((Classifier(), "num_rounds"), (Estimator(), "n_iter_")):
        assert not hasattr(model, "best_iteration") and not hasattr(model, "anything")
        with pytest.raises(AttributeError, match=f"'best_iteration_'. {own} is"):
            _ = model.best_iteration_
        model.baseline = model.raw_score = model.best_iteration = 3  # These are the user's to use.
        assert model.best_iteration == 3
    with pytest.raises(NotFittedError):
        _ = Estimator().feature_importances_


@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(300) % 3])
def test_balanced_weights_give_every_class_the_same_total(weights):
    by_row = compute_sample_weight("balanced", RARE)
    if weights is not None:
        by_row = weights * [weights.sum() / 2 / weights[own == RARE].sum() for own in RARE]
    wanted = fitted(Classifier(num_trees=5), X, RARE, sample_weight=by_row)
    dataset = tf.data.Dataset.from_tensor_slices((X, RARE, *[weights] * (weights is not None)))
    for data in ({"x": X, "y": RARE, "sample_weight": weights}, {"x": dataset.batch(64)}):
        model = Classifier(num_trees=5)
        model.fit(**data, class_weight="balanced", verbose=0)
        np.testing.assert_allclose(model.predict(X), wanted.predict(X), rtol=1e-5)
        np.testing.assert_allclose(model.predict(X, num_trees=0), 0.5, rtol=1e-5)


def test_balanced_weights_reach_a_network():
    settings = {"dnn_hidden_units": [4], "dnn_steps_to_train": 2, "num_trees": 2}
    models = [tfbt.DNNBoostedTreeCombinedClassifier(**settings) for _ in range(2)]
    for model, weights in zip(models, ("balanced", {"no": 150 / 270, "yes": 5}), strict=True):
        fitted(model, X, RARE, class_weight=weights)
    np.testing.assert_allclose(models[0].predict(X), models[1].predict(X), rtol=1e-5)


def test_balanced_weights_need_classes_and_all_the_rows():
    with pytest.raises(ValueError, match="only for classifiers"):
        fitted(Regressor(), X, Y, class_weight="balanced")
    with pytest.raises(ValueError, match="a stream does not give"):
        fitted(Classifier(examples_per_layer=10), X, RARE, class_weight="balanced")


@pytest.mark.parametrize("restores", [True, False])
def test_the_bar_ends_on_the_round_that_was_kept(restores, capsys):
    model = Regressor(num_trees=500, learning_rate=1.0)
    stop = keras.callbacks.EarlyStopping(patience=7, restore_best_weights=restores)
    losses = model.fit(X, Y, validation_split=0.3, callbacks=[stop], verbose=2).history["val_loss"]
    kept = len(losses) - 7 * restores
    line = capsys.readouterr().out.splitlines()[-1]
    assert model.num_rounds == kept and line.startswith(f"{kept}/{kept} ")
    assert f"val_loss: {losses[kept - 1]:.4f}" in line


def test_a_patience_that_would_be_ignored_gets_a_warning():
    with pytest.warns(tfbt.BoostedTreesWarning, match="without early_stopping=True"):
        Estimator(num_trees=2, n_iter_no_change=5).fit(X, RARE, X_val=X, y_val=RARE)
