"""What the files in `saved` were made from, and how. Never rewrite a released folder.

For a new format, run this file with the path of its folder and with `tests` on PYTHONPATH, and
pin the digest that it prints in test_released_models.py.
"""

import hashlib
import json
import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from support import Classifier, Estimator, QuantileRegressor, Ranker, Regressor, fitted

import tf_boosted as tfbt
from tf_boosted.sklearn import BoostedTreesClassifier, BoostedTreesRegressor

SMALL = {"num_trees": 3, "max_tree_depth": 3}
NETWORK = {"dnn_hidden_units": [4], "dnn_steps_to_train": 5, **SMALL}
CONFIG = {"l2": 2.0, "max_leaves": 7, "monotone_constraints": {"size": 1}}


def table():
    """By arithmetic alone, so that no generator's stream can change it."""
    i = np.arange(240)
    x = pd.DataFrame(
        {
            "size": np.where(i % 11 == 0, np.nan, (i * 37 % 101) / 50 - 1),
            "city": [["Oslo", "Köln", None, "Pune"][k] for k in i * 7 % 4],
            "shop": [f"s{k}" for k in i * 13 % 60],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(i * 5 % 90, "D"),
            "tags": [["a", "b", "c"][: k % 4] for k in i // 3],
            "query": i // 8,
        }
    )
    return x, x["size"].fillna(0) + (x.city == "Köln") + (i * 13 % 60 < 20) + (i // 3 % 4 > 1)


def labels_for(name):
    y = table()[1].to_numpy()
    if name in ("binary", "combined", "streaming", "binary_head", "distilled", "distilled_squared"):
        return np.where(y > 1, "yes", "no")
    if name in ("classes", "ranker", "counts", "multi_class_head", "ndcg"):
        return np.digitize(y, [0.5, 1.5])
    if name == "multi_label_head":
        return np.column_stack([y > 0.5, y > 1.5])
    return np.exp(y) if name in ("tweedie_head", "xgboost_gamma") else y


def features_for(name):
    if name == "preprocessed":
        return table()[0][["size", "query"]]
    if name == "text":
        return table()[0].assign(note=[f"Word{i % 5}, word{i % 7}!" for i in range(240)])
    return table()[0][["size", "query"]] if name.startswith(("xgboost", "lightgbm")) else table()[0]


def served_inputs():
    x = table()[0][::8]
    return {
        "size": tf.constant(x["size"].to_numpy("float32")),
        "city": tf.constant(x.city.fillna("").tolist()),
        "shop": tf.constant(x.shop.tolist()),
    }


def untrained(name):
    """What the weights files and checkpoints are loaded into."""
    if name == "combined":
        return tfbt.DNNBoostedTreeCombinedClassifier(**NETWORK)
    if name == "streaming":
        return Classifier(tfbt.LearnerConfig.tfbt(), 240, **SMALL)
    return Classifier(num_trees=3, max_leaves=6, monotone_constraints={"size": 1})


def _trained(models):
    return {name: fitted(m, features_for(name), labels_for(name)) for name, m in models.items()}


def _each_kind():
    import lightgbm
    import xgboost

    models = _trained(
        {
            **{name: untrained(name) for name in ("binary", "streaming", "combined")},
            "classes": Classifier(multi_class_strategy="tree_per_class", **SMALL),
            "regressor": Regressor(weak_learner_type="oblivious", average_last_n_trees=2, **SMALL),
            "quantiles": QuantileRegressor(quantiles=[0.1, 0.9], **SMALL),
            "ranker": Ranker(query_column="query", **SMALL),
            "text": Regressor(
                text_features=["note"], time_column="day", group_column="query", learning_rate=0.5
            ),
            "preprocessed": Regressor(preprocessing=keras.layers.Rescaling(2.0), **SMALL),
            "counts": Estimator(head=tfbt.heads.PoissonHead(), dropout_probability=0.5, **SMALL),
        }
    )
    models["streaming"].num_trees = 4
    models["streaming"].train_on_batch(features_for("streaming"), labels_for("streaming"))
    models["streaming"].train_on_batch(table()[0][:100], labels_for("streaming")[:100])
    data = features_for("xgboost"), labels_for("xgboost")
    models["xgboost"] = tfbt.from_xgboost(xgboost.XGBRegressor(n_estimators=3).fit(*data))
    source = lightgbm.LGBMRegressor(n_estimators=3, objective="quantile", zero_as_missing=True)
    return models | {"lightgbm": tfbt.from_lightgbm(source.fit(*data))}


def _other_registered_names():
    import xgboost

    heads, losses = tfbt.heads, tfbt.distillation
    ranker = Ranker(query_column="query", **SMALL)
    ranker.compile(metrics=[tfbt.metrics.NDCG(k=3)])
    models = {
        "binary_head": Estimator(head=heads.BinaryHead(), **SMALL),
        "multi_class_head": Estimator(head=heads.MultiClassHead(3), **SMALL),
        "multi_label_head": Estimator(head=heads.MultiLabelHead(), **SMALL),
        "quantile_head": Estimator(head=heads.QuantileHead([0.2, 0.8]), **SMALL),
        "tweedie_head": Estimator(head=heads.TweedieHead(1.3), **SMALL),
        "ndcg": ranker,
        "combined_regressor": tfbt.DNNBoostedTreeCombinedRegressor(**NETWORK),
        "combined_estimator": tfbt.DNNBoostedTreeCombinedEstimator(
            head=heads.RegressionHead(), **NETWORK
        ),
    }
    for name, loss in (
        ("distilled", losses.create_dnn_to_tree_cross_entropy_loss_fn()),
        ("distilled_squared", losses.create_dnn_to_tree_squared_loss_fn()),
    ):
        models[name] = tfbt.DNNBoostedTreeCombinedClassifier(
            dnn_to_tree_distillation_param=(0.5, loss), **NETWORK
        )
    models = _trained(models)
    for name, settings in (
        ("xgboost_gamma", {"objective": "reg:gamma"}),
        ("xgboost_quantiles", {"objective": "reg:quantileerror", "quantile_alpha": [0.3, 0.7]}),
    ):
        source = xgboost.XGBRegressor(n_estimators=3, max_depth=3, **settings)
        models[name] = tfbt.from_xgboost(source.fit(features_for(name), labels_for(name)))
    return models


def _write_models(folder, models):
    folder.mkdir(parents=True)
    for name, model in models.items():
        model.save(folder / f"{name}.keras")
    predictions = {name: m.predict(features_for(name))[::8].tolist() for name, m in models.items()}
    (folder / "predictions.json").write_text(json.dumps(predictions))


def _write_other_routes(folder):
    folder.mkdir(parents=True)
    (x, y), expected = table(), {}
    models = _trained({name: untrained(name) for name in ("binary", "streaming", "combined")})
    for name, model in models.items():
        model.save_weights(folder / f"{name}.weights.h5")
        tf.train.Checkpoint(model=model).write(str(folder / f"{name}.checkpoint"))
        expected[name] = model.predict(x)[::8]
    served = fitted(Regressor(**SMALL), x[list(served_inputs())], y)
    served.export(folder / "native_op", verbose=False, native_op=True)
    expected["native_op"] = served.predict(x)[::8]
    pickled = {
        "model": models["binary"],
        "classifier": BoostedTreesClassifier(**SMALL).fit(x, labels_for("binary")),
        "regressor": BoostedTreesRegressor(**SMALL).fit(x, y),
        "config": tfbt.LearnerConfig(**CONFIG),
        "heads": [tfbt.heads.QuantileHead([0.2, 0.8]), tfbt.heads.MultiClassHead(3)],
        "explanation": models["binary"].explain(x[::8]),
    }
    for name, thing in pickled.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(thing))
    expected["classifier"] = pickled["classifier"].predict_proba(x)[::8]
    expected["regressor"] = pickled["regressor"].predict(x)[::8]
    (folder / "predictions.json").write_text(
        json.dumps({k: v.tolist() for k, v in expected.items()})
    )


def digest(folder):
    """Of every file's name and bytes."""
    lines = [
        f"{hashlib.sha256(path.read_bytes()).hexdigest()} {path.relative_to(folder).as_posix()}"
        for path in folder.rglob("*")
        if path.is_file()
    ]
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()


if __name__ == "__main__":
    target = Path(sys.argv[1])
    _write_models(target, _each_kind())
    _write_models(target / "names", _other_registered_names())
    _write_other_routes(target / "routes")
    print(digest(target))
