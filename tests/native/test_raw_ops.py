"""The kernels, called directly with damaged inputs: a status every time, never a crash."""

import dataclasses
import itertools
from unittest import mock

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Classifier, Estimator, Ranker, Regressor, fitted, mixed, three_classes

from tf_boosted import heads, ops
from tf_boosted._native import library
from tf_boosted._native.batch import BLOCK_ROWS, Batch
from tf_boosted._native.booster import (
    BinMaps,
    BinnedDataset,
    Binning,
    Booster,
    BoosterOptions,
    Watched,
)
from tf_boosted.ensemble.trees import Ensemble

pytestmark = pytest.mark.filterwarnings("ignore:No tree could be grown")
RAW = library.load()
NAMES = sorted(name for name in dir(RAW) if name.startswith("tfbt_") and "fallback" not in name)
HANDLES = ("handle", "bin_maps", "dataset", "booster")
HANDLE_LISTS = ("for_loss", "for_metrics")
STATUSES = tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError, tf.errors.DataLossError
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
    *("gamma", "normal", "aft_normal", "aft_logistic", "aft_extreme"),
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
        model.explain(x, interactions=True, background=x)
        for head in (heads.CoxHead(), heads.AFTHead(), heads.NormalHead()):
            timed = head.declared().num_outputs == 1
            model = Estimator(head=head, num_trees=1, max_tree_depth=1)
            model.compile(metrics=["concordance"] * timed)
            fitted(model, frame, np.c_[np.exp(target), target < 1] if timed else target)
        rules = {"max_leaves": 5, "monotone_constraints": {"size": 1}, "category_statistics": True}
        fitted(Regressor(num_trees=2, **rules), frame, target).predict(frame)
        ranker = fitted(Ranker(query_column="count", num_trees=1), frame, three_classes(target))
        ranker.evaluate(frame, three_classes(target), verbose=0)
        for dropout in (0.0, 0.5):  # Without it, one call grows and measures several rounds.
            model = Classifier(num_trees=3, max_tree_depth=2, dropout_probability=dropout)
            model.compile(metrics=["accuracy", keras.metrics.AUC(5)], weighted_metrics=["auc"])
            weighted = frame, target > 0, np.linspace(1, 2, 80)
            fitted(model, frame, target > 0, validation_data=weighted)
        # Once a stream has cuts, it sketches a sample of each batch, and then what that missed.
        many = {"few": np.arange(1100) % 3, "s": scipy.sparse.eye(1100, 2)}
        fitted(
            Regressor(None, 1100, num_trees=1, max_tree_depth=1), many, np.arange(1100) % 2, 1100
        )
        two_chunks = np.arange(BLOCK_ROWS + 5) % 3.0
        fitted(Regressor(num_trees=1, max_tree_depth=1), two_chunks[:, None], two_chunks % 2)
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


def made_by(name, outputs):
    return int(getattr(outputs, "handle", outputs)) if name.endswith(("create", "keys")) else None


def family_of(calls, victim):
    """The calls on the same predictor as the victim, or on anything made from the same bin maps."""
    origins, families = {}, []
    for name, inputs, outputs in calls:
        used, made = [int(inputs[key]) for key in HANDLES if key in inputs], made_by(name, outputs)
        families.append(origins.get(used[0], used[0]) if used else made)
        origins[made] = families[-1]
    own = next(family for call, family in zip(calls, families, strict=True) if call is victim)
    return [victim] if own is None else list(itertools.compress(calls, np.equal(families, own)))


def refusals(calls, victim, changes):
    """Repeats the victim's family of calls with some of its inputs changed, and lists the errors.

    The later calls run too, as damage that is accepted may only strike there.
    """
    handles, errors = {}, []
    for call in family_of(calls, victim):
        name, inputs, recorded = call
        inputs = {k: handles.get(int(v), 0) if k in HANDLES else v for k, v in inputs.items()}
        for key in inputs.keys() & HANDLE_LISTS:
            inputs[key] = np.array([handles.get(int(v), 0) for v in inputs[key]], np.int64)
        if "digest" in inputs:  # With one that it knows, the op would not read the ensemble.
            inputs["digest"] = next(DIGESTS)
        try:
            outputs = getattr(RAW, name)(**inputs | (changes if call is victim else {}))
        except STATUSES as error:
            errors.append((call, error.message))
        else:
            if made := made_by(name, outputs):
                handles[made_by(name, recorded)] = made
    for handle in handles.values():
        RAW.tfbt_release(handle=handle)
    return errors


def is_refused(calls, victim, changes):
    return any(call is victim for call, _ in refusals(calls, victim, changes))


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
            wide = array.dtype == np.int64 or key in ("seed", "attempt")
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
    keys = st.sampled_from(sorted(inputs.keys() - {*HANDLES, *HANDLE_LISTS}) or [None])
    chosen = data.draw(st.sets(keys, min_size=1, max_size=2)) - {None}
    changes = {key: data.draw(damaged(key, inputs[key]), label=key) for key in sorted(chosen)}
    is_refused(calls, victim, changes)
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


@pytest.fixture
def maps():
    binning = Binning(
        np.zeros(1, np.int32), np.array([0.5, 1.5]), np.array([0, 2]), np.zeros(1, np.int32)
    )
    return BinMaps(binning, Ensemble().arrays, Ensemble().arrays)


def dataset_on(maps, labels=None, offsets=None, trainable=True):
    x = np.arange(30.0)[:, None] % 3
    labels = x if labels is None else labels
    return BinnedDataset.of(maps, lambda rows: Batch(x[rows]), labels, None, offsets, trainable)


def booster_on(calls, maps, num_outputs=1, **changes):
    """With the options of the last model that was recorded, a regressor on one column."""
    recorded = calls_of(calls, "tfbt_booster_create")[-1][1]
    options = {field.name: recorded[field.name] for field in dataclasses.fields(BoosterOptions)}
    return Booster(maps, BoosterOptions(**options | changes), np.zeros(num_outputs), 0)


@pytest.mark.parametrize("name", sorted({*NAMES} - {"tfbt_release"}))
def test_every_op_refuses_bad_handles_and_thread_counts(calls, maps, name):
    victim = calls_of(calls, name)[0]
    inputs = victim[1]
    assert not is_refused(calls, victim, {})
    for count in (0, -1, 2**31 - 1) if "num_threads" in inputs else ():
        assert is_refused(calls, victim, {"num_threads": count})
    predictor = RAW.tfbt_predictor_create(**calls_of(calls, "tfbt_predictor_create")[0][1])
    kinds = library.Handle(predictor), maps, dataset_on(maps), booster_on(calls, maps)
    live = dict(zip(HANDLES, kinds, strict=True))
    for key in inputs.keys() & live.keys():
        others = [live[kind].id for kind in live.keys() - {key}]
        assert all(is_refused(calls, victim, {key: bad}) for bad in (*others, 0, -1, 2**62))
        live[key].close()
        assert is_refused(calls, victim, {key: live[key].id})
    for key in inputs.keys() & HANDLE_LISTS:
        for bad in (*(kind.id for kind in kinds), 0, -1):
            assert is_refused(calls, victim, {key: np.array([bad], np.int64)})


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("dataset_create", {"num_rows": -1}, "num_rows must be from 0"),
        ("dataset_create", {"num_rows": 2**31}, "num_rows must be from 0"),
        ("dataset_create", {"num_rows": 5}, "or the 5 that remain"),
        ("dataset_create", {"num_rows": BLOCK_ROWS}, "has all of its rows"),
        ("dataset_create", {"num_rows": BLOCK_ROWS + 6}, "in multiples of 16384"),
        ("dataset_create", {"logit_offsets": np.ones((3, 1))}, "must have a row for each"),
        ("dataset_create", {"example_weights": -np.ones(BLOCK_ROWS, "f")}, "not negative"),
        ("dataset_create", {"file": 2**40}, "descriptor of a regular file"),
        ("dataset_add", {"labels": np.ones((5, 2))}, "alike in all parts"),
        ("dataset_add", {"example_weights": np.ones(5, "f")}, "alike in all parts"),
        ("dataset_add", {"logit_offsets": np.ones((5, 1))}, "alike in all parts"),
        ("dataset_add", {"dense": np.ones((5, 2))}, "dense has 2 columns"),
        ("dataset_add", {"labels": np.full((5, 1), np.nan)}, "labels must be finite"),
        ("dataset_with_keys", {"keys": np.zeros(3, np.int64)}, "3 keys for 80 rows"),
        ("bin_maps_create", {"num_categories": [0, 0]}, "num_categories must have shape"),
        ("booster_create", {"columns": [0, 1]}, "columns has 2 entries"),
        ("booster_create", {"subsample": 0.0}, "subsample must be in"),
        ("booster_create", {"loss": "external"}, "each step needs derivatives"),
        ("booster_loss", {"tree_weights": np.ones(9, "f")}, "tree_weights has 9 entries"),
        ("booster_boost", {"learning_rate": -1.0}, "learning_rate must be finite"),
        ("booster_rounds", {"learning_rate": -1.0}, "learning_rate must be finite"),
        ("booster_rounds", {"num_rounds": -1}, "num_rounds must be"),
    ],
)
def test_a_broken_data_set_or_booster_is_refused_by_name(calls, name, changes, message):
    assert message in refusals(calls, calls_of(calls, f"tfbt_{name}")[-1], changes)[0][1]


@pytest.mark.parametrize("content", [b"", b"a user's", b"tfbtbins and more" * 9])
def test_only_a_blank_bin_file_is_written_to(calls, content, tmp_path):
    (path := tmp_path / "file").write_bytes(content)
    with path.open("r+b") as file:
        errors = refusals(calls, calls_of(calls, "tfbt_dataset_create")[0], {"file": file.fileno()})
    assert "The file is damaged" in errors[0][1]
    assert path.read_bytes() == content


def test_a_data_set_cannot_be_used_until_it_has_all_of_its_rows(calls):
    errors = refusals(calls, calls_of(calls, "tfbt_dataset_add")[0], {"num_threads": 0})
    assert "have not all been added" in errors[1][1]


@pytest.mark.parametrize("name", ["bin_maps_create", "booster_create"])
@pytest.mark.parametrize("prefix", ["", "start_"])
def test_a_booster_takes_only_trees_that_its_maps_were_made_for(calls, name, prefix):
    stump = {
        "trees": [[0, 0, 0, 0, int(not prefix)]],
        "weights": [1.0],
        "nodes": [[0, 1, 0], [-1, 0, 0], [-1, 0, 0]],
        "thresholds": [0.125, 0, 0],
        "node_stats": np.zeros((3, 2)),
        "values": np.zeros((3, 1), np.float32),
    }
    changes = {prefix + key: value for key, value in stump.items()}
    errors = refusals(calls, calls_of(calls, f"tfbt_{name}")[-1], changes)
    # Maps may cover more than a booster needs, but not less.
    assert not errors if name == "bin_maps_create" else "were not made for" in errors[0][1]


USES = {
    "boost": lambda booster, data: booster.boost(data, 0.1),
    "rounds": lambda booster, data: booster.rounds(data, 0.1, 2, Watched([data], [], [])),
    "accumulate": Booster.accumulate,
    "logits": Booster.logits,
    "total_loss": Booster.total_loss,
}


@pytest.mark.parametrize("use", USES)
def test_a_data_set_must_match_the_booster(calls, maps, use):
    def refuses(message, data, **options):
        with pytest.raises(ValueError, match=message):
            USES[use](booster_on(calls, maps, **options), data)

    refuses("other maps", dataset_on(BinMaps(maps.binning, Ensemble().arrays, Ensemble().arrays)))
    refuses("labels must have 1 columns; received 2", dataset_on(maps, np.ones((30, 2))))
    refuses("labels must have 3 columns; received 1", dataset_on(maps), num_outputs=3)
    refuses("logit_offsets must have 1 columns", dataset_on(maps, offsets=np.ones((30, 2))))
    refuses("class indices below 2; received 2", dataset_on(maps), num_outputs=2, loss="softmax")
    if use in ("boost", "rounds", "accumulate"):
        refuses("only for evaluation", dataset_on(maps, trainable=False))


def test_derivatives_belong_to_one_data_set_and_a_booster_without_a_loss(calls, maps):
    data, ones = dataset_on(maps), np.ones((30, 1), np.float32)
    with pytest.raises(ValueError, match="takes no derivatives"):
        booster_on(calls, maps).set_derivatives(data, (0, ones, ones, None))
    with pytest.raises(ValueError, match="Derivatives must have 2 outputs"):
        booster_on(calls, maps, 2, loss="external").set_derivatives(data, (0, ones, ones, None))
    with pytest.raises(ValueError, match="no native loss"):
        booster_on(calls, maps, loss="external").total_loss(data)
    booster = booster_on(calls, maps, loss="external")
    booster.set_derivatives(data, (0, ones, ones, None))
    with pytest.raises(ValueError, match="each step needs derivatives"):
        booster.accumulate(dataset_on(maps))
    with pytest.raises(ValueError, match="An earlier step on this booster failed"):
        booster.accumulate(data)


def test_accumulating_frees_a_batch_only_if_asked(calls, maps):
    booster, data = booster_on(calls, maps), dataset_on(maps)
    np.testing.assert_equal(booster.accumulate(data), booster.accumulate(data, close=True))
    with pytest.raises(ValueError, match="released"):
        data.row_hashes()


def test_accumulating_adds_to_earlier_sums_of_the_same_shape(calls, maps):
    booster, data = booster_on(calls, maps), dataset_on(maps)
    once = booster.accumulate(data)[0]
    np.testing.assert_array_equal(booster.accumulate(data, once)[0], 2 * once)
    with pytest.raises(ValueError, match="earlier"):
        booster.accumulate(data, once[:, 1:])


def test_boosters_share_a_data_set_and_outlive_it_and_their_maps(calls, maps):
    data, copy = dataset_on(maps), dataset_on(maps)
    first, second = booster_on(calls, maps), booster_on(calls, maps)
    maps.close()

    def while_paused(values, is_max):
        data.close()
        return values

    expected = [first.boost(data, 0.5).trees["values"] for _ in range(2)]
    found = [second.boost(rows, 0.5, while_paused).trees["values"] for rows in (data, copy)]
    np.testing.assert_equal(found, expected)
    np.testing.assert_array_equal(first.logits(copy), second.logits(copy))
    with pytest.raises(ValueError, match=r"dataset \d+ is unknown, released"):
        first.boost(data, 0.5)


def test_a_handle_of_the_wrong_kind_or_released_is_refused(calls):
    inputs = next(inputs for name, inputs, _ in calls if name == "tfbt_predictor_create")
    handle = RAW.tfbt_predictor_create(**inputs)
    with pytest.raises(tf.errors.InvalidArgumentError, match="another kind"):
        RAW.tfbt_booster_boost(**calls_of(calls, "tfbt_booster_boost")[0][1] | {"booster": handle})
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
