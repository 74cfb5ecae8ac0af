"""Assigning to a model's settings, and the hints for arguments that it does not have."""

import keras
import numpy as np
import pytest
from support import Classifier, QuantileRegressor, Ranker, Regressor, fitted, numeric

import tf_boosted as tfbt
from tf_boosted.config import FIELD_NAMES
from tf_boosted.sklearn import BoostedTreesClassifier

Combined = tfbt.DNNBoostedTreeCombinedRegressor
X, Y = numeric()
ASSIGNABLE = {"name", "trainable", "num_trees", "output_leaf_index", "override_global_step_value"}
NETWORKS = {"dnn_steps_to_train", "dnn_optimizer"}


@pytest.mark.parametrize(
    "make",
    [
        Classifier,
        Combined,
        lambda: QuantileRegressor(quantiles=0.5),
        lambda: Ranker(query_column="q"),
    ],
)
def test_a_setting_that_cannot_change_is_refused(make):
    model = make()
    names = model.get_config().keys() - ASSIGNABLE - NETWORKS - {"output_width"}
    for name in (*names, *FIELD_NAMES, "loss", "global_step", "n_estimators", "max_depth"):
        with pytest.raises(AttributeError, match=f"Assigning {name} .* no effect"):
            setattr(model, name, 1)


def test_a_refusal_says_what_to_do():
    for name, remedy in {
        "learning_rate": "model.optimizer.learning_rate",
        "l2": "new model",
        "loss": "compile",
        "n_estimators": "num_trees",
    }.items():
        with pytest.raises(AttributeError, match=remedy):
            setattr(Regressor(), name, 1)


def test_the_other_settings_are_checked_and_take_effect():
    model = Regressor()
    for name in ("num_trees", "output_leaf_index", "override_global_step_value"):
        with pytest.raises(TypeError, match=name):
            setattr(model, name, "yes")
    eager = []
    model.compile(loss=lambda y, p: eager.append(hasattr(p, "numpy")) or (y - p) ** 2)
    model.num_trees, model.output_leaf_index, model.override_global_step_value = 2, True, 77
    model.run_eagerly = True
    assert fitted(model, X, Y).predict(X)["leaf_index"].shape == (400, 3)
    assert (model.global_step.numpy(), all(eager)) == (77, True)
    with pytest.warns(tfbt.BoostedTreesWarning, match="not trained by an optimizer"):
        model.optimizer = keras.optimizers.SGD()
    assert model.optimizer is model.boosting_rate


@pytest.mark.parametrize("name", ["optimizer", "dnn_optimizer"])
def test_the_networks_settings_can_be_assigned_until_it_is_frozen(name):
    model = Combined(num_trees=1)
    model.dnn_steps_to_train = 3
    setattr(model, name, "sgd")
    expected = fitted(Combined(num_trees=1, dnn_steps_to_train=3, dnn_optimizer="sgd"), X, Y)
    np.testing.assert_array_equal(fitted(model, X, Y).predict(X), expected.predict(X))
    for setting, value in ((name, "adam"), ("dnn_steps_to_train", 9)):
        with pytest.raises(AttributeError, match="training is over"):
            setattr(model, setting, value)


def test_other_attributes_and_a_subclasss_are_the_users():
    class Own(Regressor):
        def __init__(self, seed):
            super().__init__(seed=seed)
            self.seed = seed

    model = Regressor()
    model.class_names = "ab"
    assert (model.class_names, Own(3).seed) == ("ab", 3)


@pytest.mark.parametrize(
    ("make", "name", "hint"),
    [
        (BoostedTreesClassifier, "max_iter", "Did you mean 'num_trees'?"),
        (BoostedTreesClassifier, "seed", "Did you mean 'random_state'?"),
        (Classifier, "max_iter", "Did you mean 'num_trees'?"),
        (Classifier, "num_leaves", "Did you mean 'max_leaves'?"),
        (Classifier, "max_features", "Did you mean 'feature_fraction_per_level'?"),
        (Classifier, "min_child_samples", "Did you mean 'min_examples_per_leaf'?"),
        (Classifier, "random_state", "Did you mean 'seed'?"),
        (Classifier, "max_leafs", "Did you mean 'max_leaves'?"),
        (Classifier, "subsample_freq", ""),
        (Classifier, "min_samples_split", ""),
        (Classifier, "tree_method", ""),
        (Classifier, "max_drop", ""),
        (Regressor, "n_classes", ""),
        (Combined, "boost_from_average", "Did you mean 'tree_center_bias'?"),
        (Combined, "offset_column_name", ""),
    ],
)
def test_a_hint_is_right_or_absent(make, name, hint):
    with pytest.raises(TypeError) as error:
        make(**{name: 1})
    assert str(error.value).partition(f"{name!r}.")[2].strip() == hint
