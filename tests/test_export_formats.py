"""Every format, in its real runtime, gives what `predict` gives."""

import dataclasses
import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from runtimes import FORMATS, assert_agrees, exported
from support import (
    Classifier,
    Estimator,
    QuantileRegressor,
    Ranker,
    Regressor,
    fitted,
    mixed,
    numeric,
    three_classes,
)

import tf_boosted as tfbt
from tf_boosted.ensemble.trees import Trees

X, Y = numeric()
SMALL = {"num_trees": 6, "max_tree_depth": 3, "learning_rate": 0.3}
NUM_CATEGORIES = 70  # Over two words of bits.


def random_trees(rng, thresholds, num_outputs, width, most_depth):
    """Features 0 to 2 are numbers, and 3 is a category. Some trees are one leaf, some a spine."""
    trees, nodes, cuts, keys = [], [], [], []
    for number in range(rng.integers(0, 16)):
        trees.append((len(nodes), rng.integers(num_outputs // width) * width, number, 0, 1))
        depths, is_spine = [0], rng.random() < 0.3
        limit = most_depth if is_spine else rng.integers(0, 6)
        for index, depth in enumerate(depths):
            cuts.append(rng.choice(thresholds))
            if depth >= limit or (index % 2 if is_spine else rng.random() < 0.15):
                nodes.append((-1, 0, 0))
                continue
            feature = rng.integers(4)
            if feature == 3:
                listed = np.flatnonzero(rng.random(NUM_CATEGORIES) < rng.choice([0, 0.03, 0.5]))
                keys += (len(nodes) << 32 | listed).tolist()
            nodes.append((feature, trees[-1][0] + len(depths), rng.integers(2)))
            depths += [depth + 1] * 2
    return Trees(
        {
            "trees": np.array(trees, np.int32).reshape(-1, 5),
            "weights": rng.random(len(trees), np.float32),
            "nodes": np.array(nodes, np.int32).reshape(-1, 3),
            "thresholds": np.array(cuts, np.float64),
            "node_stats": np.ones((len(nodes), 2)),
            # Few values, so that there are equal subtrees for a runtime to merge.
            "values": rng.choice(np.float32([-1.3, 0.4, 0.9]), (len(nodes), width)),
            "categories": np.array(keys, np.int64),
        }
    )


@functools.cache
def shell(num_outputs):
    x = np.column_stack([X[:, :3], np.arange(len(X)) % NUM_CATEGORIES])
    model = Regressor(
        num_trees=1, categorical_features=[3], category_statistics=False, output_leaf_index=True
    )
    return fitted(model, x, np.tile(Y[:, None], num_outputs))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@settings(max_examples=3, phases=[Phase.generate])  # Shrinking would export for minutes.
@given(
    seed=st.integers(0, 2**32),
    shape=st.sampled_from([(3, 1), (1, 1), (3, 3)]),
    depth=st.sampled_from([40, 5]),
)
def test_random_ensembles_agree_everywhere(dtype, seed, shape, depth):
    rng, model = np.random.default_rng(seed), shell(shape[0])
    thresholds = np.array(
        [
            *rng.normal(size=4),
            *rng.normal(size=3).astype("f4"),
            0,
            -7e-46,
            1e300,
            -1e300,
            np.inf,
            -np.inf,
        ]
    )
    trees = random_trees(rng, thresholds, *shape, depth)
    model._store.commit(dataclasses.replace(model._store.state, trees=trees))
    with np.errstate(over="ignore"):
        on = thresholds.astype(dtype)
    plain = on[on != 0]  # Runtimes may flush float32's neighbours of zero.
    near = [on, np.nextafter(plain, np.inf), np.nextafter(plain, -np.inf), [np.nan] * 4, [-0.0]]
    x = rng.choice(np.concatenate(near), (150, 4)).astype(dtype)
    x[:, 3] = rng.choice([*range(-1, NUM_CATEGORIES + 2), 0.5, np.inf, *[np.nan] * 8], len(x))
    with tempfile.TemporaryDirectory() as folder:
        for format in ("tf_saved_model", "litert", "onnx", "json"):
            run = exported(
                model, format, Path(folder), input_signature=[tf.TensorSpec([None, 4], dtype)]
            )
            assert_agrees(model, run(x), x)
    np.testing.assert_allclose(
        tf.function(model)(x)["predictions"], model.predict_logits(x), atol=1e-5
    )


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
    schema, tested = model._store.state.known.schema, model.ensemble_nodes.numpy()[:, 0]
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
