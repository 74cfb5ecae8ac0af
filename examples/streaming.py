"""Streams scikit-learn's digits through tf.data, growing the trees as the original TFBT does."""

import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tf_boosted as tfbt

train, test, train_labels, test_labels = train_test_split(
    *load_digits(return_X_y=True), random_state=0
)
dataset = tf.data.Dataset.from_tensor_slices((train, train_labels)).shuffle(2000, seed=0)

config = tfbt.LearnerConfig.tfbt(l2=1.0, max_tree_depth=4, learning_rate=0.3)
model = tfbt.GradientBoostedDecisionTreeClassifier(config, examples_per_layer=1000, n_classes=10)
model.fit(dataset.repeat().batch(250), callbacks=[tfbt.callbacks.StopAfterNTrees(30)])

accuracy = (model.predict_classes(test) == test_labels).mean()
print(f"Test accuracy {accuracy:.3f} after {model.global_step.numpy()} steps")
