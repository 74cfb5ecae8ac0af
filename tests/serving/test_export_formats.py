"""Every format, in its real runtime, gives what `predict` gives."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from runtimes import FORMATS, assert_agrees, exported
from support import (
    Classifier,
    Estimator,
    QuantileRegressor,
    Ranker,
    Regressor,
    fitted,
    label_is_a_column,
    mixed,
    numeric,
    three_classes,
)

import tf_boosted as tfbt

X, Y = numeric()
SMALL = {"num_trees": 6, "max_tree_depth": 3, "learning_rate": 0.3}


def wide_table(rows, seed):
    rng = np.random.default_rng(seed)
    frame, target = mixed(rows, seed)
    ticks, fine, big = rng.integers(0, 50, (3, rows))
    when = pd.Series(pd.Timestamp("2024-05-01") + pd.to_timedelta(ticks)).where(ticks > 3)
    tags = [
        list(rng.choice(["a", "b", "c", f"only {seed}"], rng.integers(0, 4))) for _ in range(rows)
    ]
    sparse = scipy.sparse.random(rows, 5, 0.4, "csr", np.float32, random_state=seed)
    block = rng.standard_normal((rows, 2)).astype(np.float32)
    x = {
        "unit price": frame["size"].to_numpy("float32"),
        "a-b": frame["count"].to_numpy(),
        "a_b": frame["city"].where(rng.random(rows) < 0.9, f"Town {seed}"),
        "größe": 1e9 + fine / 1000,
        "Class": 2**62 + big,
        "class": when,
        "self": tags,
        "logits": sparse,
        "0": block,
        "base": rng.standard_normal(rows).astype(np.float32),
    }
    target = target + (ticks > 25) + (fine > 20) - (big > 30) + ["b" in row for row in tags]
    target += 3 * (x["a-b"] % 2 - 0.5) * np.sign(block[:, 0])  # For a table of derived features.
    return x, target + 2 * (sparse.toarray()[:, 3] > 0.2) + block[:, 1] - 1.5


def take(x, rows):
    return {name: values[rows] for name, values in x.items()}


@pytest.fixture(scope="module")
def every_column():
    x, target = wide_table(600, 0)
    model = Classifier(
        num_trees=12,
        max_tree_depth=4,
        learning_rate=0.3,
        offset_column_name="base",
        categorical_features=["a-b"],
        category_statistics=True,
        average_last_n_trees=3,
    )
    fitted(model, x, np.array(["low", "mid", "hög"])[three_classes(target)])
    used = [name for name, gain in model.feature_importances().items() if gain > 0]
    assert {"unit price", "größe", "Class", "class", "self", "logits_3", "0_1"} <= set(used)
    schema, tested = model._as_trained().schema, model.ensemble_nodes.numpy()[:, 0]
    assert ((tested >= len(schema.dense)) & (tested < schema.num_dense)).any()
    assert any(member.cuts for table in schema.derived for member in table.members)
    return model


@pytest.mark.parametrize("format", FORMATS)
def test_every_kind_of_column(every_column, format, tmp_path):
    run, (x, _) = exported(every_column, format, tmp_path), wide_table(80, 1)
    found = run(x)
    assert_agrees(every_column, found, x)
    assert "classes" in found or format == "json"
    row = x["self"].index([])
    for rows in [slice(row, row + 1), slice(0)][: 1 if format == "litert" else 2]:
        np.testing.assert_allclose(run(take(x, rows))["logits"], found["logits"][rows], atol=1e-6)


def _pairs():
    x = {
        f"{side}.{k}": X[rows, k]
        for side, rows in (("a", slice(200)), ("b", slice(200, None)))
        for k in range(4)
    }
    model = fitted(Ranker(ranking_model_pair_keys=("a", "b"), **SMALL), x, Y[:200] > Y[200:])
    return model, {str(k): X[:, k] for k in range(4)}


def _text_matrix():
    frame, target = mixed()
    x = frame.astype({"size": "float32"}).to_numpy(object)
    return fitted(Regressor(**SMALL), x, target), x


def _no_trees():
    with pytest.warns(tfbt.BoostedTreesWarning, match="No tree"):
        return fitted(Classifier(**SMALL), X * 0, three_classes(Y)), X


MODELS = {
    "no trees": _no_trees,
    "binary": lambda: (fitted(Classifier(weak_learner_type="oblivious", **SMALL), X, Y > 0), X),
    "per class": lambda: (
        fitted(
            Classifier(multi_class_strategy="tree_per_class", **SMALL), X, 2.0 * three_classes(Y)
        ),
        X,
    ),
    "quantiles": lambda: (fitted(QuantileRegressor(quantiles=[0.9, 0.1, 0.5], **SMALL), X, Y), X),
    "poisson": lambda: (fitted(Estimator(head=tfbt.heads.PoissonHead(), **SMALL), X, abs(Y)), X),
    "pairs": _pairs,
    "text matrix": _text_matrix,
}


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model(name, tmp_path):
    model, x = MODELS[name]()
    # The SavedModel, which is slow to write, shares its links with traced calls.
    for format in [
        "litert",
        "onnx",
        "json",
        *["tf_saved_model"] * (name in ("pairs", "text matrix")),
    ]:
        found = exported(model, format, tmp_path)(x)
        assert_agrees(model, found, x)
        assert ("classes" in found) == (isinstance(model, Classifier) and format != "json")


@label_is_a_column
def test_onnx_tells_apart_categories_whose_leaves_are_alike(tmp_path):
    x = {"s": np.array(list("abcdef") * 100, object)}
    model = fitted(Classifier(num_trees=50), x, x["s"])
    found = exported(model, "onnx", tmp_path)(x)
    assert found["classes"].tolist() == x["s"].tolist()
    assert_agrees(model, found, x)


@pytest.mark.parametrize(
    ("levels", "learner"), [(6, "normal"), (40, "oblivious"), (500, "oblivious")]
)
def test_onnx_of_nothing_but_categories(levels, learner, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, levels, (2, 3000))
    x = {name: np.char.add("c", own.astype(str)) for name, own in zip("ab", codes, strict=True)}
    y = rng.standard_normal(levels)[codes].sum(axis=0)
    model = Regressor(num_trees=10, weak_learner_type=learner, category_statistics=False)
    fitted(model, x, y)
    x["a"][:50], x["b"][25:75] = "", "new"
    assert_agrees(model, exported(model, "onnx", tmp_path)(x), x)


def test_an_imported_model_keeps_its_library_s_rules(tmp_path):
    xgboost, rng = pytest.importorskip("xgboost"), np.random.default_rng(0)
    x = np.column_stack([X[:, 0], rng.integers(-2, 3, 400), rng.integers(0, 6, 400)])
    y = Y + 2 * x[:, 1] + 4 * np.isin(x[:, 2], [1, 4])
    types = {"feature_types": ["q", "q", "c"], "enable_categorical": True}
    source = xgboost.XGBRegressor(n_estimators=6, max_depth=3, missing=-2, **types).fit(x, y)
    model = tfbt.from_xgboost(source)
    x[:100, 2] = rng.choice([-1, -2, 1.5, 4.5, 6, 99, np.nan], 100)
    cases = [(format, None) for format in ("tf_saved_model", "litert", "onnx", "json")]
    for format, spec in [*cases, ("litert", tf.TensorSpec([None, 3], tf.float64))]:
        found = exported(model, format, tmp_path, input_signature=spec)(x)["predictions"]
        np.testing.assert_allclose(found[:, 0], source.predict(x), atol=1e-5)


@pytest.mark.parametrize(
    ("format", "options", "signature", "message"),
    [
        ("onnx", {"feature_engineering_fn": lambda x: x * 2}, None, "feature_engineering_fn"),
        ("litert", {"logits_modifier_function": lambda z: z * 2}, None, "logits_modifier_function"),
        ("litert", {"dtype": "float64"}, None, "float32"),
        ("onnx", {}, tf.TensorSpec([None, 5]), "has shape"),
        ("litert", {}, {"other": tf.TensorSpec([None])}, "own inputs"),
    ],
)
def test_what_a_format_cannot_express_is_refused(format, options, signature, message, tmp_path):
    model = fitted(Regressor(num_trees=1, **options), X, Y)
    with pytest.raises(ValueError, match=message):
        model.export(tmp_path / "model", format, input_signature=signature)
    assert not list(tmp_path.iterdir())
