"""What a release saved opens in every later one. `released.py` says how each file was made."""

import json
import pickle
import re
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from released import CONFIG, digest, features_for, labels_for, served_inputs, table, untrained
from sklearn.base import clone
from support import Estimator, fitted

import tf_boosted as tfbt
from tf_boosted.ensemble.format import FORMAT_VERSION

SAVED = Path(__file__).parent.parent / "saved"
# Of each folder as it was released. If one differs, restore the files; never change the digest.
DIGESTS = {
    "v1": "901d8cd4394eaaed1c8beed2460898e3e9cdea4fec732cc5616ee72f9dbc149f",
    "v2": "04a78fd6e0ac25a612d165e2a6ed855095f4c1eaefd095dc19abab3aa89bfda7",
}
MODELS = sorted(SAVED.rglob("*.keras"))
each_release = pytest.mark.parametrize(
    "routes", [SAVED / version / "routes" for version in DIGESTS], ids=list(DIGESTS)
)
other_sklearn = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def assert_recorded(found, folder, name):
    expected = json.loads((folder / "predictions.json").read_text())[name]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def assert_predicts_and_trains_on(model, folder, name):
    x, y = features_for(name), labels_for(name)
    assert_recorded(model.predict(x)[::8], folder, name)
    model.num_trees = model.num_rounds + 1
    assert fitted(model, x, y).num_rounds == model.num_trees


def unpickled(routes, name):
    return pickle.loads((routes / f"{name}.pkl").read_bytes())


def test_no_released_file_has_changed():
    assert {folder.name: digest(folder) for folder in SAVED.iterdir()} == DIGESTS


def test_every_format_has_its_files():
    assert list(DIGESTS) == [f"v{n + 1}" for n in range(FORMAT_VERSION)]


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_keras_file_opens_predicts_the_same_and_trains_on(path):
    assert_predicts_and_trains_on(keras.saving.load_model(path), path.parent, path.stem)


def test_the_first_release_has_a_model_for_each_of_its_registered_names():
    configs = (zipfile.ZipFile(path).read("config.json") for path in SAVED.glob("v1/**/*.keras"))
    names = set(re.findall(r"tf_boosted>\w+", b"".join(configs).decode()))
    assert len(names) == 22
    assert names <= keras.saving.get_custom_objects().keys()


@each_release
@pytest.mark.parametrize("name", ["binary", "streaming", "combined"])
def test_a_weights_file_loads(routes, name):
    model = untrained(name)
    model.load_weights(routes / f"{name}.weights.h5")
    assert_predicts_and_trains_on(model, routes, name)


@each_release
@pytest.mark.parametrize("name", ["binary", "streaming", "combined"])
def test_a_checkpoint_restores(routes, name):
    model = untrained(name)
    status = tf.train.Checkpoint(model=model).read(str(routes / f"{name}.checkpoint"))
    assert_recorded(model.predict(table()[0])[::8], routes, name)
    status.assert_consumed()
    assert_predicts_and_trains_on(model, routes, name)


@each_release
def test_a_saved_model_with_the_native_op_serves(routes):
    loaded = tf.saved_model.load(routes / "native_op")
    assert b"TfbtServe" in (routes / "native_op/saved_model.pb").read_bytes()
    outputs = loaded.signatures["serving_default"](**served_inputs())
    assert_recorded(outputs["predictions"], routes, "native_op")


@each_release
def test_a_pickled_model_opens(routes):
    assert_predicts_and_trains_on(unpickled(routes, "model"), routes, "binary")


@other_sklearn
@each_release
@pytest.mark.parametrize(
    ("name", "method", "labels"),
    [("classifier", "predict_proba", "binary"), ("regressor", "predict", "regressor")],
)
def test_a_pickled_wrapper_predicts_the_same_and_fits_again(routes, name, method, labels):
    estimator, x = unpickled(routes, name), table()[0]
    assert_recorded(getattr(estimator, method)(x)[::8], routes, name)
    assert clone(estimator).fit(x, labels_for(labels)).n_iter_ == estimator.n_iter_ == 3


@each_release
def test_pickled_settings_open(routes):
    assert unpickled(routes, "config") == tfbt.LearnerConfig(**CONFIG)
    quantiles, classes = unpickled(routes, "heads")
    for head, name, width in ((quantiles, "quantiles", 2), (classes, "classes", 3)):
        model = fitted(Estimator(head=head, num_trees=1), table()[0], labels_for(name))
        assert model.predict(table()[0]).shape == (240, width)


@each_release
def test_a_pickled_explanation_opens(routes):
    explanation = unpickled(routes, "explanation")
    logits = explanation.values.sum(axis=1) + explanation.base_values
    assert_recorded(1 / (1 + np.exp(-logits)), routes, "binary")
    shown = explanation.to_shap()
    assert shown.display_data[0, shown.feature_names.index("city")] == "Oslo"
