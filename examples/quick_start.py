"""Trains on scikit-learn's breast cancer table, stops early, saves the model and loads it again."""

import tempfile
from pathlib import Path

import keras
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import tf_boosted as tfbt

data = load_breast_cancer(as_frame=True)
diagnoses = data.target_names[data.target]  # "malignant" or "benign"
train, test, train_labels, test_labels = train_test_split(data.data, diagnoses, random_state=0)

model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=2000)
model.compile(metrics=["accuracy"])
model.fit(
    train,
    train_labels,
    validation_split=0.2,
    callbacks=[keras.callbacks.EarlyStopping(patience=50, restore_best_weights=True)],
)

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder, "diagnosis.keras"))
    model = keras.saving.load_model(Path(folder, "diagnosis.keras"))

print("Most important:", ", ".join(list(model.feature_importances())[:3]))
print("First diagnoses:", ", ".join(model.predict_classes(test[:3])))
loss, accuracy = model.evaluate(test, test_labels, verbose=0)
print(f"Test accuracy {accuracy:.3f} with {model.num_rounds} trees")
