"""Runs each kind of export in its own runtime, from nothing but what the files say."""

import bisect
import datetime
import functools
import json
import types

import numpy as np
import pandas as pd
import scipy.sparse
import tensorflow as tf

from tf_boosted.data.columns import category_text

FORMATS = ["tf_saved_model", "native", "litert", "onnx", "json"]


def record(values):
    """A serialised Example. A feature's first item gives its type, and an empty one has none."""
    example = tf.train.Example()
    for name, items in values.items():
        feature = example.features.feature[name]
        if items and isinstance(items[0], str):
            feature.bytes_list.value.extend(item.encode() for item in items)
        elif items:
            listed = feature.int64_list if isinstance(items[0], int) else feature.float_list
            listed.value.extend(items)
    return example.SerializeToString()


def records(**columns):
    """From columns of values, or of lists of them."""
    rows = zip(*(getattr(c, "tolist", c.copy)() for c in columns.values()), strict=True)
    lists = ([v if isinstance(v, list) else [v] for v in row] for row in rows)
    return tf.constant([record(dict(zip(columns, row, strict=True))) for row in lists])


def served(model, path, **options):
    """The signatures of its export, as functions that give predictions."""
    model.export(path, verbose=False, **options)
    loaded = tf.saved_model.load(path)

    def call(name, **inputs):
        return loaded.signatures[name](**inputs)["predictions"].numpy()

    return types.SimpleNamespace(
        default=functools.partial(call, "serving_default"),
        examples=lambda given: call("serving_examples", examples=tf.constant(given, tf.string)),
        specs=loaded.signatures["serving_default"].structured_input_signature[1],
        loaded=loaded,
    )


def raw_column(x, described):
    """A column of `x`, a table or a matrix, as docs/export.md says to pass it."""
    name, dtype = described["column"], described["dtype"]
    if isinstance(x, (dict, pd.DataFrame)):
        values = x[name]
    else:
        values = x if name == "inputs" else x[:, int(name)]
    if scipy.sparse.issparse(values):
        values = values.toarray()
    if described["kind"] == "set":
        width = max(map(len, values), default=0)
        values = np.array([[*row, *[""] * (width - len(row))] for row in values], object).reshape(
            len(values), width
        )
    if dtype == "string":
        return np.frompyfunc(category_text, 1, 1)(np.asarray(values, object))
    if described["kind"] == "date":
        return np.asarray(values, "datetime64[ns]").view(np.int64)
    with np.errstate(over="ignore"):
        return np.asarray(values, dtype)


def feeds(x, inputs):
    return {described["input"]: raw_column(x, described) for described in inputs}


def run_saved_model(path, x, loaded=None):
    inputs = json.loads((path / "assets.extra/columns.json").read_text())
    given = {
        k: tf.constant(v, tf.string if v.dtype == object else None)
        for k, v in feeds(x, inputs).items()
    }
    results = (loaded or tf.saved_model.load(path)).signatures["serving_default"](**given)
    return {name: tensor.numpy() for name, tensor in results.items()}


def run_onnx(path, x):
    import onnx
    import onnxruntime

    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    inputs = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    results = session.run(None, feeds(x, inputs))
    return {
        output.name: found for output, found in zip(session.get_outputs(), results, strict=True)
    }


def run_litert(path, x, dump):
    from ai_edge_litert.interpreter import Interpreter

    given = feeds(x, dump["inputs"])
    for described in dump["inputs"]:
        if described["dtype"] != "string":
            continue
        name = described["column"]
        own = [
            f
            for f in dump["features"]
            if name in (f["name"], f.get("column")) and f["kind"] in ("category", "set")
        ]
        vocabulary = (
            [f["category"] for f in own] if described["kind"] == "set" else own[0]["categories"]
        )
        ids = {text: position for position, text in enumerate(vocabulary)}
        texts = given[described["input"]]
        given[described["input"]] = np.array(
            [ids.get(t, -1) for t in texts.flat], np.int32
        ).reshape(texts.shape)
    return Interpreter(str(path)).get_signature_runner()(**given)


def _calendar_part(feature, nanoseconds):
    quarters = nanoseconds // (900 * 10**9)
    quarters += feature["offsets"][bisect.bisect(feature["changes"], quarters)]
    at = (datetime.datetime(1970, 1, 1) + datetime.timedelta(minutes=15 * quarters)).timetuple()
    parts = {"hour": at.tm_hour, "weekday": at.tm_wday, "month": at.tm_mon}
    return (parts | {"day of month": at.tm_mday, "day of year": at.tm_yday})[feature["part"]]


def _code(member, values):
    value = values[member["feature"]]
    if value != value:
        return 0
    if member["cuts"]:
        return 1 + sum(float(cut) < value for cut in member["cuts"])
    return 1 + value if 1 + value < member["size"] else 0


def _sum(sums, index, values):
    levels, first = [], 0
    for member in sums["members"]:
        levels += sums["levels"][first + _code(member, values)]
        first += member["size"]
    return sum(
        level * weights[index] for level, weights in zip(levels, sums["weights"], strict=True)
    )


def _features_of(dump, columns, row):
    values = []
    for feature in dump["features"]:
        kind = feature["kind"]
        if kind == "sum":
            values.append(_sum(dump["sums"], feature["index"], values))
            continue
        if kind == "derived":
            table, key = dump["tables"][feature["table"]], 0
            for member in table["members"]:
                key = key * member["size"] + _code(member, values)
            at = table["keys"].index(str(key)) if str(key) in table["keys"] else -1
            values.append(table["values"][at][feature["index"]])
            continue
        if feature["column"] in columns:
            value = columns[feature["column"]][row]
            value = value if feature["index"] is None else value[feature["index"]]
        else:
            value = columns[feature["name"]][row]
        low, high = map(float, feature.get("missing_range", ["nan"] * 2))
        if "missing_range" in feature and low <= float(value) <= high:
            value = np.float64("nan")
        if "last_code" in feature and value == value:
            value = np.floor(value) if 0 <= value < feature["last_code"] + 1 else -1
        if kind == "category":
            text, known = category_text(value), feature["categories"]
            values.append(known.index(text) if text in known else np.nan)
        elif kind == "set":
            values.append(feature["category"] in value)
        elif kind in ("date", "calendar") and value == -(2**63):
            values.append(np.nan)
        elif kind == "calendar":
            values.append(_calendar_part(feature, int(value)))
        else:
            values.append(float(value.item() - feature.get("origin", 0)))
    return values


def run_dump(dump, x):
    """Follows docs/export.md, a row at a time."""
    columns = {described["column"]: raw_column(x, described) for described in dump["inputs"]}
    logits = np.tile(dump["bias"], (len(next(iter(columns.values()))), 1))
    for row, sums in enumerate(logits):
        values = _features_of(dump, columns, row)
        for tree in dump["trees"]:
            node = tree["nodes"][0]
            while "values" not in node:
                value = values[node["feature"]]
                if value != value:
                    left = node["missing_left"]
                else:
                    left = (
                        value in node["categories"]
                        if "categories" in node
                        else value <= float(node["threshold"])
                    )
                node = tree["nodes"][node["left" if left else "right"]]
            sums[tree["output"] :][: len(node["values"])] += np.multiply(
                node["values"], tree["weight"]
            )
        if dump["offset_column"]:
            moved = sums[:1] if dump["link"] == "normal" else sums
            moved += columns[dump["offset_column"]][row]
    if (fitted := dump.get("calibration", {})).get("kind") == "rescaling":
        logits = logits * fitted["slopes"] + fitted["shifts"]
    links = {
        "identity": lambda: logits,
        "exp": lambda: np.exp(logits),
        "sigmoid": lambda: 1 / (1 + np.exp(-logits)),
        "softmax": lambda: np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True),
        "normal": lambda: np.c_[logits[:, 0], np.exp(logits[:, 1])],
        "sort": lambda: np.sort(logits, axis=1)[:, dump["order"]],
    }
    return {"logits": logits, "predictions": links[dump["link"]]()}


def exported(model, format, folder, **options):
    """A function from raw rows to the results of the model's export."""
    path = folder / format

    def dump():
        model.export(folder / "dump.json", "json", False, **options)
        return json.loads((folder / "dump.json").read_text(), parse_constant=int)  # No bare NaN.

    if format == "json":
        return lambda x: run_dump(dump(), x)
    if format == "native":
        model.export(path, verbose=False, native_op=True, **options)
    else:
        model.export(path, format, False, **options)
    if format == "litert":
        return lambda x: run_litert(path, x, dump())
    if format == "onnx":
        return lambda x: run_onnx(path, x)
    loaded = tf.saved_model.load(path)
    return lambda x: run_saved_model(path, x, loaded)


def assert_agrees(model, found, x):
    close = {"atol": 1e-5, "rtol": 1e-6}
    expected = model.predict(x)
    if isinstance(expected, dict):
        if "leaf_index" in found or found["logits"].dtype == np.float32:  # The dump gives none.
            np.testing.assert_array_equal(found["leaf_index"], expected["leaf_index"])
        expected = expected["predictions"]
    assert found["predictions"].shape == expected.shape
    np.testing.assert_allclose(found["logits"], model.predict_logits(x), **close)
    np.testing.assert_allclose(found["predictions"], expected, **close)
    if "classes" in found:
        classes = [c.decode() if isinstance(c, bytes) else c for c in found["classes"].tolist()]
        assert classes == model.predict_classes(x).tolist()
