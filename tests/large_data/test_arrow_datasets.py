"""Parquet folders, record-batch readers and iterators of frames, against one frame."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
import tensorflow as tf
from support import Regressor, assert_same_bytes, fitted, mixed

X, Y = mixed(900)
FRAME = X.assign(label=Y, weight=np.arange(900) % 3 + 0.5)
SMALL = {"num_trees": 4, "max_tree_depth": 3, "learning_rate": 0.5}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    parts = [FRAME[first : first + 300] for first in range(0, 900, 300)]
    for number, part in enumerate(parts):
        part.rename(index=str).rename_axis("key").to_parquet(
            folder / f"{number}.parquet", row_group_size=110
        )
    dataset = pa.dataset.dataset(folder)
    return {
        "dataset": lambda: dataset,
        "scanner": lambda: dataset.scanner(batch_size=70),
        "reader": lambda: pa.Table.from_pandas(FRAME).to_reader(200),
        "frames": lambda: iter(parts),
    }


@pytest.mark.parametrize("name", ["dataset", "scanner", "reader", "frames"])
def test_it_gives_the_model_of_one_frame(sources, name):
    make, weights = sources[name], FRAME["weight"]
    model, plain = Regressor(**SMALL), Regressor(**SMALL)
    held = (make(), "label", "weight") if name == "frames" else make()
    found = model.fit(make(), "label", sample_weight="weight", validation_data=held, verbose=0)
    expected = plain.fit(X, Y, sample_weight=weights, validation_data=(X, Y, weights), verbose=0)
    assert found.history == expected.history
    assert_same_bytes(model, plain)
    np.testing.assert_array_equal(model.predict(make()), plain.predict(X))
    assert model.evaluate(make(), "label", verbose=0) == pytest.approx(plain.evaluate(X, Y))


def test_several_labels_a_filter_and_streaming(sources):
    dataset, kept = sources["dataset"]().filter(pa.dataset.field("count") > 1), X["count"] > 1
    model = fitted(Regressor(**SMALL), dataset, ["label", "weight"])
    assert_same_bytes(model, fitted(Regressor(**SMALL), X[kept], FRAME[kept][["label", "weight"]]))
    assert fitted(Regressor(None, 600, **SMALL), dataset, "label").num_rounds == 4


def test_mistakes_are_named(sources):
    for data, message in [
        ((sources["dataset"](),), "Name the column of labels"),
        ((sources["dataset"](), "lable"), "x lacks 'lable', needed for y.*'label'"),
        ((sources["dataset"](), Y), "or name columns of its tables"),
        ((iter([(X, Y)]), "label"), "hold their own labels"),
        ((tf.data.Dataset.from_tensors({"label": Y}), "label"), "must hold its own labels"),
        ((pa.dataset.dataset(pa.Table.from_pandas(pd.DataFrame(FRAME[:0]))), "label"), "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            Regressor().fit(*data, verbose=0)


def test_a_named_label_serves_one_table_and_any_validation_data(tmp_path):
    frame = pd.DataFrame({"a": np.arange(90.0) % 7, "w": 1 + np.arange(90.0) % 2})
    frame["label"] = frame["a"] ** 2 + frame["w"]
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    apart = frame[["a"]], frame["label"], frame["w"]
    wanted = fitted(Regressor(**SMALL), *apart[:2], sample_weight=apart[2], validation_data=apart)
    forms = [lambda: frame, lambda: pd.read_csv(path, chunksize=40)]
    for train, held in itertools.product(forms, [*forms, lambda: iter([apart])]):
        given = {"sample_weight": "w", "validation_data": held()}
        model = fitted(Regressor(**SMALL), train(), "label", **given)
        np.testing.assert_array_equal(model.predict(frame), wanted.predict(frame))
        assert model.history.history == wanted.history.history
    with pytest.raises(TypeError, match="not its path"):
        Regressor().fit(path, "label")
