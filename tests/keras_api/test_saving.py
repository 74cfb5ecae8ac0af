import copy
import pickle

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import (
    Classifier,
    Estimator,
    QuantileRegressor,
    Ranker,
    Regressor,
    assert_same_bytes,
    fitted,
    mixed,
    run_python,
    three_classes,
)

import tf_boosted as tfbt

FRAME, TARGET = mixed()


@keras.saving.register_keras_serializable("tests")
def cubic_loss(labels, logits):
    return tf.abs(labels - logits) ** 3


@keras.saving.register_keras_serializable("tests")
def doubled(logits):
    return 2 * logits


def every_kind():
    """Untrained models, each with its training data."""
    pairs = FRAME[:200].add_prefix("a.").join(FRAME[200:].reset_index(drop=True).add_prefix("b."))
    start = {"feature": "city", "categories": ["Lima"]}
    return {
        "classes": (
            Classifier(num_trees=4),
            FRAME,
            np.array(["x", "y", "z"])[three_classes(TARGET)],
        ),
        "outputs": (Regressor(num_trees=4, each_tree_start=start), FRAME, np.c_[TARGET, -TARGET]),
        "streamed": (Classifier(tfbt.LearnerConfig.tfbt(), 400, num_trees=2), FRAME, TARGET > 0),
        "quantiles": (QuantileRegressor(quantiles=[0.2, 0.8], num_trees=4), FRAME, TARGET),
        "tweedie": (Estimator(head=tfbt.heads.TweedieHead(1.3), num_trees=4), FRAME, TARGET**2),
        "custom": (
            Estimator(head=tfbt.heads.CustomLossHead(cubic_loss, doubled), num_trees=4),
            FRAME,
            TARGET,
        ),
        "pairs": (
            Ranker(ranking_model_pair_keys=["a", "b"], num_trees=4),
            pairs,
            TARGET[:200] > TARGET[200:],
        ),
        "lists": (
            Ranker(query_column="q", num_trees=4),
            FRAME.assign(q=FRAME.index // 10),
            three_classes(TARGET),
        ),
    }


def check_saved(folder):
    for name, (fresh, _, _) in every_kind().items():
        expected, restored = np.load(folder / f"{name}.npy"), copy.deepcopy(fresh)
        fresh.load_weights(folder / f"{name}.weights.h5")
        tf.train.Checkpoint(model=restored).read(str(folder / name)).assert_consumed()
        whole = keras.saving.load_model(folder / f"{name}.keras")
        for model in (fresh, restored, whole, pickle.loads((folder / f"{name}.pkl").read_bytes())):
            np.testing.assert_array_equal(model.predict(FRAME), expected)
            assert_same_bytes(model, whole)
            assert model.learner_config == fresh.learner_config


def test_every_format_round_trips_in_a_new_process(tmp_path):
    for name, (model, x, y) in every_kind().items():
        np.save(tmp_path / f"{name}.npy", fitted(model, x, y).predict(FRAME))
        model.save(tmp_path / f"{name}.keras")
        model.save_weights(tmp_path / f"{name}.weights.h5")
        tf.train.Checkpoint(model=model).write(str(tmp_path / name))
        (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps(model))
    code = "import pathlib, sys, test_saving; test_saving.check_saved(pathlib.Path(sys.argv[1]))"
    run_python(code, tmp_path)


@pytest.fixture(scope="module")
def trained():
    return fitted(Classifier(num_trees=3, max_tree_depth=3), FRAME, TARGET > 0)


def test_compile_settings_and_the_rate_are_saved(tmp_path):
    model = Regressor(num_trees=2)
    model.compile(loss=keras.losses.LogCosh(), metrics=["mae", keras.metrics.R2Score()])
    fitted(model, FRAME, TARGET).optimizer.learning_rate = 0.03
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.evaluate(FRAME, TARGET, verbose=0) == model.evaluate(FRAME, TARGET, verbose=0)
    assert loaded.optimizer.learning_rate.numpy() == np.float32(0.03)


def test_a_clone_is_untrained_and_trains_alike(trained):
    clone = keras.models.clone_model(trained)
    assert clone.num_rounds == 0
    assert_same_bytes(fitted(clone, FRAME, TARGET > 0), trained)


def test_restoring_into_a_used_model_drops_its_caches(trained, tmp_path):
    other = fitted(Classifier(num_trees=5), FRAME, TARGET < 1)
    other.predict(FRAME)
    tf.train.Checkpoint(model=other).read(
        tf.train.Checkpoint(model=trained).write(str(tmp_path / "c"))
    )
    np.testing.assert_array_equal(other.predict(FRAME), trained.predict(FRAME))


@pytest.mark.parametrize(
    ("name", "message"),
    [("header", "format version 3"), ("values", "damaged"), ("metadata", "damaged")],
)
def test_an_altered_file_is_refused_and_nothing_is_lost(trained, name, message, tmp_path):
    path = tmp_path / "model.weights.h5"
    trained.save_weights(path)
    with h5py.File(path, "r+") as file:
        file["vars"][name][0] += 1
    before = trained.predict(FRAME)
    with pytest.raises(ValueError, match=message):
        trained.load_weights(path)
    np.testing.assert_array_equal(trained.predict(FRAME), before)


def test_weights_of_another_kind_of_model_are_refused(trained, tmp_path):
    with pytest.raises(ValueError, match="2 classes"):
        Regressor().set_weights(trained.get_weights())
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save_weights(
        tmp_path / "d.weights.h5"
    )
    with pytest.raises(ValueError, match="not a tf_boosted model"):
        Regressor().load_weights(tmp_path / "d.weights.h5")


@given(st.integers(0, 2**32))
def test_mutated_weights_are_refused_or_safe(trained, seed):
    rng, model = np.random.default_rng(seed), Classifier()
    for _ in range(20):
        weights = trained.get_weights()
        array = weights[rng.choice([i for i, w in enumerate(weights) if w.size and w.ndim])]
        array.view(np.uint8).flat[rng.integers(array.nbytes)] = rng.choice([0, 1, 3, 127, 255])
        try:
            model.set_weights(weights)
        except ValueError:
            continue
        assert np.isfinite(model.predict(FRAME)).all()


def test_a_lambda_makes_save_refuse_and_spares_the_old_file(trained, tmp_path):
    path = tmp_path / "model.keras"
    trained.save(path)
    with pytest.raises(ValueError, match="logits_modifier_function"):
        Regressor(logits_modifier_function=lambda logits: logits).save(path)
    assert keras.saving.load_model(path).num_rounds == 3
    assert list(tmp_path.iterdir()) == [path]
