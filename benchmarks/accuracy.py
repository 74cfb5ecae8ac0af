"""Test loss on real tables, straight from the DataFrame, against the peers' recorded losses."""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
from measuring import log_loss, print_table, read_table

import tf_boosted as tfbt


def fit_with_early_stopping(
    model: Any, splits: dict[str, tuple[Any, Any]], monitor: str = "val_loss"
) -> float:
    """Returns the seconds that it took."""
    stop = keras.callbacks.EarlyStopping(monitor, patience=50, restore_best_weights=True)
    start = time.perf_counter()
    model.fit(*splits["train"], validation_data=splits["valid"], callbacks=[stop], verbose=0)
    return time.perf_counter() - start


def measure(folder: Path, name: str, **options: Any) -> tuple[float, int, float]:
    """Test log loss or RMSE, the number of trees kept, and the seconds taken."""
    info, splits = read_table(folder, name)
    classifies = info["classes"] is not None
    model = (
        tfbt.GradientBoostedDecisionTreeClassifier
        if classifies
        else tfbt.GradientBoostedDecisionTreeRegressor
    )(num_trees=2000, categorical_features=info["categorical"], **options)
    seconds = fit_with_early_stopping(model, splits)
    x, y = splits["test"]
    if classifies:
        loss = log_loss(np.searchsorted(model.label_keys, y.tolist()), model.predict(x))
    else:
        loss = float(np.sqrt(np.mean((model.predict(x)[:, 0] - y) ** 2)))
    return loss, model.num_rounds, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--tables", nargs="+")
    args = parser.parse_args()
    peers = json.loads((args.data / "peer_losses.json").read_text())
    libraries, rows, ratios = ["xgboost", "lightgbm", "catboost"], [], []
    for name in args.tables or peers:
        loss, trees, seconds = measure(args.data, name)
        ratios.append([loss / peers[name][library] for library in libraries])
        rows.append(
            [name, f"{loss:.5g}", *(f"{r:.3f}" for r in ratios[-1]), str(trees), f"{seconds:.1f}"]
        )
    means = np.exp(np.log(ratios).mean(axis=0))
    rows.append(["geometric mean", "", *(f"{mean:.3f}" for mean in means), "", ""])
    print_table(
        ["Table", "Test loss", *(f"Over {name}" for name in libraries), "Trees", "Seconds"], rows
    )


if __name__ == "__main__":
    main()
