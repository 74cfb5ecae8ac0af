"""Bins on disk give the bytes of bins in memory, and a cache is reused only when it is right."""

import os
import resource
import signal

import keras
import numpy as np
import pytest
import scipy.sparse
from spilling import in_batches, open_in
from support import Classifier, Regressor, assert_same_bytes, fitted, mixed, numeric, run_python

from tf_boosted._native import booster

X, Y = numeric(40_000)  # Three chunks, the last of them short.
SMALL = {"num_trees": 3, "max_tree_depth": 4, "learning_rate": 0.5}


def every_layout():
    """Two panels of bytes, one of wider bins, features that are rare, and sparse ones."""
    x, y = numeric(40_000, 50)
    x[:, 35:] *= x[:, 35:] > 1.6
    ids, sparse = np.arange(len(y)) % 300, scipy.sparse.csr_matrix(np.maximum(x[:, 3:6] - 1, 0))
    y = y + x[:, 34] + 3 * x[:, 40] + np.sin(ids) + 3 * sparse[:, [0]].toarray()[:, 0]
    return {"m": x, "id": ids.astype("U3").astype(object) + "x", "s": sparse}, y


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(booster, "WINDOW_BYTES", 1)


def identity_of(folder):
    return {p.name: (p.stat().st_ino, p.stat().st_mtime_ns) for p in folder.iterdir()}


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tree_depth": 5},
        {"max_leaves": 20, "subsample": 0.3, "sampling_method": "gradient"},
        {"weak_learner_type": "oblivious", "min_examples_per_leaf": 50},
        {"growing_mode": "layer_by_layer", "dropout_probability": 0.5},
    ],
    ids=str,
)
def test_every_layout_and_way_of_growing(settings, tmp_path):
    x, y = every_layout()
    models = [Regressor(num_trees=3, category_statistics=False, **settings) for _ in range(2)]
    logs = []
    for model, cache in zip(models, (None, tmp_path), strict=True):
        model.compile(metrics=["mae"])
        logs.append(model.fit(x, y, validation_data=(x, -y), verbose=0, cache=cache).history)
    assert logs[0] == logs[1]
    assert_same_bytes(*models)
    assert sorted(identity_of(tmp_path)) == ["training.bins", "validation.bins"]
    assert not open_in(tmp_path)


def test_classes_and_a_keras_loss_on_trees_from_other_cuts(tmp_path):
    def trained(cache):
        model, y = (
            Classifier(multi_class_strategy="tree_per_class", **SMALL),
            np.digitize(Y, [0, 1]),
        )
        model.compile(loss=keras.losses.CategoricalCrossentropy(label_smoothing=0.1))
        fitted(model, X[:500], y[:500]).num_trees = 5
        return fitted(model, X, y, cache=cache)

    assert_same_bytes(trained(tmp_path), trained(None))


def test_a_restart_reuses_the_cache_and_ends_as_an_unbroken_fit(tmp_path):
    (frame, target), cache = mixed(20_000), tmp_path / "new/cache"
    frame["shop"] = [f"s{row % 500}" for row in range(len(frame))]

    def fit(stop_at):
        def stop(epoch, logs):
            epochs.append(epoch)
            if epoch == stop_at:
                raise KeyboardInterrupt

        callbacks = [keras.callbacks.BackupAndRestore(tmp_path / "backup")]
        callbacks.append(keras.callbacks.LambdaCallback(on_epoch_end=stop))
        data = in_batches(frame, target, size=7000)
        return fitted(
            Regressor(num_trees=6), data, validation_split=0.1, callbacks=callbacks, cache=cache
        )

    epochs = []
    with pytest.raises(KeyboardInterrupt):
        fit(2)
    before, resumed = identity_of(cache), fit(None)
    assert epochs == list(range(6))
    assert identity_of(cache) == before
    assert_same_bytes(resumed, fitted(Regressor(num_trees=6), frame, target, validation_split=0.1))


def flip(place):
    def damage(path):
        content = bytearray(path.read_bytes())
        content[place] ^= 1
        path.write_bytes(content)

    return damage


DAMAGE = {
    **{f"header {at}": flip(at) for at in range(0, 56, 8)},
    **{f"byte {at}": flip(at) for at in (1000, 2**19 + 5, 800_000, -200, -1)},
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 64),
    "longer": lambda path: os.truncate(path, path.stat().st_size + 64),
    "blank": lambda path: os.truncate(path, 8),
    "empty": lambda path: os.truncate(path, 0),
    "a draft": lambda path: path.rename(path.with_suffix(".partial")),
}


@pytest.fixture(scope="module")
def plain():
    return fitted(Regressor(**SMALL), X, Y)


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_cache_is_made_again(name, plain, tmp_path):
    fitted(Regressor(**SMALL), X, Y, cache=tmp_path)
    whole = (path := tmp_path / "training.bins").read_bytes()
    DAMAGE[name](path)
    assert_same_bytes(fitted(Regressor(**SMALL), X, Y, cache=tmp_path), plain)
    assert path.read_bytes() == whole
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("change", ["swapped rows", "fewer rows", "bins", "labels", "weights"])
def test_a_cache_of_other_data_or_settings_is_not_used(change, tmp_path):
    coarse = X.round()  # So that the cuts stay as they are.
    fitted(Regressor(**SMALL), coarse, Y, cache=tmp_path)
    x, y, settings, arguments = coarse.copy(), Y, dict(SMALL), {}
    if change == "swapped rows":
        x[[-1, -2]] = x[[-2, -1]]
    x, y = (x[:-1], y[:-1]) if change == "fewer rows" else (x, -y if change == "labels" else y)
    settings |= {"num_quantiles": 4} if change == "bins" else {}
    arguments |= {"sample_weight": np.arange(len(y)) % 3 + 1} if change == "weights" else {}
    found = fitted(Regressor(**settings), x, y, cache=tmp_path, **arguments)
    assert_same_bytes(found, fitted(Regressor(**settings), x, y, **arguments))


def test_a_fit_keeps_its_own_bins_while_another_replaces_them(plain, tmp_path):
    def other(*_):
        fitted(Regressor(**SMALL), -X, Y, cache=tmp_path)

    callbacks = [keras.callbacks.LambdaCallback(on_train_begin=other)]
    assert_same_bytes(fitted(Regressor(**SMALL), X, Y, cache=tmp_path, callbacks=callbacks), plain)


def test_a_full_disk_leaves_the_model_and_the_folder_as_they_were(plain, tmp_path):
    model, limits = fitted(Regressor(**SMALL), X, Y), resource.getrlimit(resource.RLIMIT_FSIZE)
    model.num_trees = 5
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (800_000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot keep its files in '{tmp_path}': File too large"):
            fitted(model, X, Y, cache=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same_bytes(model, plain)
    assert not list(tmp_path.iterdir())
    assert not open_in(tmp_path)
    assert fitted(model, X, Y, cache=tmp_path).num_rounds == 5


def test_a_folder_that_cannot_be_used_is_refused_before_any_row_is_read(tmp_path):
    (tmp_path / "file").touch()
    for cache, error, message in [
        ("/proc/self", OSError, "cannot keep its files in '/proc/self'"),
        (tmp_path / "file", OSError, "cannot keep its files"),
        ("gs://bucket/cache", ValueError, "local disk"),
        (True, TypeError, "path of a folder"),
    ]:
        with pytest.raises(error, match=message):
            Regressor().fit(map(pytest.fail, ["A batch was read."]), cache=cache)
    with pytest.raises(ValueError, match="cache and examples_per_layer"):
        Regressor(examples_per_layer=100).fit(X, Y, cache=tmp_path)


def test_memory_does_not_follow_the_columns(tmp_path):
    """The bins of 600,000 rows of 256 columns take 307 MB."""
    code = """
        import pathlib, sys
        import numpy as np
        import tf_boosted as tfbt

        def megabytes(field):
            lines = pathlib.Path("/proc/self/status").read_text().splitlines()
            return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000

        x = np.random.default_rng(0).integers(0, 9, (10_000, 256), np.uint8)
        for count in (1, 60):
            before = megabytes("VmHWM")
            model = tfbt.GradientBoostedDecisionTreeRegressor(num_trees=2, max_tree_depth=3)
            model.fit(((x, x[:, 0] * x[:, 1]) for _ in range(count)), cache=sys.argv[1], verbose=0)
        print(megabytes("VmHWM") - before)
    """
    assert float(run_python(code, tmp_path, TF_NUM_INTRAOP_THREADS="2")) < 150
