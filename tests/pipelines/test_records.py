"""`serving_examples` reads the records that a model was trained on, and refuses any other type."""

import numpy as np
import pytest
import tensorflow as tf
from runtimes import record, records, served
from support import Regressor, fitted

RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 4, (11, 600))
COLUMNS = {
    "size": RNG.normal(size=600).astype("f4"),
    "age": CODES[0] * 20,
    "large": 10**9 + CODES[1],
    "pair": CODES[2:4].T,
    "zip": 2**60 + CODES[4],
    "dose": np.float32([0.1, -2, 1234.5677, 1e-5])[CODES[5]],
    "city": np.array(["Oslo", "Lima", "Köln", ""])[CODES[6]],
    "gain": [[float(code)] * (code < 3) for code in CODES[7].tolist()],
    "loss": [[float(code)] * (code < 3) for code in CODES[8].tolist()],
    "ids": [[7, 9, 11][:code] for code in CODES[9]],
    "tags": [["a", "b", "c"][:code] for code in CODES[10]],
    "amounts": [[1.0, 2.0, float(code)][: code + 1] for code in CODES[0]],
    "blank": [""] * 600,
}
SPEC = {
    **{name: tf.io.FixedLenFeature([], tf.float32) for name in ("size", "dose")},
    **{name: tf.io.FixedLenFeature([], tf.int64) for name in ("age", "large", "zip")},
    **{name: tf.io.FixedLenFeature([], tf.string) for name in ("city", "blank")},
    "pair": tf.io.FixedLenFeature([2], tf.int64),
    "gain": tf.io.VarLenFeature(tf.float32),
    "loss": tf.io.RaggedFeature(tf.float32),
    "ids": tf.io.VarLenFeature(tf.int64),
    "tags": tf.io.RaggedFeature(tf.string),
    "amounts": tf.io.VarLenFeature(tf.float32),
}
RECORDS = records(**COLUMNS)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model = Regressor(num_trees=60, max_tree_depth=4, categorical_features=["zip", "dose"])
    fitted(model, tf.io.parse_example(RECORDS, SPEC), (CODES % 3).sum(axis=0) + COLUMNS["size"])
    return model, served(model, tmp_path_factory.mktemp("records"))


def test_the_training_records(trained):
    model, export = trained
    used = {name for name, gain in model.feature_importances().items() if gain}
    assert used >= {"large", "pair_1", "zip", "dose", "gain_0", "loss", "ids", "tags"}
    expected = model.predict(tf.io.parse_example(RECORDS, SPEC))
    np.testing.assert_allclose(export.examples(RECORDS), expected, atol=1e-5)
    np.testing.assert_allclose(export.examples(RECORDS[3:4]), expected[3:4], atol=1e-5)
    assert export.examples([]).shape == (0, 1)
    assert export.specs["blank"].dtype == tf.string


def test_the_types_of_the_first_release_are_still_read_even_in_one_batch(trained):
    older = {**COLUMNS, "age": COLUMNS["age"] * 1.0, "pair": COLUMNS["pair"] * 1.0}
    older |= {"zip": COLUMNS["zip"].astype(str), "dose": [str(v) for v in COLUMNS["dose"]]}
    older["large.exact"], older["blank"] = older.pop("large").astype(str), np.zeros(600)
    older["ids"] = [[str(item) for item in row] for row in COLUMNS["ids"]]
    older["dose"] = [text.removesuffix(".0") for text in older["dose"]]
    for name in ("gain", "amounts"):
        older[f"{name}.values"] = values = older.pop(name)
        older[f"{name}.indices"] = [list(range(len(row))) for row in values]
    mixed = tf.where(np.arange(600) % 2 > 0, records(**older), RECORDS)
    np.testing.assert_array_equal(trained[1].examples(mixed), trained[1].examples(RECORDS))


def test_what_is_left_out_is_missing_and_joined_records_merge(trained):
    model, export = trained
    nothing = dict.fromkeys(["size", "age", "large", "loss", "gain", "zip", "dose"], [np.nan])  # noqa: RUF024
    nothing |= {"city": [""], "blank": [""], "ids": [[]], "tags": [[]], "pair": [[np.nan] * 2]}
    nothing["amounts"] = np.zeros((1, 3))
    np.testing.assert_allclose(export.examples([b""]), model.predict(nothing), atol=1e-5)
    joined = [
        record({"age": [0], "ids": [9]}) + record({"age": [20]}),
        record({"age": [20], "ids": [9]}),
    ]
    assert len({*export.examples([*joined, b""])[:, 0].tolist()}) == 2


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("size", [1]),
        ("size", ["1"]),
        ("age", ["20"]),
        ("age", [20, 40]),
        ("pair", [1]),
        ("city", [7]),
        ("gain", ["1"]),
        ("gain", [1.0, 2.0]),
        ("loss", [1.0, 2.0]),
        ("tags", [1.5]),
        ("amounts", [1.0] * 4),
    ],
)
def test_a_feature_of_another_type_or_length_is_an_error(trained, name, values):
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"(Key: |eature.{{1,4}}){name}"):
        trained[1].examples([RECORDS[0].numpy(), record({name: values})])
