"""Boosts trees on a small convolutional network's features, on scikit-learn's digit images."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tf_boosted as tfbt

digits = load_digits()
images = digits.images[..., None] / 16
train, test, train_labels, test_labels = train_test_split(images, digits.target, random_state=0)

keras.utils.set_random_seed(0)
network = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        keras.layers.Conv2D(12, 3, activation="relu"),
        keras.layers.MaxPooling2D(name="features"),
        keras.layers.Flatten(),
        keras.layers.Dense(10),
    ]
)
model = tfbt.DNNBoostedTreeCombinedClassifier(
    dnn=network, dnn_input_layer_to_tree="features", num_trees=100, max_tree_depth=4
)
model.fit(train, train_labels, epochs=8)

alone = (model.predict_classes(test, num_trees=0) == test_labels).mean()
together = (model.predict_classes(test) == test_labels).mean()
print(f"Test accuracy {together:.3f}; the network alone has {alone:.3f}")
