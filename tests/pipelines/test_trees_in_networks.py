"""Trees as a layer of a parent model, and an encoder as a combined model's network."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support import Classifier, Regressor, fitted, numeric

import tf_boosted as tfbt
from tf_boosted.ensemble.stock import predictor

X, Y = numeric()
SMALL = {"num_trees": 4, "max_tree_depth": 3, "learning_rate": 0.5}


@keras.saving.register_keras_serializable("tests")
class LeafEmbeddings(keras.Model):
    def __init__(self, trees, **kwargs):
        super().__init__(**kwargs)
        self.trees, self.after = trees, [layers.Embedding(15, 2), layers.Flatten(), layers.Dense(1)]

    def call(self, x):
        outputs = self.trees(x)["leaf_index"]
        for layer in self.after:
            outputs = layer(outputs)
        return outputs

    def get_config(self):
        return {"trees": keras.saving.serialize_keras_object(self.trees)}

    @classmethod
    def from_config(cls, config):
        return cls(keras.saving.deserialize_keras_object(config["trees"]))


@pytest.mark.parametrize("is_functional", [True, False])
def test_leaf_embeddings_train_and_reload(is_functional, tmp_path):
    parent = LeafEmbeddings(trees := fitted(Regressor(output_leaf_index=True, **SMALL), X, Y))
    if is_functional:
        inputs = keras.Input((4,))
        assert trees(inputs)["leaf_index"].shape == (None, 5)
        parent = keras.Model(inputs, parent.call(inputs))
    parent.compile(keras.optimizers.Adam(0.05), "mse", jit_compile=False)
    losses = parent.fit(X, Y, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < 0.3 * Y.var()
    parent.save(tmp_path / "parent.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "parent.keras")(X), parent(X))


@pytest.mark.parametrize("trees", [Regressor, lambda: Classifier(n_classes=2)])
def test_a_parent_cannot_train_the_trees(trees):
    parent = keras.Sequential([layers.Rescaling(2.0), trees()])
    parent.compile("sgd", "mse", jit_compile=False)
    with pytest.raises(ValueError, match="preprocessing"):
        parent.fit(X, Y > 0, verbose=0)


def test_a_graph_uses_its_prepared_tables_until_the_trees_change(monkeypatch):
    model, prepare = fitted(Regressor(**SMALL), X, Y), predictor.StockTrees.of

    def marked(trained):
        trees = prepare(trained)
        return trees._replace(tables=trees.tables._replace(bias=trees.tables.bias + 100))

    monkeypatch.setattr(predictor.StockTrees, "of", marked)
    traced = tf.function(model)
    np.testing.assert_allclose(traced(X), model.predict(X) + 100, atol=1e-4)
    model.num_trees = 6
    fitted(model, X, Y)
    np.testing.assert_allclose(traced(X), model.predict(X), atol=1e-5)


def test_a_parent_exports_with_the_native_op_or_refuses(tmp_path):
    trees, inputs = fitted(Regressor(**SMALL), X, Y), keras.Input((4,))
    parent = keras.Model(inputs, 2 * trees(inputs))
    parent.export(tmp_path / "1", verbose=False, native_op=True)
    assert b"TfbtServe" in (tmp_path / "1/saved_model.pb").read_bytes()
    found = tf.saved_model.load(tmp_path / "1").serve(X)
    np.testing.assert_allclose(found, 2 * trees.predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="warmup_data is only for a tree model's own export"):
        parent.export(tmp_path / "2", verbose=False, warmup_data=X)


def test_a_headless_encoder_gives_the_trees_its_output(tmp_path):
    encoder = keras.Sequential([keras.Input((4,)), layers.Dense(6, "tanh")])
    combined = tfbt.DNNBoostedTreeCombinedRegressor
    model = combined(dnn=encoder, dnn_steps_to_train=0, tree_feature_columns=[], **SMALL)
    fitted(model, X, Y + 100).save(tmp_path / "m.keras")
    expected = fitted(Regressor(**SMALL), encoder(X), Y + 100).predict(encoder(X))
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    np.testing.assert_allclose(loaded.predict(X), expected, atol=1e-4)
    np.testing.assert_allclose(tf.function(loaded)(X), expected, atol=1e-4)
    with pytest.raises(ValueError, match="dnn_steps_to_train=0"):
        combined(dnn=encoder).fit(X, Y)
