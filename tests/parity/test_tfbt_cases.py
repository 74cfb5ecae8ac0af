"""Against results recorded from tf.contrib.boosted_trees in TensorFlow 1.15."""

import json
import math
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import label_is_a_column

import tf_boosted as tfbt

pytestmark = pytest.mark.filterwarnings("ignore:No tree could be grown")
CASES = {
    path.name[:2]: json.loads(path.read_text())
    for path in sorted(Path(__file__).with_name("tfbt_cases").glob("*.json"))
}
# 19 counts single trees where we count rounds, and 29's loss is not the pinball loss.
MATCHING = [key for key, case in CASES.items() if not case["quirks"] and key not in ("19", "29")]
MODELS = {
    "classifier": tfbt.GradientBoostedDecisionTreeClassifier,
    "regressor": tfbt.GradientBoostedDecisionTreeRegressor,
    "quantile_regressor": tfbt.GradientBoostedDecisionTreeQuantileRegressor,
    "ranker": tfbt.GradientBoostedDecisionTreeRanker,
}


def features_of(part, rows=None):
    features = {}
    for name, feature in part["features"].items():
        values = feature["values"] if rows is None else [feature["values"][i] for i in rows]
        if feature["kind"] == "dense":
            features[name] = np.array(values, np.float32)
        elif feature["kind"] == "categorical":
            features[name] = tf.ragged.constant(values, tf.int64, ragged_rank=1)
        else:
            dense = np.array(values, np.float32)
            stored = ~np.isnan(dense)
            features[name] = tf.SparseTensor(np.argwhere(stored), dense[stored], dense.shape)
    return features


def model_of(case, streaming, **changes):
    params, recorded = dict(case["params"]), case["learner_config"]
    size, batch = params.pop("examples_per_layer"), case["batch_size"]
    summed = math.ceil(size / batch) * batch if streaming else len(case["train"]["labels"])
    fields = {k: v.lower() for k, v in recorded.items() if isinstance(v, str)}
    for group in ("regularization", "constraints", "averaging_config"):
        fields |= recorded.get(group, {})
    for tuner in recorded.get("learning_rate_tuner", {}).values():
        fields |= tuner
    if "weak_learner_type" in fields:
        fields["weak_learner_type"] = "oblivious"
    for name in {"l1", "l2", "tree_complexity", "min_node_weight"} & fields.keys():
        fields[name] *= summed
    config = tfbt.LearnerConfig.tfbt(**fields)
    return MODELS[case["estimator"]](
        config, size if streaming else None, sparse_absent="missing", **params | changes
    )


def batches_of(case):
    train, size = case["train"], case["batch_size"]
    labels, weights = np.array(train["labels"]), train["weights"]
    for step in range(case["max_steps"]):
        rows = (step * size + np.arange(size)) % len(labels)
        yield features_of(train, rows), labels[rows], weights and np.array(weights)[rows]


def streamed(key, callbacks=None, **changes):
    model = model_of(CASES[key], streaming=True, **changes)
    model.fit(batches_of(CASES[key]), verbose=0, callbacks=callbacks)
    return model


def assert_logits_match(model, case):
    for part in ("train", "probe"):
        found = model.predict_logits(features_of(case[part]))
        np.testing.assert_allclose(found, case["expected"][f"{part}_logits"], atol=1e-4, rtol=0)


def counts_of(model):
    return int(model.global_step.numpy()), model.num_finalized_trees, model.num_attempted_trees


def recorded_counts(step):
    return step["global_step"], step["finalized_trees"], step["attempted_trees"]


@pytest.mark.parametrize("key", MATCHING)
def test_streaming_matches(key):
    case, model = CASES[key], streamed(key)
    assert_logits_match(model, case)
    assert counts_of(model) == recorded_counts(case["expected"]["steps"][-1])
    assert int(model.global_step.numpy()) == case["expected"]["final_global_step"]


@pytest.mark.parametrize("key", MATCHING)
def test_own_loop_matches_at_every_step(key):
    case, model = CASES[key], model_of(CASES[key], streaming=True)
    for batch, step in zip(batches_of(case), case["expected"]["steps"], strict=False):
        assert not model.stop_training
        loss = model.train_on_batch(*batch)
        assert counts_of(model) == recorded_counts(step)
        if batch[2] is None:  # The original reports a weighted loss on another scale.
            assert loss == pytest.approx(step["loss"], rel=1e-4)
    assert model.stop_training


@pytest.mark.parametrize("key", [key for key in MATCHING if key != "32"])
def test_in_memory_matches(key):
    case, train = CASES[key], CASES[key]["train"]
    model = model_of(case, streaming=False)
    model.fit(features_of(train), train["labels"], sample_weight=train["weights"], verbose=0)
    assert_logits_match(model, case)


@pytest.mark.parametrize("key", ["03", "11", "15", "20"])
def test_leaf_ids_and_importances_match(key):
    case, model = CASES[key], streamed(key)
    expected = case["expected"]
    leaves = model.predict_leaf_index(features_of(case["probe"]))
    np.testing.assert_array_equal(leaves, expected["probe_leaf_index"])
    importances = model.feature_importances()
    for name, importance in expected["feature_importances"].items():
        assert importances[name] / case["batch_size"] == pytest.approx(importance, rel=1e-3)


@pytest.mark.parametrize("key", ["24", "26", "28", "35"])
def test_traced_call_matches(key):
    model, probe = streamed(key), features_of(CASES[key]["probe"])
    np.testing.assert_allclose(tf.function(model)(probe), model.predict(probe), atol=1e-6)


@pytest.mark.parametrize(("key", "step"), [("01", 5), ("02", 10_000_000)])
@label_is_a_column
def test_global_step_is_read_back_from_a_checkpoint(key, step, tmp_path):
    path = str(tmp_path / "model.weights.h5")
    model = streamed(key, [keras.callbacks.ModelCheckpoint(path, save_weights_only=True)])
    prefix = tf.train.Checkpoint(model=model).save(str(tmp_path / "ckpt"))
    loaded, restored = (model_of(CASES[key], streaming=True) for _ in range(2))
    loaded.load_weights(path)
    tf.train.Checkpoint(model=restored).restore(prefix).assert_consumed()
    for copy in (loaded, restored):
        assert counts_of(copy) == (step, 2, 2)
        # Without the original's one-sided splits, the tree ends after its first layer.
        logits = copy.predict_logits(features_of(CASES[key]["train"]))
        np.testing.assert_allclose(logits[:, 0], [-0.3931, -0.8431, -0.8431], atol=1e-4)


def train_loss(model, key):
    train = CASES[key]["train"]
    return model.evaluate(features_of(train), train["labels"], verbose=0)


@pytest.mark.parametrize("key", ["19", "39"])
def test_a_round_has_one_tree_for_each_class(key):
    model, train = streamed(key), features_of(CASES[key]["train"])
    rounds = CASES[key]["params"]["num_trees"]
    assert model.num_rounds == rounds
    assert model.predict_leaf_index(train).shape[1] == 3 * rounds + model.center_bias
    first_round = model.predict_logits(train, num_trees=1)
    assert (first_round.std(axis=0) > 0).all()
    assert train_loss(model, key) < CASES[key]["expected"]["steps"][-1]["loss"]


def test_quantile_regression_covers_its_quantile():
    model, train = streamed("29"), CASES["29"]["train"]
    covered = model.predict(features_of(train)).ravel() >= np.ravel(train["labels"])
    assert covered.mean() == pytest.approx(0.8, abs=0.06)


def test_pairs_teach_through_both_items():
    case, model = CASES["30"], streamed("30")
    swapped = {
        {"a": "b", "b": "a"}[name[0]] + name[1:]: values
        for name, values in features_of(case["train"]).items()
    }
    mirror = model_of(case, streaming=True)
    mirror.fit(swapped, 1 - np.array(case["train"]["labels"]), verbose=0)
    probe = features_of(case["probe"])
    np.testing.assert_allclose(mirror.predict(probe), model.predict(probe), atol=1e-5)
    assert train_loss(model, "30") < case["expected"]["steps"][-1]["loss"]


def test_the_attempt_limit_leaves_no_unpruned_tree():
    model = streamed("34")
    assert counts_of(model) == recorded_counts(CASES["34"]["expected"]["steps"][-1])
    assert not model.predict_logits(features_of(CASES["34"]["train"])).any()


def test_a_stalled_tree_is_finalized():
    model = streamed("38")
    assert model.num_rounds >= 1
    assert model.stop_training
    assert train_loss(model, "38") < CASES["38"]["expected"]["steps"][-1]["loss"]


def test_dropping_every_tree_refits_the_first():
    model, train = streamed("40"), features_of(CASES["40"]["train"])
    first = streamed("40", num_trees=1, dropout_probability=0.0)
    # Every tree sees only the bias, and the weights always add up to the first tree's.
    assert model.num_rounds == 4
    expected = first.predict_logits(train) - first.predict_logits(train, num_trees=0)
    found = model.predict_logits(train) - model.predict_logits(train, num_trees=0)
    np.testing.assert_allclose(found, expected, atol=0.2 * np.abs(expected).max())


def test_no_child_is_lighter_than_min_node_weight():
    model, case = streamed("41"), CASES["41"]
    leaves = model.predict_leaf_index(features_of(case["train"]))
    for tree in leaves.T:  # Squared error has a Hessian of 2 for each row.
        assert 2 * np.unique(tree, return_counts=True)[1].min() > 0.45 * case["batch_size"]
