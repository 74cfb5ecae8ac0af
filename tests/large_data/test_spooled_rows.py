"""A dataset that goes through temporary files gives the bytes that its rows give as arrays."""

import errno
import resource
import tempfile
import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from spilling import in_batches, lower_limits, open_in
from support import (
    Classifier,
    QuantileRegressor,
    Ranker,
    Regressor,
    assert_same_bytes,
    fitted,
    mixed,
    numeric,
    three_classes,
)

import tf_boosted as tfbt
from tf_boosted.data import stored
from tf_boosted.data.batches import spooling
from tf_boosted.training.dataset import binning

ROWS = 3000
SMALL = {"num_trees": 4, "max_tree_depth": 3, "learning_rate": 0.5}


def everything():
    """Sorted by the label, so that the first batches show little of the rest."""
    (frame, target), rng = mixed(ROWS), np.random.default_rng(1)
    shops = rng.integers(1300, size=ROWS)
    target = target + np.sin(shops)
    order = np.argsort(target)
    frame, target, shops = frame.iloc[order].reset_index(drop=True), target[order], shops[order]
    is_late = np.arange(ROWS) > 2000
    return frame.assign(
        shop=[f"s{shop}" for shop in shops],
        zip=shops % 70,
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=ROWS), "D"),
        large=2**60 + rng.integers(50, size=ROWS),
        optional=pd.array(np.where(is_late & (shops % 2 > 0), None, shops % 9), "Int64"),
        late=pd.Series(np.where(shops % 3, "up", "down"), dtype=object).where(is_late, None),
        tags=[["a", "b", "c"][: shop % 4] for shop in shops],
        note=[
            f"word{shop % 7} word{int(value)}" for shop, value in zip(shops, target, strict=True)
        ],
    ), target


X, Y = numeric(ROWS)
FRAME, TARGET = everything()
KINDS = {"categorical_features": ["zip"], "text_features": ["note"]}
WEIGHTS = np.arange(ROWS) % 4 / 2
CODED = np.c_[X, np.arange(ROWS) % 60]
CASES = {
    "matrix": (Regressor, SMALL, (X, Y), {}),
    "matrix with codes": (Regressor, {"categorical_features": [4], **SMALL}, (CODED, Y), {}),
    "sorted table": (
        Classifier,
        KINDS | SMALL,
        (FRAME, three_classes(TARGET + 1.2).astype(str)),
        {},
    ),
    "weights": (Classifier, KINDS | SMALL, (FRAME, TARGET > 0, WEIGHTS), {"class_weight": {1: 3}}),
    "time": (Regressor, {"time_column": "day", **KINDS, **SMALL}, (FRAME, TARGET), {}),
    "groups": (Regressor, {"group_column": "zip", **SMALL}, (FRAME[["size", "zip"]], TARGET), {}),
    "bare fit": (Regressor, {"learning_rate": 0.8, **KINDS}, (FRAME, TARGET), {}),
    "bare fit of a matrix": (Classifier, {"learning_rate": 0.8}, (X, Y > 0), {}),
    "sparse": (Regressor, SMALL, (scipy.sparse.csr_matrix(X * (X > 0.5)), Y, WEIGHTS), {}),
    "several targets": (Regressor, SMALL, (X, pd.DataFrame({"a": Y, "b": X[:, 3] + Y})), {}),
    "quantiles": (QuantileRegressor, {"quantiles": [0.1, 0.9], **SMALL}, (X, Y), {}),
    "offsets and a modifier": (
        Regressor,
        {"offset_column_name": "o", "logits_modifier_function": lambda z, x: z + x["m"][:, :1]}
        | SMALL,
        ({"m": X, "o": X[:, 1]}, Y),
        {},
    ),
    "queries": (
        Ranker,
        {"query_column": "q", **SMALL},
        ({"m": X, "q": np.arange(ROWS) % 150}, three_classes(Y)),
        {},
    ),
    "pairs": (
        Ranker,
        {"ranking_model_pair_keys": ("a", "b"), **SMALL},
        ({"a.m": X, "b.m": X[::-1]}, Y[::-1] < Y),
        {},
    ),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    lower_limits(monkeypatch)
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 1500)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@pytest.mark.filterwarnings("ignore:validation_split holds out the last rows")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("held_out", ["nothing", "split", "data"])
def test_the_bytes_and_logs_are_those_of_arrays(name, held_out, folder):
    kind, settings, data, arguments = CASES[name]
    weights, open_files = {"sample_weight": data[2]} if len(data) > 2 else {}, []
    watch = keras.callbacks.LambdaCallback(
        on_train_end=lambda _: open_files.extend(open_in(folder))
    )
    arguments = {"verbose": 0, "validation_split": 0.3 * (held_out == "split"), **arguments}
    own, theirs = (({"validation_data": in_batches(*data)}, {"validation_data": data}), ({}, {}))[
        held_out != "data"
    ]
    spooled, plain = kind(**settings), kind(**settings)
    own |= {"cache": folder} if held_out == "split" else {}
    found = spooled.fit(in_batches(*data), callbacks=[watch], **own, **arguments).history
    assert found == plain.fit(*data[:2], **weights, **theirs, **arguments).history
    assert_same_bytes(spooled, plain)
    assert open_files
    assert not open_in(folder)


def test_a_later_fit_goes_on_as_from_arrays(folder):
    models = [fitted(Regressor(**KINDS, **SMALL), FRAME[::2], TARGET[::2]) for _ in range(2)]
    for model in models:
        model.num_trees = 7
    fitted(models[0], in_batches(FRAME, TARGET), cache=folder)
    assert_same_bytes(models[0], fitted(models[1], FRAME, TARGET))


def test_a_generator_may_fill_one_array_again_and_again():
    def refilled():
        x, y = X[:100].copy(), Y[:100].copy()
        for x[:], y[:] in in_batches(X, Y, size=100):
            yield x, y

    assert_same_bytes(fitted(Regressor(**SMALL), refilled()), fitted(Regressor(**SMALL), X, Y))


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("is_reading", [True, False])
def test_no_file_outlasts_a_failure(failure, is_reading, folder):
    def fail(*_):
        assert open_in(folder)
        raise failure

    def batches():
        yield from in_batches(FRAME, TARGET)
        if is_reading:
            fail()

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=fail)]
    with pytest.raises(failure) as caught:  # Its traceback still holds every frame.
        fitted(Regressor(**KINDS, **SMALL), batches(), callbacks=callbacks)
    assert caught.traceback
    assert not open_in(folder)
    assert not list(folder.iterdir())


def test_a_full_disk_is_named_and_leaves_the_model_new(folder):
    model, limits = Regressor(**SMALL), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot keep its files in '{folder}'") as caught:
            fitted(model, in_batches(X, Y))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert_same_bytes(model, Regressor(**SMALL))


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("call", ["fit", "evaluate", "predict"])
def test_python_holds_a_small_part_of_a_wide_dataset(call, is_named, monkeypatch):
    monkeypatch.setattr(spooling, "PIECE_BYTES", 1 << 21)
    monkeypatch.setattr(stored, "_PIECE_BYTES", 1 << 20)
    x, y = numeric(5000, 40)
    x = {f"c{at}": column for at, column in enumerate(x.T)} if is_named else x
    model = Regressor(num_trees=1, max_tree_depth=1)
    model = model if call == "fit" else fitted(model, x, y)
    tracemalloc.start()
    getattr(model, call)(((x, y) for _ in range(100)), verbose=0)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < 100 * 5000 * 40 * 4 / 4


def test_reading_shows_its_progress(capsys):
    Regressor(**SMALL).fit(in_batches(X, Y))
    assert "3000/3000" in capsys.readouterr().out
    fitted(Regressor(**SMALL), in_batches(X, Y))
    assert not capsys.readouterr().out


def test_a_combined_model_caches_its_bins(folder):
    def trained(**arguments):
        keras.utils.set_random_seed(0)
        model = tfbt.DNNBoostedTreeCombinedRegressor(dnn_steps_to_train=2, **SMALL)
        return fitted(model, in_batches(X, Y), **arguments).predict(X)

    np.testing.assert_array_equal(trained(cache=folder), trained())
    assert (folder / "training.bins").exists()
