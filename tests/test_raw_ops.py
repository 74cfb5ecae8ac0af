"""The kernels, called directly with damaged inputs: a status every time, never a crash."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from support import Classifier, Ranker, Regressor, fitted, mixed, three_classes

from tf_boosted import ops
from tf_boosted.ops import library

pytestmark = pytest.mark.filterwarnings("ignore:No tree could be grown")
RAW = library.load()
NAMES = sorted(name for name in dir(RAW) if name.startswith("tfbt_") and "fallback" not in name)
EXTREMES = [-1, 0, 1, 2, 300, 70_000, 2**31 - 1, -(2**31), 2**62, np.nan, np.inf, -1e300, 1e-300]


def record_calls():
    """Every raw call of a run through the whole package, with what it returned."""
    calls = []

    class Recorder:
        def __getattr__(self, name):
            def call(**inputs):
                calls.append((name, inputs, getattr(RAW, name)(**inputs)))
                return calls[-1][2]

            return call

    frame, target = mixed(80)
    x = {**frame, "s": scipy.sparse.random(80, 3, 0.4, random_state=0)}
    start = {"feature": "city", "categories": ["Lima"]}
    with mock.patch.object(library, "load", Recorder):
        model = Classifier(num_trees=2, max_tree_depth=2, each_tree_start=start, subsample=0.9)
        fitted(model, x, three_classes(target), sample_weight=np.linspace(1, 2, 80))
        (
            model.predict(x),
            model.predict_leaf_index(x),
            model.evaluate(x, three_classes(target), verbose=0),
        )
        fitted(
            Regressor(
                None,
                80,
                num_trees=1,
                max_tree_depth=2,
                pruning_mode="post_prune",
                tree_complexity=1e9,
            ),
            x,
            target,
        )
        fitted(Ranker(query_column="count", num_trees=1), frame, three_classes(target))
        sketch = ops.QuantileAccumulator().add(target)
        cuts = sketch.merge(sketch).cuts(5)
        stats = ops.StatsAccumulator(1, len(cuts) + 2).add(
            [0] * 80, ops.bucketize(target, cuts), target, [1] * 80
        )
        ops.find_dense_splits(stats, cuts)
    return calls


@pytest.fixture(scope="module")
def calls():
    return record_calls()


def damaged(value, rng):
    if isinstance(value, str):
        return str(rng.choice(["", "softmax", "pinball", "external", "oblivious", "full_hessian"]))
    array = np.array(value)
    choice = rng.integers(6)
    if choice == 0 or (choice == 1 and not array.ndim):
        return array[None]
    if choice == 1:
        axis = rng.integers(array.ndim)
        return rng.choice([np.delete, lambda a, _, axis: np.concatenate([a, a], axis)])(
            array, slice(1), axis
        )
    if choice == 2 and array.ndim:
        return array[:0]
    if array.size:
        with np.errstate(all="ignore"):
            array.flat[rng.integers(array.size)] = np.array(rng.choice(EXTREMES)).astype(
                array.dtype
            )
    return array if array.ndim else array.item()


def replay(calls, victim, rng):
    """Repeats all calls that share the victim's handle, with one of its inputs damaged."""

    def handle_of(call):
        name, inputs, outputs = call
        if name.endswith("create"):
            return int(getattr(outputs, "handle", outputs))
        return inputs.get("handle")

    owner, handle, refused = handle_of(victim), 0, 0
    for call in [victim] if owner is None else [c for c in calls if handle_of(c) == owner]:
        name, inputs, _ = call
        inputs = {**inputs, "handle": handle} if "handle" in inputs else dict(inputs)
        if call is victim:
            key = rng.choice(sorted(inputs.keys() - {"num_threads"}))
            inputs[key] = damaged(inputs[key], rng)
            if key == "handle":  # Not one that another test holds.
                inputs[key] = rng.choice([0, -1, 2**62])
            if key in ("num_rows", "num_nodes") and np.ndim(inputs[key]) == 0:
                inputs[key] = min(inputs[key], 70_000)  # Valid sizes are merely expensive.
        try:
            outputs = getattr(RAW, name)(**inputs)
        except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError):
            refused += 1
        else:
            handle = handle_of((name, inputs, outputs)) if name.endswith("create") else handle
    RAW.tfbt_release(handle=handle)
    return refused


@pytest.mark.parametrize("name", NAMES)
def test_damaged_inputs_get_a_status(calls, name):
    rng, victims = np.random.default_rng(0), [call for call in calls if call[0] == name]
    refusals = 0
    for _ in range(150):
        with contextlib.suppress(TypeError, OverflowError):  # Refused before reaching the kernel.
            refusals += replay(calls, victims[rng.integers(len(victims))], rng)
    assert refusals > 0 or name == "tfbt_release"


def test_a_handle_of_the_wrong_kind_or_released_is_refused(calls):
    inputs = next(inputs for name, inputs, _ in calls if name == "tfbt_predictor_create")
    handle = RAW.tfbt_predictor_create(**inputs)
    with pytest.raises(tf.errors.InvalidArgumentError, match="another kind"):
        RAW.tfbt_learner_boost(handle=handle, num_threads=1, learning_rate=0.1)
    predict = {
        **next(inputs for name, inputs, _ in calls if name == "tfbt_predict"),
        "handle": handle,
    }
    assert RAW.tfbt_predict(**predict).shape == (80, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="num_threads"):
        RAW.tfbt_predict(**{**predict, "num_threads": 0})
    RAW.tfbt_release(handle=handle)
    with pytest.raises(tf.errors.InvalidArgumentError, match="released"):
        RAW.tfbt_predict(**predict)


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("nodes", (0, 1), 0, "children must follow their parent"),
        ("nodes", (1, 1), 5, "shares a child|no parent"),
        ("nodes", (0, 0), 99, "tests feature 99"),
        ("trees", (1, 0), 10**6, "must divide"),
        ("trees", (0, 1), 1, "adds to output 1"),
        ("categories", 0, 2**31, "cannot test category"),
        ("thresholds", 0, np.nan, "NaN threshold"),
    ],
)
def test_a_broken_ensemble_is_refused_by_name(calls, name, place, value, message):
    inputs = dict(next(inputs for op, inputs, _ in calls if op == "tfbt_predictor_create"))
    inputs[name] = np.array(inputs[name])
    inputs[name][place] = value
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        RAW.tfbt_predictor_create(**inputs)
