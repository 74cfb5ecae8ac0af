"""Test loss of a network alone, trees alone, and trees boosted on that network, at the defaults."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import keras
import numpy as np
from measuring import log_loss, print_table, read_table

import tf_boosted as tfbt


def measure(folder: Path, name: str) -> list[str]:
    info, splits = read_table(folder, name)
    (x, y), classes = splits["test"], info["classes"]
    kind = "Classifier" if classes else "Regressor"

    def trained(prefix: str) -> Any:
        model = getattr(tfbt, prefix + kind)(num_trees=1000)
        stop = keras.callbacks.EarlyStopping(patience=50, restore_best_weights=True)
        model.fit(*splits["train"], validation_data=splits["valid"], callbacks=[stop], verbose=0)
        return model

    def loss(predictions: np.ndarray) -> float:
        if classes:
            return log_loss(np.searchsorted(classes, y.tolist()), predictions)
        return float(np.sqrt(np.mean((predictions - y.to_numpy()) ** 2)))

    both, trees = trained("DNNBoostedTreeCombined"), trained("GradientBoostedDecisionTree")
    predictions = both.predict(x, num_trees=0), trees.predict(x), both.predict(x)
    return [name, *(f"{loss(found):.4f}" for found in predictions)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--tables", nargs="+", default=["adult", "covertype", "sarcos"])
    args = parser.parse_args()
    print_table(
        ["Table", "Network", "Trees", "Both"], [measure(args.data, name) for name in args.tables]
    )


if __name__ == "__main__":
    main()
