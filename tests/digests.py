"""Prints a digest of all that a model of each kind learns, predicts, explains and exports.

A change that should alter no behaviour must leave the output as it was, on one machine:

    python tests/digests.py > before.txt
    python tests/digests.py | diff before.txt -

Arguments choose kinds by name.
"""

import hashlib
import json
import sys
import tempfile
import warnings
from pathlib import Path

import keras
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import scipy.sparse
import tensorflow as tf
import xgboost

import tf_boosted as tfbt

Classifier = tfbt.GradientBoostedDecisionTreeClassifier
Regressor = tfbt.GradientBoostedDecisionTreeRegressor
Estimator = tfbt.GradientBoostedDecisionTreeEstimator
Ranker = tfbt.GradientBoostedDecisionTreeRanker
Quantiles = tfbt.GradientBoostedDecisionTreeQuantileRegressor


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    shops, days = rng.integers(0, 300, rows), rng.integers(0, 400, rows)
    x = pd.DataFrame(
        {
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.standard_normal(rows)),
            "count": rng.integers(0, 6, rows),
            "city": rng.choice(np.array(["Oslo", "Lima", "Köln", None], object), rows),
            "shop": [f"s{shop}" for shop in shops],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "serial": 2**60 + rng.integers(0, 1000, rows),
            "tags": [["a", "b", "c"][:count] for count in rng.integers(0, 4, rows)],
        }
    )
    y = x["size"].fillna(1) + np.sin(shops * (1 + x["count"] % 2)) + (x.city == "Köln") + days / 400
    return x, (y + (x.serial % 1024 > 500) + x.tags.map(len) / 2 + rng.normal(-2, 0.3, rows)).values


def gaussian(labels, logits):
    return logits[:, 1:] + tf.square((labels - logits[:, :1]) / tf.exp(logits[:, 1:])) / 2


def halved(logits):
    return logits / 2


def with_ratio(features):
    return {**features, "ratio": features["size"] / 3}


X, Y = table(6000)
CLASSES, WEIGHTS = np.digitize(Y, [-0.5, 1]), np.random.default_rng(1).uniform(0.5, 2, len(Y))
MATRIX = np.random.default_rng(2).standard_normal((60_000, 12)).astype(np.float32)
VALUES = MATRIX[:, 0] * MATRIX[:, 1] + np.sin(2 * MATRIX[:, 2])
SPARSE = scipy.sparse.csr_matrix(np.where(MATRIX[:20_000] > 1, MATRIX[:20_000], 0))
NUMBERS = X[["size", "count"]]
PAIRS = pd.concat([NUMBERS.add_prefix("a."), NUMBERS.shift(1).add_prefix("b.")], axis=1)
CODES = np.column_stack([np.round(MATRIX[:3000, :3], 1), X["count"][:3000]]).astype(np.float32)
NETWORK = {"dnn_hidden_units": [8], "dnn_steps_to_train": 30, "num_trees": 4}
STREAM = {"examples_per_layer": 2000, "num_trees": 3, "max_tree_depth": 3}


def own_network():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(4, "relu", name="inner"), keras.layers.Dense(1)]
    dnn = keras.Sequential([keras.Input((12,)), *layers])
    options = {"dnn_input_layer_to_tree": "inner", "dnn_steps_to_train": 20, "num_trees": 3}
    return tfbt.DNNBoostedTreeCombinedRegressor(dnn=dnn, **options)


def compiled(model, **arguments):
    model.compile(**arguments)
    return model


def imported_lightgbm():
    source = lightgbm.LGBMRegressor(n_estimators=5, zero_as_missing=True, verbose=-1, n_jobs=1)
    source.fit(CODES, VALUES[:3000] + CODES[:, 3] % 2, categorical_feature=[3])
    return tfbt.from_lightgbm(source, num_trees=8)


def imported_xgboost():
    options = {"enable_categorical": True, "feature_types": list("qqqc"), "missing": 0.5}
    source = xgboost.XGBClassifier(n_estimators=4, n_jobs=1, **options)
    return tfbt.from_xgboost(source.fit(CODES, CLASSES[:3000]), num_trees=6)


def trees(count=12, kind=Regressor, **options):
    return lambda: kind(num_trees=count, **options)


# How to make the model, its features and labels, and the other arguments of `fit`.
KINDS = {
    "binary": (
        lambda: compiled(Classifier(num_trees=14), metrics=["auc", "accuracy"]),
        X,
        np.where(Y > 0, "yes", "no"),
        {"validation_split": 0.2, "class_weight": {"yes": 2}},
    ),
    "classes": (trees(kind=Classifier, output_leaf_index=True), X, CLASSES, {}),
    "tree per class": (trees(3, Classifier, multi_class_strategy="tree_per_class"), X, CLASSES, {}),
    "full hessian": (trees(3, Classifier, multi_class_strategy="full_hessian"), X, CLASSES, {}),
    "large": (trees(), MATRIX, VALUES, {"validation_split": 0.1}),
    "uniform": (trees(4, subsample=0.6, feature_fraction_per_level=0.5), MATRIX, VALUES, {}),
    "many bins": (trees(3, num_quantiles=600, min_examples_per_leaf=5), MATRIX, VALUES, {}),
    "sparse": (trees(4, growing_mode="layer_by_layer"), SPARSE, VALUES[:20_000], {}),
    "oblivious": (trees(4, weak_learner_type="oblivious", average_last_n_trees=2), X, Y, {}),
    "dropout": (trees(dropout_probability=0.3), X, Y, {"sample_weight": WEIGHTS}),
    "two scales": (trees(5, dtype="float64"), X, np.c_[Y, 1e6 * CLASSES], {}),
    "constraints": (
        trees(4, monotone_constraints={"size": 1}, interaction_constraints=[["size", "shop"]]),
        X,
        Y,
        {},
    ),
    "template": (trees(3, each_tree_start={"feature": "city", "categories": ["Oslo"]}), X, Y, {}),
    "quantiles": (trees(6, Quantiles, quantiles=[0.9, 0.1, 0.5]), X, Y, {}),
    "poisson": (
        trees(4, Estimator, head=tfbt.heads.PoissonHead(), offset_column_name="count"),
        X,
        CLASSES,
        {},
    ),
    "tweedie": (trees(3, Estimator, head=tfbt.heads.TweedieHead()), X, np.maximum(Y, 0), {}),
    "labels": (trees(3, Estimator, head=tfbt.heads.MultiLabelHead()), X, np.c_[Y > 0, Y > 1], {}),
    "own loss": (
        trees(4, Estimator, head=tfbt.heads.CustomLossHead(gaussian, tf.exp, 2)),
        X,
        Y,
        {},
    ),
    "huber": (lambda: compiled(Regressor(num_trees=4), loss="huber", metrics=["mae"]), X, Y, {}),
    "msle": (lambda: compiled(Regressor(num_trees=3), loss="msle"), NUMBERS, np.exp(Y), {}),
    "functions": (
        trees(3, feature_engineering_fn=with_ratio, logits_modifier_function=halved),
        NUMBERS,
        Y,
        {},
    ),
    "queries": (
        trees(4, Ranker, query_column="query", subsample=0.8),
        X.assign(query=np.arange(len(X)) % 500),
        CLASSES,
        {"validation_split": 0.2},
    ),
    "pairs": (trees(4, Ranker, ranking_model_pair_keys=("a", "b")), PAIRS, np.roll(Y, 1) < Y, {}),
    "stream": (lambda: Classifier(subsample=0.8, **STREAM), X, CLASSES, {"batch_size": 700}),
    "stream of tfbt": (lambda: Regressor(tfbt.LearnerConfig.tfbt(), **STREAM), X, Y, {}),
    "stream of quantiles": (lambda: Quantiles(quantiles=0.8, **STREAM), NUMBERS, Y, {}),
    "combined": (
        lambda: tfbt.DNNBoostedTreeCombinedClassifier(**NETWORK),
        X,
        Y > 0,
        {"validation_split": 0.2},
    ),
    "distilled": (
        lambda: tfbt.DNNBoostedTreeCombinedRegressor(
            dnn_to_tree_distillation_param=(0.5, None), tree_examples_per_layer=3000, **NETWORK
        ),
        NUMBERS,
        Y,
        {},
    ),
    "own network": (own_network, MATRIX[:3000], VALUES[:3000], {}),
    "lightgbm": (imported_lightgbm, CODES, VALUES[:3000], {}),
    "xgboost": (imported_xgboost, CODES, CLASSES[:3000], {}),
}


def digest(value):
    def plain(part):
        array = np.asarray(part)
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return [str(array.dtype), array.shape, hashlib.sha256(content).hexdigest()]

    text = json.dumps(value, default=plain, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def made_up(dtype, shape, name):
    """Input for an export: the table's own column where it has one."""
    shape = [
        40,
        *(size if isinstance(size, int | np.integer) and size > 0 else 2 for size in shape[1:]),
    ]
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind in "OSU":
        known = X[name].explode().fillna("") if name in X else ["0", "1", "2.5", "9"]
        return rng.choice(np.array(known, object), shape)
    if name in ("day", "serial"):
        return X[name][:40].to_numpy("datetime64[ns]" if name == "day" else None).astype(dtype)
    return np.round(rng.normal(1, 2, shape), 1).astype(dtype)


def saved_model_results(model, path, **options):
    model.export(path, verbose=False, **options)
    loaded = tf.saved_model.load(path)
    serve = loaded.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    inputs = {k: made_up(s.dtype.as_numpy_dtype, s.shape, k) for k, s in specs.items()}
    extras = [file.read_text() for file in sorted(Path(path, "assets.extra").iterdir())]
    return extras, serve(**{name: tf.constant(values) for name, values in inputs.items()})


def onnx_results(model, path):
    model.export(path, "onnx", verbose=False)
    session = onnxruntime.InferenceSession(path)
    types = {"float": "f4", "double": "f8", "string": "O"}
    kinds = {i: i.type.removeprefix("tensor(")[:-1] for i in session.get_inputs()}
    return session.run(
        None, {i.name: made_up(types.get(k, k), i.shape, i.name) for i, k in kinds.items()}
    )


def litert_results(model, path):
    model.export(path, "litert", verbose=False)
    run = tf.lite.Interpreter(path).get_signature_runner()
    details = run.get_input_details().items()
    return run(**{k: made_up(d["dtype"], d["shape_signature"], k) for k, d in details})


def dump(model, path):
    model.export(path, "json", verbose=False)
    return Path(path).read_text()


def parts(kind, folder):
    make, x, y, arguments = KINDS[kind]
    model, lines = make(), []
    history = model.fit(x, y, verbose=0, **arguments).history
    rows, labels = x[:300], y[:300]
    new = NUMBERS[:300] if kind == "pairs" else rows
    yield "weights", lambda: ([w.name for w in model.weights], model.get_weights())
    yield "history", lambda: (history, model.evaluate(rows, labels, verbose=0, return_dict=True))
    yield "config", lambda: sorted(model.get_config())
    yield "predict", lambda: (model.predict(new), model.predict_logits(new, num_trees=2))
    yield "classes", lambda: model.predict_classes(new)
    yield "leaves", lambda: model.predict_leaf_index(new)
    yield "explain", lambda: (model.explain(new).values, model.explain(new).base_values)
    yield "gain", lambda: list(model.feature_importances().items())
    yield "permutation", lambda: model.feature_importances("permutation", rows, labels, repeats=1)
    yield (
        "dependence",
        lambda: model.partial_dependence(new, "size" if hasattr(new, "columns") else 0),
    )
    yield "summary", lambda: (model.summary(print_fn=lines.append), lines[0].splitlines()[1:])
    yield "json", lambda: dump(model, f"{folder}/dump.json")
    yield "onnx", lambda: onnx_results(model, f"{folder}/model.onnx")
    yield "stock ops", lambda: saved_model_results(model, f"{folder}/stock")
    if kind in ("binary", "classes", "sparse", "quantiles", "poisson", "lightgbm", "xgboost"):
        yield "native op", lambda: saved_model_results(model, f"{folder}/op", native_op=True)
        yield "litert", lambda: litert_results(model, f"{folder}/model.tflite")
    model.num_trees += 2
    yield "trained on", lambda: (model.train_on_batch(x[:2500], y[:2500]), model.get_weights())


def main():
    warnings.simplefilter("ignore")
    for kind in sys.argv[1:] or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            for name, compute in parts(kind, folder):
                try:
                    result = digest(compute())
                except (TypeError, ValueError) as refusal:
                    result = f"refused: {refusal}"
                print(f"{kind}, {name}: {result}", flush=True)


if __name__ == "__main__":
    main()
