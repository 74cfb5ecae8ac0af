"""An export that keeps an earlier one's signature, and TensorFlow Serving's warm-up file."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from runtimes import records, served
from support import Classifier, Regressor, fitted, mixed, three_classes
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import tf_boosted as tfbt

FRAME, TARGET = mixed()
FRAME = FRAME.astype({"size": "float32"}).assign(**{"unit price": np.float32(TARGET > 1) / 2})
LABELS = np.where(TARGET > 0, "yes", "no")
SMALL = {"num_trees": 3, "max_tree_depth": 3}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    path, specs = tmp_path_factory.mktemp("earlier"), {"size": tf.TensorSpec([None], tf.float64)}
    return path, served(fitted(Classifier(**SMALL), FRAME, LABELS), path, input_signature=specs)


def test_a_signature_outlives_changes_in_the_data(earlier, tmp_path):
    """A column has gone, one is empty, and one has come to hold fractions."""
    path, before = earlier
    x = FRAME.drop(columns="unit price").assign(city=None, count=FRAME["count"] + 0.5)
    model = fitted(Classifier(**SMALL), x, LABELS)
    after = served(model, tmp_path, like=path, warmup_data=x[:2])
    assert after.specs == before.specs
    size, count, city = FRAME["size"].fillna(0), FRAME["count"], FRAME["city"].fillna("").tolist()
    expected = model.predict(x.assign(size=size, count=count))
    found = after.default(
        size=tf.constant(size, tf.float64),
        count=tf.constant(count, tf.float32),
        city=tf.constant(city),
        unit_price=tf.zeros(400),
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)
    found = after.examples(records(size=size, count=count, city=city))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_numbers_that_became_categories_or_finer_keep_their_type(earlier, tmp_path):
    x = FRAME.assign(**{"unit price": 1e9 + (TARGET > 1)})
    model = fitted(Classifier(categorical_features=["count"], **SMALL), x, LABELS)
    with pytest.warns(tfbt.BoostedTreesWarning, match="'unit price' will be float32"):
        assert served(model, tmp_path, like=earlier[0]).specs == earlier[1].specs


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (FRAME.assign(new=1.5), LABELS, "reads 'new', which was no input"),
        (FRAME.assign(city=FRAME["count"]), LABELS, "'city' was category string .* now number"),
        (FRAME.assign(count=FRAME["city"]), LABELS, "'count' was number float32 .* now category"),
        (FRAME.assign(size=pd.Timestamp(0)), LABELS, "'size' was number .* now date"),
        (FRAME, three_classes(TARGET), r"'predictions' was float32 \(None, 1\), and is now"),
        (FRAME, np.where(TARGET > 0, "a", "b"), "classes were 'no', 'yes', and are now 'a', 'b'"),
    ],
    ids=["column", "number", "text", "date", "outputs", "classes"],
)
def test_what_differs_is_named_and_nothing_is_written(earlier, x, y, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        fitted(Classifier(**SMALL), x, y).export(tmp_path / "2", like=earlier[0])
    assert not list(tmp_path.iterdir())


def test_arguments_that_cannot_be_met(earlier, tmp_path):
    model, path = fitted(Classifier(**SMALL), FRAME, LABELS), tmp_path / "2"
    for options, message in (
        ({"like": tmp_path}, "columns.json"),
        ({"like": earlier[0], "format": "json"}, "like is only for a SavedModel"),
        ({"warmup_data": FRAME, "format": "onnx"}, "warmup_data is only for a SavedModel"),
        ({"like": earlier[0], "input_signature": {}}, "cannot be combined"),
        ({"warmup_data": records(size=["large"])}, "serving_examples cannot read warmup_data"),
    ):
        with pytest.raises(ValueError, match=message):
            model.export(path, **options)
    assert not path.exists()


def replayed(export, path):
    """The signature and the predictions of each request, as Serving's own classes read them."""
    for raw in tf.data.TFRecordDataset(str(path / "assets.extra/tf_serving_warmup_requests")):
        request = PredictionLog.FromString(raw.numpy()).predict_log.request
        inputs = {name: tf.constant(tf.make_ndarray(t)) for name, t in request.inputs.items()}
        name = request.model_spec.signature_name
        yield name, export.loaded.signatures[name](**inputs)["predictions"]


def test_warm_up_requests_hold_the_rows_in_the_signature_s_types(tmp_path):
    rows = np.arange(400)
    x = {
        **FRAME,
        "zip": rows % 5,
        "seen": pd.Series(pd.to_datetime(rows % 11, unit="D")).where(rows % 11 > 0),
        "tags": [[7, 9][: row % 3] for row in rows],
        "counts": scipy.sparse.random(400, 3, 0.5, "csr", np.float32, random_state=0),
        "wide": scipy.sparse.random(400, 3, 0.5, "csr", np.float32, random_state=1),
    }
    y = TARGET + rows % 5 + rows % 11 + rows % 3 + 5 * (x["counts"] + x["wide"]).toarray()[:, 0]
    model = fitted(Regressor(num_trees=30, categorical_features=["zip"]), x, y)
    specs = {"wide": tf.SparseTensorSpec([None, 3])}
    ((name, found),) = replayed(
        served(model, tmp_path, warmup_data=x, input_signature=specs), tmp_path
    )
    assert name == "serving_default"
    np.testing.assert_allclose(found, model.predict(x), atol=1e-5)


def test_each_batch_of_records_is_a_request(tmp_path):
    x = {"count": FRAME["count"]}
    model, batches = (
        fitted(Regressor(**SMALL), x, TARGET),
        tf.data.Dataset.from_tensor_slices(records(**x)),
    )
    export = served(model, tmp_path, warmup_data=batches.batch(150))
    names, found = zip(*replayed(export, tmp_path), strict=True)
    assert names == ("serving_examples",) * 3
    np.testing.assert_allclose(np.concatenate(found), model.predict(x), atol=1e-5)
