"""The kernels, called directly with damaged inputs: a status every time, never a crash."""

import itertools
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Classifier, Ranker, Regressor, fitted, mixed, three_classes

from tf_boosted import ops
from tf_boosted._native import library

pytestmark = pytest.mark.filterwarnings("ignore:No tree could be grown")
RAW = library.load()
NAMES = sorted(name for name in dir(RAW) if name.startswith("tfbt_") and "fallback" not in name)
DIGESTS = itertools.count(10**9)
INTEGERS = [-1, 0, 1, 2, 3, 255, 300, 65_535, 70_000, 2**31 - 1, -(2**31)]
LONGS = [2**32, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [
    -1.0,
    0.0,
    0.5,
    1.0,
    2.0,
    7e4,
    3e38,
    1e300,
    -1e300,
    1e-40,
    1e-300,
    np.nan,
    np.inf,
    -np.inf,
]
CHOICES = [
    *("squared", "logistic", "softmax", "tweedie", "pinball", "external"),
    *("oblivious", "layer_by_layer", "post_prune", "full_hessian", "tree_per_class"),
]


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
        model.explain(x)
        rules = {"max_leaves": 5, "monotone_constraints": {"size": 1}, "category_statistics": True}
        fitted(Regressor(num_trees=2, **rules), frame, target).predict(frame)
        fitted(Ranker(query_column="count", num_trees=1), frame, three_classes(target))
        # Once a stream has cuts, it sketches a sample of each batch, and then what that missed.
        many = {"few": np.arange(1100) % 3, "s": scipy.sparse.eye(1100, 2)}
        fitted(
            Regressor(None, 1100, num_trees=1, max_tree_depth=1), many, np.arange(1100) % 2, 1100
        )
        sketch = ops.QuantileAccumulator().add(target)
        cuts = sketch.merge(sketch).cuts(5)
        stats = ops.StatsAccumulator(1, len(cuts) + 2).add(
            [0] * 80, ops.bucketize(target, cuts), target, [1] * 80
        )
        ops.find_dense_splits(stats, cuts)
    # Only exported graphs serve, and they pass what the two eager ops take between them.
    serving = calls_of(calls, "tfbt_predictor_create")[0][1] | calls_of(calls, "tfbt_predict")[0][1]
    del serving["handle"], serving["tree_weights"]
    Recorder().tfbt_serve(digest=next(DIGESTS), **serving)
    return calls


@pytest.fixture(scope="module")
def calls():
    return record_calls()


def handle_of(name, inputs, outputs):
    if name.endswith("create"):
        return int(getattr(outputs, "handle", outputs))
    return inputs.get("handle")


def is_refused(calls, victim, changes):
    """Repeats the calls that share the victim's handle, with some of its inputs changed.

    The later ones run too, as damage that is accepted may only strike there.
    """
    owner, handle, refused = handle_of(*victim), 0, False
    for call in [victim] if owner is None else [c for c in calls if handle_of(*c) == owner]:
        name, inputs, _ = call
        inputs = {**inputs, "handle": handle} if "handle" in inputs else dict(inputs)
        if "digest" in inputs:  # With one that it knows, the op would not read the ensemble.
            inputs["digest"] = next(DIGESTS)
        try:
            outputs = getattr(RAW, name)(**inputs | (changes if call is victim else {}))
        except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError):
            refused |= call is victim
            if not handle:
                break
        else:
            handle = handle_of(name, inputs, outputs) if name.endswith("create") else handle
    RAW.tfbt_release(handle=handle)
    return refused


def calls_of(calls, name):
    found = [call for call in calls if call[0] == name]
    assert found, f"record_calls must exercise {name}"
    return found


def as_array(value):
    """Python's own numbers are left for TensorFlow to convert to whatever the op takes."""
    return np.array(value, object if type(value) in (int, float, list, tuple) else None)


def as_input(array):
    return array.tolist() if array.dtype == object else array


@st.composite
def damaged(draw, key, value):
    if isinstance(value, str):
        return draw(st.sampled_from(CHOICES))
    array = as_array(value)
    kind = draw(st.sampled_from(["value", "value", "value", "all", "size", "hollow"]))
    if array.ndim and kind == "size":
        axis = draw(st.integers(0, array.ndim - 1))
        size = array.shape[axis]
        new = draw(st.sampled_from([0, 1, max(size - 1, 0), size + 1, 2 * size]))
        return as_input(np.resize(array, (*array.shape[:axis], new, *array.shape[axis + 1 :])))
    if array.ndim > 1 and array.dtype != object and kind == "hollow":
        # A tensor without elements can claim any other dimension.
        shape = [draw(st.sampled_from([70_000, 2**31, 2**40])), 0, *array.shape[2:]]
        return np.empty(draw(st.permutations(shape)), array.dtype)
    if array.size:
        place = slice(None) if kind == "all" else draw(st.integers(0, array.size - 1))
        old = array.flat[0 if kind == "all" else place]
        if isinstance(old, (bool, np.bool_)):
            new = not old
        elif isinstance(old, (int, np.integer)):
            wide = array.dtype == np.int64 or key in ("seed", "attempt", "first_row")
            new = draw(st.sampled_from([int(old) - 1, int(old) + 1, *INTEGERS, *LONGS * wide]))
            # Sizes that are valid are merely expensive.
            new = min(new, 70_000) if key in ("num_rows", "num_nodes") else new
            new = 2 if key == "num_threads" and 2 < new <= 1024 else new
        else:
            new = draw(st.sampled_from(FLOATS))
        with np.errstate(all="ignore"):
            array.flat[place] = new if array.dtype == object else np.array(new).astype(array.dtype)
    return as_input(array)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=60, phases=["generate"])
@given(data=st.data())
def test_damaged_inputs_get_a_status(calls, name, data):
    victims = calls_of(calls, name)
    victim = victims[data.draw(st.integers(0, len(victims) - 1))]
    inputs = victim[1]
    # Another live handle may be one that a model is using.
    keys = st.sampled_from(sorted(inputs.keys() - {"handle"}) or [None])
    chosen = data.draw(st.sets(keys, min_size=1, max_size=2)) - {None}
    is_refused(calls, victim, {k: data.draw(damaged(k, inputs[k]), k) for k in sorted(chosen)})
    assert name == "tfbt_release" or not is_refused(calls, victim, {})


@pytest.mark.parametrize("name", NAMES)
def test_every_input_refuses_another_rank_and_every_attribute_an_unknown_value(calls, name):
    victim = calls_of(calls, name)[0]
    for key, value in victim[1].items():
        if isinstance(value, str):
            wrong = ["", "unknown", value + "x" * 100]
        else:
            array = as_array(value)
            wrong = [as_input(array[None])]
            if array.ndim and array.dtype != object:
                wrong.append(np.zeros(array.shape[1:], array.dtype))
        assert all(is_refused(calls, victim, {key: one}) for one in wrong), key


@pytest.mark.parametrize("name", sorted({*NAMES} - {"tfbt_release"}))
def test_every_op_refuses_bad_handles_and_thread_counts(calls, name):
    victim = calls_of(calls, name)[0]
    inputs = victim[1]
    assert not is_refused(calls, victim, {})
    for count in (0, -1, 2**31 - 1) if "num_threads" in inputs else ():
        assert is_refused(calls, victim, {"num_threads": count})
    if "handle" in inputs:
        maker = "tfbt_predictor_create" if "learner" in name else "tfbt_learner_create"
        made = getattr(RAW, maker)(**calls_of(calls, maker)[0][1])
        other = handle_of(maker, {}, made)
        assert is_refused(calls, victim, {"handle": other})
        RAW.tfbt_release(handle=other)
        assert all(is_refused(calls, victim, {"handle": bad}) for bad in (other, 0, -1, 2**62))


def test_a_handle_of_the_wrong_kind_or_released_is_refused(calls):
    inputs = next(inputs for name, inputs, _ in calls if name == "tfbt_predictor_create")
    handle = RAW.tfbt_predictor_create(**inputs)
    with pytest.raises(tf.errors.InvalidArgumentError, match="another kind"):
        RAW.tfbt_learner_boost(**calls_of(calls, "tfbt_learner_boost")[0][1] | {"handle": handle})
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
