"""Data and comparisons that the tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tf_boosted as tfbt

Classifier = tfbt.GradientBoostedDecisionTreeClassifier
Regressor = tfbt.GradientBoostedDecisionTreeRegressor
QuantileRegressor = tfbt.GradientBoostedDecisionTreeQuantileRegressor
Ranker = tfbt.GradientBoostedDecisionTreeRanker
Estimator = tfbt.GradientBoostedDecisionTreeEstimator
# Without the randomness that the defaults add.
PLAIN = {"subsample": 1.0, "split_noise": 0.0}
# For a test that fits a column on purpose, because the right answer is then known.
label_is_a_column = pytest.mark.filterwarnings("ignore:Column .* holds the labels")
ROOT = Path(__file__).parent.parent


def numeric(rows=400, columns=4, seed=0):
    """Features, and a noisy target that depends on the first three."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns)).astype(np.float32)
    return x, 2.0 * x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 0] * x[:, 2] + 0.3 * rng.standard_normal(
        rows
    )


def mixed(rows=400, seed=0):
    """A frame of numbers, text and missing values, and a target that depends on all of them."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.standard_normal(rows),
            "count": rng.integers(0, 6, rows),
            "city": rng.choice(["Oslo", "Lima", "Köln", "Pune", "Kobe"], rows),
        }
    )
    target = frame["size"] + 0.3 * frame["count"] + 1.5 * frame["city"].isin(["Lima", "Köln"]) - 1.3
    frame.loc[rng.random(rows) < 0.1, "size"] = np.nan
    frame.loc[rng.random(rows) < 0.1, "city"] = None
    return frame, target.to_numpy() + 0.2 * rng.standard_normal(rows)


def three_classes(target):
    return np.digitize(target, [-0.7, 0.7])


def coin(rng, logits):
    return (logits + rng.logistic(size=len(logits)) > 0).astype(int)


def summary_of(model):
    lines = []
    model.summary(print_fn=lines.append)
    return "\n".join(lines)


def fitted(model, *data, **arguments):
    model.fit(*data, verbose=0, **arguments)
    return model


def arrays_of(model):
    return {weight.name: weight.numpy() for weight in model.weights}


def assert_same_bytes(first, second, ignore=()):
    ours, theirs = arrays_of(first), arrays_of(second)
    for name in ours.keys() - set(ignore):
        assert ours[name].tobytes() == theirs[name].tobytes(), name


def assert_same_trees(first, second):
    """For models whose inputs were described differently."""
    assert_same_bytes(first, second, ignore=("header", "metadata"))


def run_python(code, *arguments, **environment):
    """Runs code in a new process, in which the tests' modules can be imported."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env={**os.environ, **environment},
        cwd=ROOT / "tests",
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
