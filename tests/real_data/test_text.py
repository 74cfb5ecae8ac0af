"""Columns of free text."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from runtimes import assert_agrees, exported
from support import Classifier, assert_same_bytes, fitted

import tf_boosted as tfbt
from tf_boosted.features import inference
from tf_boosted.features.tokens import tokenise
from tf_boosted.models.base import trained_model

GOOD = ["Отлично", "καλό", "अच्छा", "جيد", "GRÖSSER"]
FILLERS = [f"word{i}" for i in range(50)]
QUICK = {"num_trees": 30, "learning_rate": 0.5, "text_features": ["review"]}


def reviews(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.5
    words = [[*rng.choice(FILLERS, 8), *[rng.choice(GOOD)] * int(good)] for good in y]
    texts = [rng.choice([" ", ", ", "—", "。"]).join(rng.permutation(row)) for row in words]
    return pd.DataFrame({"review": texts, "price": rng.random(rows)}), y


@pytest.fixture(scope="module")
def model():
    return fitted(Classifier(**QUICK), *reviews())


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't STOP, now!", ["dont", "stop", "now"]),
        ("ÄPFEL\u00a0und\tЖизнь_2", ["äpfel", "und", "жизнь", "2"]),
        ("हिन्दी भाषा।ठीक", ["हिन्दी", "भाषा", "ठीक"]),
        ("好吃\uff0c便宜。", ["好吃", "便宜"]),
        (b"caf\xe9 ok", ["caf", "ok"]),
        (" ?! ", []),
    ],
)
def test_tokens(text, tokens):
    assert tokenise(tf.constant([text])).to_list() == [[token.encode() for token in tokens]]


def test_words_of_any_script_are_learned_and_named(model):
    x, y = reviews(seed=1)
    assert (model.predict_classes(x) == y).all()
    assert next(iter(model.feature_importances())) == "review"
    named = {f"review: {word.lower()}" for word in GOOD}
    assert set(list(model.feature_importances(tokens=True))[:5]) == named
    explanation = model.explain(x, tokens=True)
    assert named < set(explanation.feature_names)
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, model.predict_logits(x), atol=1e-4)


@pytest.mark.parametrize("format", ["tf_saved_model", "native"])
def test_a_saved_model_tokenises_alike(model, format, tmp_path):
    x = reviews(seed=2)[0]
    x.loc[:3, "review"] = [None, "", "?", "ОТЛИЧНО!отлично new"]
    assert_agrees(model, exported(model, format, tmp_path)(x), x)


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_other_formats_refuse_it_by_name(model, format, tmp_path):
    with pytest.raises(ValueError, match="text_features"):
        model.export(tmp_path / "model", format=format)


def test_saving_datasets_and_streams(model, tmp_path):
    x, y = reviews()
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    columns = {"review": x["review"].tolist(), "price": x["price"].to_numpy()}
    dataset = tf.data.Dataset.from_tensor_slices((columns, y)).batch(200)
    assert_same_bytes(fitted(Classifier(**QUICK), dataset), model)
    streamed = fitted(Classifier(None, 600, **{**QUICK, "num_trees": 3}), dataset)
    assert (streamed.predict_classes(x) == y).all()


def test_the_vocabulary_is_bounded(monkeypatch):
    monkeypatch.setattr(inference, "MOST_TOKENS", 4)
    texts = ["a c d e rare"] * 2 + ["a b c d e"] * 5 + ["e d c b"] * 9
    model = fitted(Classifier(num_trees=1, text_features=["t"]), {"t": texts}, np.arange(16) < 2)
    assert trained_model(model).schema.columns[0].keys == ("b", "c", "d", "e")


def test_undeclared_prose_is_pointed_out_and_names_are_not(recwarn):
    x, y = reviews()
    fitted(Classifier(num_trees=1), x.assign(review=[f"Ann Lee{i}" for i in range(600)]), y)
    assert not [w for w in recwarn if "text_features" in str(w.message)]
    with pytest.warns(tfbt.BoostedTreesWarning, match="'review' looks like free text.*text_feat"):
        fitted(Classifier(num_trees=1), x, y)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"text_features": "review"}, TypeError, "must be a list"),
        ({"text_features": ["reveiw"]}, ValueError, "Did you mean 'review'"),
        ({"text_features": ["price"]}, TypeError, "holds numbers"),
        ({"text_features": ["review"], "categorical_features": ["review"]}, ValueError, "in both"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        fitted(Classifier(num_trees=1, **options), *reviews())
