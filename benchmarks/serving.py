"""Times the exports beside XGBoost's `inplace_predict`, on trees of the same number and depth.

Each call starts from a NumPy array and ends with one. The runtimes take turns, and the table gives
each one's median. The stock-op SavedModel should take at most 5 times XGBoost's time on one row,
and at most 10 times on 10,000.

A second table gives the CPU time to export a model of many named columns as a SavedModel, and to
load it. With 1,000 columns an export should take under 8 seconds.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tensorflow as tf
import xgboost
from ai_edge_litert.interpreter import Interpreter
from measuring import generated, print_table

import tf_boosted as tfbt

Predict = Callable[[np.ndarray], Any]


def runtimes(model: Any, folder: Path, threads: int) -> dict[str, Predict]:
    def saved_model(native_op: bool) -> Predict:
        model.export(folder / str(native_op), verbose=False, native_op=native_op)
        signature = tf.saved_model.load(folder / str(native_op)).signatures["serving_default"]
        return lambda x: signature(inputs=tf.constant(x))["predictions"].numpy()

    model.export(folder / "model.tflite", "litert", verbose=False)
    runner = Interpreter(str(folder / "model.tflite"), num_threads=threads).get_signature_runner()
    model.export(folder / "model.onnx", "onnx", verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return {
        "SavedModel, stock ops": saved_model(False),
        "SavedModel, native op": saved_model(True),
        "LiteRT": lambda x: runner(inputs=x)["predictions"],
        "ONNX Runtime": lambda x: session.run(["predictions"], {"inputs": x})[0],
        "`predict`": model.predict,
    }


def median_seconds(predictors: dict[str, Predict], x: np.ndarray, repeats: int) -> list[float]:
    times: dict[str, list[float]] = {name: [] for name in predictors}
    for _ in range(repeats):
        for name, predict in predictors.items():
            predict(x)  # Warms the caches, and outlasts the last runtime's spinning threads.
            for _ in range(max(200 // len(x), 1)):
                start = time.perf_counter()
                predict(x)
                times[name].append(time.perf_counter() - start)
    return [float(np.median(seconds)) for seconds in times.values()]


def cpu_seconds(job: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    job(*arguments)
    return time.process_time() - start


def wide_export_seconds(num_columns: int, num_texts: int) -> list[float]:
    """To write, and to load."""
    numbers, y = generated(2000, num_columns, 0)
    x = {f"column_{at}": numbers[:, at] for at in range(num_columns)}
    for name in list(x)[:num_texts]:
        x[name] = np.char.add(name, np.digitize(x[name], np.linspace(-2, 2, 19)).astype(str))
    model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=20)
    model.fit(x, y, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        writing = cpu_seconds(model.export, folder, "tf_saved_model", False)
        return [writing, cpu_seconds(tf.saved_model.load, folder)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"trees": 300, "depth": 6, "rows": 10_000, "training-rows": 100_000}
    defaults |= {"columns": 28, "named-columns": 1000, "threads": 2, "repeats": 9}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(args.threads)
    tf.config.threading.set_inter_op_parallelism_threads(args.threads)

    train, x = (
        generated(args.training_rows, args.columns, 0),
        generated(args.rows, args.columns, 1)[0],
    )
    settings = {
        "objective": "binary:logistic",
        "eta": 0.1,
        "max_depth": args.depth,
        "nthread": args.threads,
    }
    booster = xgboost.train(settings, xgboost.DMatrix(*train), args.trees)
    model = tfbt.from_xgboost(booster)  # So that every runtime walks the very same trees.
    with tempfile.TemporaryDirectory() as folder:
        predictors = {
            "XGBoost": booster.inplace_predict,
            **runtimes(model, Path(folder), args.threads),
        }
        expected = booster.inplace_predict(x)
        errors = [abs(predict(x).ravel() - expected).max() for predict in predictors.values()]
        one, many = (median_seconds(predictors, rows, args.repeats) for rows in (x[:1], x))
    print(
        f"{args.trees} trees of depth {args.depth}, {args.threads} threads; ratios are to XGBoost."
    )
    print_table(
        ["Runtime", "1 row, ms", "Ratio", f"{args.rows:,} rows, ms", "Ratio", "Largest difference"],
        [
            [
                name,
                f"{a * 1e3:.3f}",
                f"{a / one[0]:.2f}",
                f"{b * 1e3:.1f}",
                f"{b / many[0]:.2f}",
                f"{error:.0e}",
            ]
            for name, a, b, error in zip(predictors, one, many, errors, strict=True)
        ],
    )
    width = args.named_columns
    print()
    print_table(
        [f"{width:,} named columns", "Export, s", "Load, s"],
        [
            [name, *(f"{seconds:.1f}" for seconds in wide_export_seconds(width, num_texts))]
            for name, num_texts in {"Numbers": 0, "Half text": width // 2, "Text": width}.items()
        ],
    )


if __name__ == "__main__":
    main()
