"""Plots test accuracy on letter against trees and seconds, for each strategy and growing mode."""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import Any

import keras
import matplotlib.pyplot as plt
import numpy as np
import xgboost as xgb
from measuring import print_table, read_table

import tf_boosted as tfbt

DEPTH, RATE, CLASSES = 6, 0.3, 26
ROUNDS = {"diagonal_hessian": 200, "full_hessian": 50, "tree_per_class": 50}
Curve = tuple[np.ndarray, np.ndarray, np.ndarray]  # Trees, seconds and accuracy, by round.


def ours(train: Any, test: Any, strategy: str, mode: str) -> Curve:
    times, rounds = [time.perf_counter()], np.arange(1, ROUNDS[strategy] + 1)
    clock = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: times.append(time.perf_counter())
    )
    model = tfbt.GradientBoostedDecisionTreeClassifier(
        num_trees=len(rounds),
        max_tree_depth=DEPTH,
        learning_rate=RATE,
        multi_class_strategy=strategy,
        growing_mode=mode,
        split_noise=0.0,
    )
    model.fit(*train, callbacks=[clock], verbose=0)
    accuracy = [(model.predict_classes(test[0], num_trees=n) == test[1]).mean() for n in rounds]
    trees = rounds * (CLASSES if strategy == "tree_per_class" else 1)
    return trees, np.array(times[1 : len(rounds) + 1]) - times[0], np.array(accuracy)


def xgboost(train: Any, test: Any) -> Curve:
    times, rounds = [time.perf_counter()], np.arange(1, ROUNDS["tree_per_class"] + 1)

    class Clock(xgb.callback.TrainingCallback):
        def after_iteration(self, *_: Any) -> bool:
            times.append(time.perf_counter())
            return False

    parameters = {
        "objective": "multi:softmax",
        "num_class": CLASSES,
        "max_depth": DEPTH,
        "eta": RATE,
    }
    booster = xgb.train(parameters, xgb.QuantileDMatrix(*train), len(rounds), callbacks=[Clock()])
    accuracy = [(booster.inplace_predict(test[0], (0, int(n))) == test[1]).mean() for n in rounds]
    return rounds * CLASSES, np.array(times[1:]) - times[0], np.array(accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("plot", type=Path, help="the image to write")
    args = parser.parse_args()
    info, splits = read_table(args.data, "letter")
    train, test = (
        (x.to_numpy(np.float32), np.searchsorted(info["classes"], y.tolist()))
        for x, y in (splits["train"], splits["test"])
    )
    curves = {"XGBoost": (xgboost(train, test), "k:")}
    for color, strategy in enumerate(ROUNDS):
        for mode, line in (("whole_tree", "-"), ("layer_by_layer", "--")):
            curves[f"{strategy}, {mode}"] = ours(train, test, strategy, mode), f"C{color}{line}"

    figure, axes = plt.subplots(1, 2, figsize=(11, 4.2), sharey=True, layout="constrained")
    for column, (axis, label) in enumerate(zip(axes, ("Trees", "Seconds"), strict=True)):
        for name, (curve, style) in curves.items():
            axis.plot(curve[column], curve[2], style, label=name)
        axis.set(xscale="log", xlabel=label, ylim=(0.75, 0.98))
        axis.grid(alpha=0.3)
    axes[0].set_ylabel("Test accuracy on letter")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", fontsize=9)
    figure.savefig(args.plot, dpi=100)
    print_table(
        ["Model", "Trees", "Seconds", "Test accuracy"],
        [
            [name, str(t[-1]), f"{s[-1]:.1f}", f"{a[-1]:.4f}"]
            for name, ((t, s, a), _) in curves.items()
        ],
    )


if __name__ == "__main__":
    main()
