"""Data, losses, memory readings and fresh processes, for the benchmarks to share. Linux only."""

from __future__ import annotations

import json
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np


def generated(num_rows: int, num_columns: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal float32 columns, and a noisy binary label with linear, curved and joint effects."""
    slopes = np.random.default_rng(0).standard_normal(num_columns).astype(np.float32)
    rng = np.random.default_rng([1, seed])
    x = rng.standard_normal((num_rows, num_columns), np.float32)
    signal = x @ slopes * 1.5 / np.sqrt(num_columns) + x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2])
    return x, (signal + rng.logistic(size=num_rows) > 0).astype(np.int32)


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """`labels` are class indices; one column of probabilities is that of class 1."""
    p = np.asarray(probabilities, np.float64).reshape(len(labels), -1)
    p = np.hstack([1 - p, p]) if p.shape[1] == 1 else p
    return float(-np.log(np.maximum(p[np.arange(len(labels)), labels], 1e-15)).mean())


def loss_of(labels: np.ndarray, predictions: np.ndarray, classes: int) -> float:
    """Log loss, or without classes the RMSE."""
    if classes:
        return log_loss(labels, predictions)
    return float(np.sqrt(np.mean((np.ravel(predictions) - labels) ** 2)))


def _status_megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def peak_megabytes() -> float:
    return _status_megabytes("VmHWM")


def watch_memory() -> Callable[[], float]:
    """A function that gives how far, in MB, the process's peak has risen above its size now."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    start = _status_megabytes("VmRSS")
    return lambda: peak_megabytes() - start


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (t.partition(":") for t in lines)}
    return ", ".join(f"{key} {fields.get(key)}" for key in ("model name", "cpu family", "model"))


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def read_table(folder: Path, name: str) -> tuple[dict[str, Any], dict[str, tuple[Any, Any]]]:
    """A table's description, and its features and labels by split. See docs/benchmarks.md."""
    import pandas as pd

    info = next(d for d in json.loads((folder / "datasets.json").read_text()) if d["name"] == name)
    frame, targets = pd.read_parquet(folder / info["file"]), info["targets"]
    return info, {
        split: (rows.drop(columns=["split", *targets]), rows[targets].squeeze(axis=1))
        for split, rows in frame.groupby("split")
    }


def read_encoded(folder: Path, name: str) -> tuple[int, dict[str, tuple[Any, np.ndarray]]]:
    """The number of classes, and splits whose labels are numbers and whose categories are text."""
    info, splits = read_table(folder, name)
    classes = info["classes"] or []

    def encoded(x: Any, y: Any) -> tuple[Any, np.ndarray]:
        texts = {name: x[name].astype(str) for name in info["categorical"]}
        # Prefixed, as text that looks like numbers draws a warning.
        x = x.assign(**{name: "_" + column.fillna("") for name, column in texts.items()})
        return x, np.searchsorted(classes, y.tolist()) if classes else y.to_numpy(float)

    return len(classes), {split: encoded(*data) for split, data in splits.items()}


def as_categories(splits: dict[str, tuple[Any, Any]]) -> dict[str, tuple[Any, Any]]:
    """With text as categories, coded alike in every split. Unseen ones become the first."""
    train = splits["train"][0]
    kinds = {name: dtype.kind for name, dtype in getattr(train, "dtypes", {}).items()}
    coded = {name: train[name].astype("category") for name, kind in kinds.items() if kind == "O"}

    def recoded(column: Any, known: Any) -> Any:
        return column.where(column.isin(known.categories), known.categories[0]).astype(known)

    def converted(x: Any) -> Any:
        if x is train:
            return x.assign(**coded)
        return x.assign(**{name: recoded(x[name], like.dtype) for name, like in coded.items()})

    return {split: (converted(x), y) for split, (x, y) in splits.items()} if coded else splits


def fit_with_early_stopping(
    model: Any, splits: dict[str, tuple[Any, Any]], monitor: str = "val_loss"
) -> None:
    import keras

    stop = keras.callbacks.EarlyStopping(monitor, patience=50, restore_best_weights=True)
    model.fit(*splits["train"], validation_data=splits["valid"], callbacks=[stop], verbose=0)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |", flush=True)
