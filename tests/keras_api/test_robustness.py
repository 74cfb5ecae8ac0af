"""Threads, interruptions, long use, limits and hostile files."""

import gc
import io
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, Classifier, Regressor, assert_same_bytes, fitted, mixed, numeric

import tf_boosted as tfbt

FRAME, TARGET = mixed(200)
COLUMNS = {"size": FRAME["size"].to_numpy(), "count": FRAME["count"].to_numpy()}


def trees(layer_size=None, **options):
    return Regressor(None, layer_size, **{"num_trees": 4, "max_tree_depth": 3, **options})


def combined(layer_size=None, **options):
    model = tfbt.DNNBoostedTreeCombinedRegressor(
        dnn_hidden_units=[4],
        dnn_steps_to_train=2,
        tree_examples_per_layer=layer_size,
        **{"num_trees": 4, "max_tree_depth": 3, **options},
    )
    model.compile(run_eagerly=True)
    return model


def all_at_once(jobs):
    start = threading.Barrier(len(jobs))

    def run(job):
        start.wait(60)
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


@pytest.mark.parametrize("make", [trees, combined])
def test_eight_threads_predict_on_one_model(make):
    trained, model = fitted(make(), FRAME, TARGET), make()
    model.set_weights(trained.get_weights())  # The threads then race to fill its caches, too.
    tables = [mixed(20 + 900 * seed, seed)[0] for seed in range(8)]
    results = all_at_once([lambda x=x: [model.predict(x) for _ in range(4)] for x in tables])
    for table, found in zip(tables, results, strict=True):
        np.testing.assert_array_equal(found, [trained.predict(table)] * 4)


def test_predictions_during_training_are_those_of_whole_rounds():
    model = fitted(trees(num_trees=1), FRAME, TARGET)
    model.num_trees = 40
    _, seen = all_at_once(
        [lambda: fitted(model, FRAME, TARGET), lambda: [model.predict(FRAME) for _ in range(40)]]
    )
    rounds = {model.predict(FRAME, num_trees=count).tobytes() for count in range(1, 41)}
    assert {found.tobytes() for found in seen} <= rounds


def test_models_train_at_once():
    frame, target = mixed(20_000)
    jobs = [
        lambda: fitted(trees(num_trees=10, subsample=0.8), frame, target),
        lambda: fitted(Classifier(num_trees=10), frame, target > 0),
        lambda: fitted(trees(200), FRAME, TARGET),
    ]
    for model, job in zip(all_at_once(jobs), jobs, strict=True):
        assert_same_bytes(model, job())


class FailsOnce:
    def __init__(self, after):
        self.left = after

    def __call__(self, *arguments):
        self.left -= 1
        if self.left == -1:
            raise OSError("The disk is full.")


WAYS = [(trees, None), (trees, 200), (combined, None)]


@pytest.mark.parametrize(("make", "layer_size"), WAYS)
@pytest.mark.parametrize(
    ("hook", "after"), [("on_train_begin", 0), ("on_epoch_end", 3), ("on_train_end", 0)]
)
def test_training_goes_on_after_a_callback_fails(make, layer_size, hook, after):
    model, failing = make(layer_size), keras.callbacks.LambdaCallback(**{hook: FailsOnce(after)})
    arguments = {"batch_size": 200, "shuffle": False}
    with pytest.raises(OSError, match="disk is full"):
        fitted(model, FRAME, TARGET, callbacks=[failing], **arguments)
    if model.num_rounds < 4:
        fitted(model, FRAME, TARGET, **arguments)
    expected = fitted(make(layer_size), FRAME, TARGET, **arguments)
    np.testing.assert_array_equal(model.predict(FRAME), expected.predict(FRAME))


@pytest.mark.parametrize(("make", "layer_size"), [*WAYS, (combined, 200)])
@pytest.mark.parametrize("role", ["x", "validation_data"])
def test_training_goes_on_after_a_dataset_fails(make, layer_size, role):
    class Flaky(keras.utils.PyDataset):
        fail = FailsOnce(7 if layer_size else 1)

        def __len__(self):
            return 2

        def __getitem__(self, index):
            self.fail()
            return FRAME[100 * index :][:100], TARGET[100 * index :][:100]

    model, data = make(layer_size), {"x": FRAME, "y": TARGET} if role != "x" else {}
    with pytest.raises(OSError, match="disk is full"):
        fitted(model, **data, **{role: Flaky()})
    assert fitted(model, **data, **{role: Flaky()}).num_rounds == 4
    assert model.evaluate(FRAME, TARGET, verbose=0) < 0.9 * TARGET.var()


def test_training_goes_on_after_a_tensorflow_dataset_fails():
    good = tf.data.Dataset.from_tensors((COLUMNS, TARGET))
    bad = good.map(lambda x, y: (x, tf.debugging.check_numerics(y / 0, "A bad record")))
    model = trees(200)
    with pytest.raises(tf.errors.InvalidArgumentError, match="A bad record"):
        fitted(model, good.repeat(7).concatenate(bad))
    assert_same_bytes(fitted(model, good.repeat()), fitted(trees(200), good.repeat()))


def contents_during(action, path):
    """Everything that the file holds at some moment of the action, and so after a kill then."""
    found, calls = {path.read_bytes()}, itertools.count()

    def look(frame, event, argument):
        if event == "c_return" and next(calls) % 20 == 0:
            found.add(path.read_bytes())

    sys.setprofile(look)
    try:
        action()
    finally:
        sys.setprofile(None)
    return found | {path.read_bytes()}


@pytest.mark.parametrize(
    ("make", "name"),
    [(combined, "model.keras"), (trees, "model.weights.h5"), (trees, "latest.weights.h5")],
)
def test_a_checkpoint_is_whole_at_every_moment(make, name, tmp_path):
    model, path = fitted(make(num_trees=1), FRAME, TARGET), tmp_path / name
    callback = keras.callbacks.ModelCheckpoint(path, save_weights_only=name.endswith("h5"))
    if name.startswith("latest"):
        callback = keras.callbacks.BackupAndRestore(tmp_path)
    callback.set_model(model)
    callback.on_epoch_end(0, {})
    model.num_trees = 2
    fitted(model, FRAME, TARGET)
    rounds = []
    for content in contents_during(lambda: callback.on_epoch_end(1, {}), path):
        path.write_bytes(content)
        restored = make()
        restored.load_weights(path)
        rounds.append(restored.num_rounds)
    assert sorted(rounds) == [1, 2]


def memory_bytes():
    """Reserved and resident."""
    with open("/proc/self/statm") as file:
        return [int(pages) * os.sysconf("SC_PAGE_SIZE") for pages in file.read().split()[:2]]


def growth_over_cycles():
    frame, target = mixed(6000)
    sizes = []
    for cycles in (20, 200):
        for cycle in range(cycles):
            model = trees(None if cycle % 20 else 6000, num_trees=1, max_tree_depth=2)
            fitted(model, frame, target).predict(frame)
        gc.collect()
        sizes.append(memory_bytes()[1])
    return sizes[1] - sizes[0]


def jobs_past_the_limits(folder):
    """Each would need many gigabytes if it were not refused, and what its message must say."""
    x, y = numeric(300, 40)
    ids, path = np.arange(20_000), folder / "huge.weights.h5"
    fitted(trees(), x, y).save_weights(path)
    with h5py.File(path, "r+") as file:
        del file["vars"]["thresholds"]
        file["vars"].create_dataset("thresholds", (2**31,), float, chunks=(1024,))
    hessian = {"multi_class_strategy": "full_hessian"}
    return {
        "max_tree_depth must be at most 64": lambda: trees(max_tree_depth=10**6),
        "num_quantiles must be at most": lambda: trees(num_quantiles=10**9),
        "20000 outputs or classes": lambda: fitted(Classifier(), ids, ids),
        "at most 128 outputs": lambda: fitted(Classifier(**hessian), ids, ids % 2000),
        "limit is 4 GiB": lambda: fitted(
            trees(weak_learner_type="oblivious", max_tree_depth=16), x, y
        ),
        "4 GiB": lambda: fitted(trees(300), np.tile(x, 10), np.tile(y[:, None], 16_000)),
        "thresholds": lambda: trees().load_weights(path),
    }


def endure(folder):
    """Prints what happened under long use and a memory cap, and is killed within a save."""
    import resource

    report = {"growth": growth_over_cycles(), "refusals": {}}
    jobs = jobs_past_the_limits(folder)
    resource.setrlimit(resource.RLIMIT_AS, (memory_bytes()[0] + 2**30, resource.RLIM_INFINITY))
    for expected, job in jobs.items():
        try:
            report["refusals"][expected] = repr(job())
        except Exception as error:
            report["refusals"][expected] = f"{type(error).__name__}: {error}"
    print(json.dumps(report), flush=True)
    fitted(trees(num_trees=2), FRAME, TARGET).save(folder / "model.keras")
    with mock.patch.object(Regressor, "save_own_variables") as writing:
        writing.side_effect = lambda store: os.kill(os.getpid(), signal.SIGKILL)
        fitted(trees(), FRAME, TARGET).save(folder / "model.keras")


@pytest.fixture(scope="module")
def endured(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("Memory is read from /proc.")
    folder = tmp_path_factory.mktemp("endured")
    code = "import pathlib, sys, test_robustness; test_robustness.endure(pathlib.Path(sys.argv[1]))"
    done = subprocess.run(
        [sys.executable, "-c", code, folder],
        cwd=ROOT / "tests",
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == -signal.SIGKILL, done.stderr[-3000:]
    return {"folder": folder, **json.loads(done.stdout)}


def test_two_hundred_cycles_do_not_grow_memory(endured):
    # Keeping each cycle's workspace or its model would add over 30 MB.
    assert endured["growth"] < 10e6


def test_past_a_limit_the_refusal_needs_little_memory(endured):
    for expected, found in endured["refusals"].items():
        assert found.startswith("ValueError") and expected in found


def test_a_kill_during_a_save_spares_the_earlier_file(endured):
    loaded = keras.saving.load_model(endured["folder"] / "model.keras")
    assert_same_bytes(loaded, fitted(trees(num_trees=2), FRAME, TARGET))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.keras"
    fitted(trees(), FRAME, TARGET).save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize(
    "place", ["config/feature_engineering_fn", "config/examples_per_layer", "compile_config/loss"]
)
@pytest.mark.parametrize("code", ["lambda", "class", "module"])
def test_loading_runs_no_code_from_the_file(saved, place, code, tmp_path, monkeypatch):
    if code != "lambda" and tuple(map(int, keras.__version__.split(".")[:2])) < (3, 9):
        pytest.skip("Before 3.9, Keras imports whatever a file names.")
    marker = tmp_path / "ran"
    (tmp_path / "planted.py").write_text(f"open({str(marker)!r}, 'w')\ndef function(x): ...")
    monkeypatch.syspath_prepend(tmp_path)
    config, (section, name) = json.loads(saved["config.json"]), place.split("/")
    config[section][name] = {
        "lambda": keras.saving.serialize_keras_object(lambda *_, at=str(marker): os.mkdir(at)),
        "class": {
            "module": "logging",
            "class_name": "FileHandler",
            "config": {"filename": str(marker)},
        },
        "module": {"module": "planted", "class_name": "function", "config": "function"},
    }[code]
    path = zipped({**saved, "config.json": json.dumps(config)}, tmp_path / "model.keras")
    with pytest.raises((TypeError, ValueError), match=r"lambda|Could not locate"):
        keras.saving.load_model(path)
    assert not marker.exists()


def test_a_saved_model_is_text_and_plain_arrays(saved):
    assert saved.keys() == {"metadata.json", "config.json", "model.weights.h5"}
    kinds = set()
    with h5py.File(io.BytesIO(saved["model.weights.h5"])) as file:
        file.visititems(lambda _, item: kinds.add(getattr(item, "dtype", np.dtype(int)).kind))
    assert kinds <= set("iuf")


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_refused(saved, share, tmp_path):
    weights = saved["model.weights.h5"]
    short = {**saved, "model.weights.h5": weights[: int(share * len(weights))]}
    inner, outer = zipped(short, tmp_path / "a.keras"), zipped(saved, tmp_path / "b.keras")
    os.truncate(outer, int(share * outer.stat().st_size))
    for path in (inner, outer):
        with pytest.raises((ValueError, OSError)):
            keras.saving.load_model(path)


def test_a_first_save_that_fails_leaves_no_file_for_a_restart_to_find(tmp_path):
    model = fitted(trees(), FRAME, TARGET)
    failing = mock.patch.object(Regressor, "save_own_variables", side_effect=KeyboardInterrupt)
    with failing, pytest.raises(KeyboardInterrupt):
        model.save_weights(tmp_path / "latest.weights.h5")
    assert not list(tmp_path.iterdir())
