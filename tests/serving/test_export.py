"""The SavedModel: its signatures, the models that only it can hold, and its files."""

import json
import os
import subprocess
import sys
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from runtimes import assert_agrees, exported, record, run_saved_model
from support import Classifier, Ranker, Regressor, fitted, mixed, numeric, three_classes
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tf_boosted as tfbt
from tf_boosted.export import signature as export_inputs
from tf_boosted.export.native import native_arrays, native_logits
from tf_boosted.features.runtimes.tensors import encode_tensors, named_tensors

X, Y = numeric()
FRAME, TARGET = mixed()
FRAME = FRAME.astype({"size": "float32"})
SMALL = {"num_trees": 5, "max_tree_depth": 3, "learning_rate": 0.3}
SAVED = "tf_saved_model"


def graph_nodes(path):
    graph = tf.saved_model.load(path).signatures["serving_default"].graph.as_graph_def()
    return [*graph.node, *(node for f in graph.library.function for node in f.node_def)]


def num_ops(path):
    """In the functions of a SavedModel, whose arguments are no ops."""
    (graph,) = SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs
    return sum(len(function.node_def) for function in graph.graph_def.library.function)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A model that has just been loaded, its export, and its rows."""
    folder, ticks = tmp_path_factory.mktemp("table"), np.arange(len(FRAME))
    x = {
        "unit price": FRAME["size"],
        "home-city": FRAME["city"],
        "fine": 1e9 + ticks % 7,
        "seen": pd.Series(pd.to_datetime(ticks % 11, unit="D")).where(ticks % 11 > 0),
        "tags": [["a", "b", "c"][: tick % 4] for tick in ticks],
        "counts": scipy.sparse.random(len(FRAME), 3, 0.5, "csr", np.float32, random_state=0),
    }
    y = (
        TARGET
        + 2 * (ticks % 7 > 2)
        - 2 * (ticks % 11 > 5)
        + ticks % 4
        - 5 * x["counts"].toarray()[:, 1]
    )
    fitted(Classifier(num_trees=12, max_tree_depth=4), x, np.where(y > 0, "yes", "no")).save(
        folder / "m.keras"
    )
    model = keras.saving.load_model(folder / "m.keras")
    model.export(folder / "1", verbose=False)
    return model, folder / "1", x, tf.saved_model.load(folder / "1")


def test_the_signature_and_the_extra_assets(table):
    model, path, _, loaded = table
    signature = loaded.signatures["serving_default"]
    assert {
        s.name: (s.dtype, s.shape) for s in signature.structured_input_signature[1].values()
    } == {
        "unit_price": (tf.float32, [None]),
        "home-city": (tf.string, [None]),
        "fine": (tf.float64, [None]),
        "seen": (tf.int64, [None]),
        "tags": (tf.string, [None, None]),
        "counts": (tf.float32, [None, 3]),
    }
    assert {name: (t.dtype, t.shape) for name, t in signature.structured_outputs.items()} == {
        "predictions": (tf.float32, [None, 1]),
        "logits": (tf.float32, [None, 1]),
        "classes": (tf.string, [None]),
    }
    columns = json.loads((path / "assets.extra/columns.json").read_text())
    assert (columns[0]["column"], columns[0]["input"]) == ("unit price", "unit_price")
    importances = json.loads((path / "assets.extra/feature_importances.json").read_text())
    assert importances["gain"] == model.feature_importances()


def test_examples_and_the_keras_endpoint(table):
    model, _, x, loaded = table
    records = [
        record(
            {
                "unit price": [] if np.isnan(price := x["unit price"][row]) else [float(price)],
                "home-city": [] if pd.isna(city := x["home-city"][row]) else [city],
                "fine.exact" if row % 7 else "fine": [
                    repr(float(x["fine"][row])) if row % 7 else 1e9
                ],
                "seen": [] if pd.isna(seen := x["seen"][row]) else [seen.value],
                "tags": x["tags"][row],
                "counts.indices": x["counts"][row].indices.tolist(),
                "counts.values": x["counts"][row].data.tolist(),
            }
        )
        for row in range(len(FRAME))
    ]
    found = loaded.signatures["serving_examples"](examples=tf.constant(records))
    assert_agrees(model, {name: tensor.numpy() for name, tensor in found.items()}, x)
    tensors = tfbt.data.table.read_table(x).to_tensors()
    np.testing.assert_allclose(loaded.serve(tensors), model.predict(x), atol=1e-6)


def test_examples_give_each_float64_column_its_own_digits(tmp_path):
    codes = np.random.default_rng(0).integers(0, 5, (4, 200))
    x = {"a": 1e9 + codes[0], "b": 2e9 + codes[1], "pair": 3e9 + codes[2:].T}
    model = fitted(Regressor(num_trees=20), x, codes.sum(axis=0))
    model.export(tmp_path, verbose=False)
    records = [
        record({f"{k}.exact": list(map(str, np.ravel(values[row]))) for k, values in x.items()})
        for row in range(200)
    ]
    found = tf.saved_model.load(tmp_path).signatures["serving_examples"](tf.constant(records))
    np.testing.assert_allclose(found["predictions"], model.predict(x), atol=1e-5)


def test_saved_model_cli_runs_it_without_the_package(table, tmp_path):
    model, path, *_ = table
    (tmp_path / "tf_boosted.py").write_text("raise ImportError")
    given = (
        'unit_price=[0.5];home-city=["Lima"];fine=[1e9];seen=[0];tags=[["b",""]];counts=[[0,1,0]]'
    )
    command = ["run", "--dir", path, "--tag_set", "serve", "--signature_def", "serving_default"]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "tensorflow.python.tools.saved_model_cli",
            *command,
            "--input_exprs",
            given,
            "--outdir",
            ".",
        ],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        check=True,
        timeout=300,
    )
    x = {
        "unit price": [0.5],
        "home-city": ["Lima"],
        "fine": [1e9],
        "seen": np.array([0]),
        "tags": [["b"]],
        "counts": [[0.0, 1.0, 0.0]],
    }
    np.testing.assert_allclose(np.load(tmp_path / "predictions.npy"), model.predict(x), atol=1e-6)


def test_the_graph_has_stock_ops_and_does_not_grow(tmp_path):
    sizes = []
    for count in (3, 300):
        model, path = (
            fitted(Regressor(num_trees=count, max_tree_depth=3), X, Y),
            tmp_path / str(count),
        )
        model.export(path, verbose=False)
        nodes = graph_nodes(path)
        assert not any(node.op.startswith("Tfbt") for node in nodes)
        sizes.append((path / "saved_model.pb").stat().st_size)
    assert sizes[1] < 1.02 * sizes[0]
    x = numeric(3000)[0]  # Many blocks, and a short last one.
    assert_agrees(model, run_saved_model(path, x), x)
    layer = keras.layers.TFSMLayer(path)
    np.testing.assert_allclose(layer(X), model.predict(X), atol=1e-5)


def columns_of_each_kind(count, seed=0):
    """Each column has categories, or an origin, that differ from its neighbours'."""
    rng, x, y = np.random.default_rng(seed), {}, 0
    for at in range(count):
        codes = rng.integers(0, 6 + seed, (6, 300))
        x[f"number {at}"] = np.where(codes[0] > 0, codes[0], np.nan).astype(np.float32)
        x[f"text {at}"] = np.char.add("v", (codes[1] + at).astype(str))
        x[f"fine {at}"] = 1e9 + codes[2]
        x[f"big {at}"] = 2**62 + 2**40 * at + codes[3]
        x[f"date {at}"] = pd.to_datetime(codes[4] + 100 * at, unit="D")
        x[f"pair {at}"] = np.float32([codes[5], codes[0]]).T
        y += (codes % 2).sum(axis=0) + 4 * (codes[0] > 2) * (codes[1] % 3)
    return x, y


def test_more_columns_add_inputs_but_no_ops(tmp_path):
    counts = []
    for count in (2, 12):
        model = Regressor(num_trees=40, max_tree_depth=4, category_statistics=True)
        fitted(model, *columns_of_each_kind(count))
        assert len(model._as_trained().schema.derived) > 1
        x = columns_of_each_kind(count, seed=1)[0]
        assert_agrees(model, exported(model, SAVED, tmp_path)(x), x)
        counts.append(num_ops(tmp_path / SAVED))
    assert counts[1] < 1.1 * counts[0]  # The trees, which differ, decide a few of them.


def test_an_imported_model_s_rules_add_no_ops_for_each_column(tmp_path):
    xgboost, counts = pytest.importorskip("xgboost"), []
    for count in (3, 30):
        x = pd.DataFrame(numeric(columns=count)[0].round()).add_prefix("c")
        source = xgboost.XGBRegressor(n_estimators=5, max_depth=2, missing=1, n_jobs=1).fit(x, Y)
        found = exported(tfbt.from_xgboost(source), SAVED, tmp_path)(x)["predictions"]
        np.testing.assert_allclose(found[:, 0], source.predict(x), atol=1e-5)
        counts.append(num_ops(tmp_path / SAVED))
    assert counts[0] == counts[1]


def test_names_that_share_a_stem_are_numbered_in_order(monkeypatch):
    names = [*(chr(0x4E00 + at) for at in range(200)), "column_3", "a b", "A b"]
    monkeypatch.setattr(
        export_inputs, "_identity", tried := mock.Mock(wraps=export_inputs._identity)
    )
    inputs = [export_inputs.Input(name, "number", tf.TensorSpec([None])) for name in names]
    numbered = [f"column_{number}" for number in range(2, 202) if number != 3]
    keys = [item.key for item in export_inputs.with_keys(inputs)]
    assert keys == ["column", *numbered, "column_3", "a_b", "A_b_2"]
    assert tried.call_count < 3 * len(names)


def test_sparse_and_ragged_inputs_come_as_their_parts(tmp_path):
    sparse = scipy.sparse.random(400, 50, 0.3, "csr", np.float32, random_state=0)
    x = {"s": sparse, "t": [[7, 9][: row % 3] for row in range(400)]}
    y = sparse.toarray()[:, 4] * 3 + np.arange(400) % 3
    model = fitted(Regressor(sparse_absent="missing", **SMALL), x, y)
    specs = {"s": tf.SparseTensorSpec([None, 50]), "t": tf.RaggedTensorSpec([None, None], tf.int64)}
    model.export(tmp_path, verbose=False, input_signature=[specs])
    s, t = tfbt.data.table.read_table(x).to_tensors()["s"], tf.ragged.constant(x["t"], tf.int64)
    found = tf.saved_model.load(tmp_path).signatures["serving_default"](
        s_indices=s.indices,
        s_values=s.values,
        s_dense_shape=s.dense_shape,
        t_values=t.values,
        t_row_splits=t.row_splits,
    )
    np.testing.assert_allclose(found["predictions"], model.predict(x), atol=1e-6)


def test_functions_of_raw_columns(tmp_path):
    def engineer(x):
        return {"both": x["size"] * tf.cast(x["count"], tf.float32), "city": x["city"]}

    model = fitted(Regressor(feature_engineering_fn=engineer, **SMALL), FRAME, TARGET)
    with pytest.raises(ValueError, match="input_signature"):
        model.export(tmp_path / "a")
    specs = {"size": tf.float32, "count": tf.int64, "city": tf.string}
    specs = {name: tf.TensorSpec([None], dtype) for name, dtype in specs.items()}
    assert_agrees(model, exported(model, SAVED, tmp_path, input_signature=specs)(FRAME), FRAME)

    model = Regressor(
        feature_engineering_fn=lambda x: {**x, "square": x["size"] ** 2},
        logits_modifier_function=lambda logits: logits * 2,
        **SMALL,
    )
    fitted(model, FRAME, TARGET)
    with pytest.warns(tfbt.BoostedTreesWarning, match="size: float32"):
        assert_agrees(model, exported(model, SAVED, tmp_path)(FRAME), FRAME)


def test_a_ranker_needs_no_query_and_no_weight(tmp_path):
    model = Ranker(query_column="count", weight_column_name="w", **SMALL)
    fitted(model, FRAME.assign(w=1.0), three_classes(TARGET))
    x = FRAME.drop(columns="count")
    assert_agrees(model, exported(model, SAVED, tmp_path)(x), x)


def _network_with_lookup():
    inputs = {"city": keras.Input((), dtype="string"), "count": keras.Input((), dtype="int64")}
    cities = keras.layers.StringLookup(vocabulary=["Lima", "Oslo"], output_mode="one_hot")
    counts = keras.layers.Embedding(6, 2)(inputs["count"])
    joined = keras.layers.Concatenate()([keras.ops.cast(cities(inputs["city"]), "float32"), counts])
    return keras.Model(inputs, keras.layers.Dense(1)(joined))


@pytest.mark.parametrize("network", [lambda: None, _network_with_lookup], ids=["built-in", "own"])
def test_combined_models(network, tmp_path):
    model = tfbt.DNNBoostedTreeCombinedClassifier(dnn=network(), dnn_steps_to_train=3, **SMALL)
    fitted(model, FRAME, TARGET > 0).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_agrees(model, exported(loaded, SAVED, tmp_path)(FRAME), FRAME)
    with pytest.raises(ValueError, match="dnn"):
        model.export(tmp_path / "model.onnx", "onnx")


def test_a_parent_saves_with_stock_ops(tmp_path):
    trees = fitted(Regressor(**SMALL), FRAME[["size", "city"]], TARGET)
    inputs = {
        "size": keras.Input((), name="size"),
        "city": keras.Input((), dtype="string", name="city"),
    }
    keras.Model(inputs, trees(inputs) * 2).save(tmp_path / "parent.keras")
    parent = keras.saving.load_model(tmp_path / "parent.keras")
    x = {"size": tf.constant(FRAME["size"]), "city": tf.constant(FRAME["city"].fillna("").tolist())}
    for save in (parent.export, lambda path: tf.saved_model.save(parent, path)):
        save(tmp_path / "parent")
        assert not any(node.op.startswith("Tfbt") for node in graph_nodes(tmp_path / "parent"))
        loaded = tf.saved_model.load(tmp_path / "parent")
        signature = loaded.signatures["serving_default"]
        # Keras names the inputs, and not alike on both routes.
        by_type = {tensor.dtype: tensor for tensor in x.values()}
        specs = signature.structured_input_signature[1]
        (found,) = signature(**{name: by_type[spec.dtype] for name, spec in specs.items()}).values()
        np.testing.assert_allclose(found, 2 * trees.predict(FRAME), atol=1e-5)


def test_the_native_op_tells_models_apart_and_checks_its_inputs():
    model = fitted(Regressor(**SMALL), X, Y)
    trained = model._as_trained()
    rows, arrays = (
        encode_tensors(trained.schema, named_tensors(X)),
        native_arrays(trained),
    )
    first = 10**9  # The cache is the process's, and other tests use small digests.
    for i in [*range(40), 0]:  # More than are kept.
        found = native_logits({**arrays, "digest": first + i, "bias": trained.bias + i}, rows)
        np.testing.assert_allclose(found, model.predict(X) + i, atol=1e-5)
    for damage in (
        {"digest": first - 1, "nodes": arrays["nodes"] + 9},
        {"digest": first, "weights": np.ones(99, "f4")},
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            native_logits({**arrays, **damage}, rows)


def test_an_export_replaces_an_earlier_one_only_when_whole(tmp_path):
    path, first, second = tmp_path / "1", *(fitted(Regressor(num_trees=n), X, Y) for n in (1, 2))
    first.export(path, verbose=False)
    (path / "notes.txt").write_text("mine")

    def contents():
        return {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")}

    before, rename = contents(), os.rename

    def refuse_the_draft(source, target):
        if source.endswith("draft"):
            raise OSError("No space left")
        rename(source, target)

    for name, failure in (
        ("tf_boosted._util.files.write", OSError),
        ("os.rename", refuse_the_draft),
    ):
        with mock.patch(name, side_effect=failure), pytest.raises(OSError):
            second.export(path)
        assert contents() == before
    second.export(path, verbose=False)
    assert_agrees(second, run_saved_model(path, X), X)
    assert contents().keys() == before.keys()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"format": "onxx"}, ValueError, "Did you mean 'onnx'"),
        ({"format": "onnx", "native_op": True}, ValueError, "native_op"),
        ({"format": "json"}, FileExistsError, "is a folder"),
        ({"input_signature": "float32"}, TypeError, "input_signature"),
        ({"input_signature": [keras.InputSpec("float32", (None, 3))]}, ValueError, "expects 4"),
    ],
)
def test_mistakes_are_named(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        fitted(Regressor(num_trees=1), X, Y).export(tmp_path, **options)
    with pytest.raises(ValueError, match="not been trained"):
        Regressor().export(tmp_path)
