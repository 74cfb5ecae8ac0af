"""How much each setting gains when it alone is tuned.

Every trial stops early on the validation rows, which also choose among the values and the default.
The figures are the chosen trial's test loss over the default's, as a mean over the seeds.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from everyday import plain_tables
from measuring import fit_with_early_stopping, loss_of, print_table, read_encoded

import tf_boosted as tfbt

TRIED: dict[str, list[Any]] = {
    "max_leaves": [6, 16, 128],
    "learning_rate": [0.02],
    "feature_fraction_per_level": [0.3, 0.6],
    "l2": [10.0, 100.0],
    "min_examples_per_leaf": [10, 50],
    "subsample": [0.6],
    "split_noise": [0.0, 3.0],
}


def losses(classes: int, splits: Any, **settings: Any) -> list[float]:
    """On the validation rows, and on the test rows."""
    kind = "Classifier" if classes else "Regressor"
    model = getattr(tfbt, f"GradientBoostedDecisionTree{kind}")(num_trees=5000, **settings)
    fit_with_early_stopping(model, splits)
    return [loss_of(y, model.predict(x), classes) for x, y in (splits["valid"], splits["test"])]


def ratios(classes: int, splits: Any, seed: int) -> list[float]:
    default = losses(classes, splits, seed=seed)
    chosen = (
        min(default, *(losses(classes, splits, seed=seed, **{name: value}) for value in values))
        for name, values in TRIED.items()
    )
    return [test / default[1] for _, test in chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    found = []
    for name in args.tables or plain_tables(args.data):
        table = read_encoded(args.data, name)
        found.append(np.mean([ratios(*table, seed) for seed in args.seeds], axis=0))
        print(name, found[-1].round(3), flush=True)
    rows = [
        [f"`{name}`", ", ".join(f"{value:g}" for value in values)]
        + [f"{figure:.3f}" for figure in (np.exp(np.log(own).mean()), own.min(), own.max())]
        for (name, values), own in zip(TRIED.items(), np.transpose(found), strict=True)
    ]
    header = ["Setting", "Values tried", "Geometric mean", "Best table", "Worst table"]
    print_table(header, sorted(rows, key=lambda row: row[2]))


if __name__ == "__main__":
    main()
