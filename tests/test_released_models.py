"""Models saved by a release open in every later one. Never rewrite a folder of `saved`.

For a new format, run this file with that folder's path.
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from support import Classifier, Estimator, QuantileRegressor, Ranker, Regressor, fitted

import tf_boosted as tfbt

SAVED = sorted(Path(__file__).parent.glob("saved/*/*.keras"))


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
    if name in ("binary", "combined", "streaming"):
        return np.where(y > 1, "yes", "no")
    return np.digitize(y, [0.5, 1.5]) if name in ("classes", "ranker", "counts") else y


def features_for(name):
    return table()[0][["size", "query"]] if name in ("xgboost", "lightgbm") else table()[0]


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_it_opens_predicts_the_same_and_trains_on(path):
    model, x, y = keras.saving.load_model(path), features_for(path.stem), labels_for(path.stem)
    expected = json.loads(path.with_name("predictions.json").read_text())[path.stem]
    np.testing.assert_allclose(model.predict(x)[::8], expected, rtol=1e-5, atol=1e-6)
    model.num_trees = model.num_rounds + 1
    assert fitted(model, x, y).num_rounds == model.num_trees


def test_every_format_has_its_models():
    from tf_boosted.ensemble.state import FORMAT_VERSION

    assert {path.parent.name for path in SAVED} == {f"v{n + 1}" for n in range(FORMAT_VERSION)}


def write(folder):
    import lightgbm
    import xgboost

    small = {"num_trees": 3, "max_tree_depth": 3}
    models = {
        "binary": Classifier(num_trees=3, max_leaves=6, monotone_constraints={"size": 1}),
        "classes": Classifier(multi_class_strategy="tree_per_class", **small),
        "regressor": Regressor(weak_learner_type="oblivious", average_last_n_trees=2, **small),
        "quantiles": QuantileRegressor(quantiles=[0.1, 0.9], **small),
        "ranker": Ranker(query_column="query", **small),
        "counts": Estimator(head=tfbt.heads.PoissonHead(), dropout_probability=0.5, **small),
        "streaming": Classifier(tfbt.LearnerConfig.tfbt(), 240, **small),
        "combined": tfbt.DNNBoostedTreeCombinedClassifier(
            dnn_hidden_units=[4], dnn_steps_to_train=5, **small
        ),
    }
    for name, model in models.items():
        fitted(model, features_for(name), labels_for(name))
    models["streaming"].num_trees = 4
    models["streaming"].train_on_batch(features_for("streaming"), labels_for("streaming"))
    models["streaming"].train_on_batch(table()[0][:100], labels_for("streaming")[:100])
    data = features_for("xgboost"), labels_for("xgboost")
    models["xgboost"] = tfbt.from_xgboost(xgboost.XGBRegressor(n_estimators=3).fit(*data))
    # These need the registered loss and input rules, whose names must stay.
    source = lightgbm.LGBMRegressor(n_estimators=3, objective="quantile", zero_as_missing=True)
    models["lightgbm"] = tfbt.from_lightgbm(source.fit(*data))
    folder.mkdir(parents=True)
    for name, model in models.items():
        model.save(folder / f"{name}.keras")
    predictions = {name: m.predict(features_for(name))[::8].tolist() for name, m in models.items()}
    (folder / "predictions.json").write_text(json.dumps(predictions))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
