"""Test loss on real tables, straight from the DataFrame, with no tuning.

With early stopping, the peers' losses are the recorded ones, and XGBoost runs only for its time.
A bare fit has no validation data and no tree count, and its peers run at their own defaults.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import boosters
import numpy as np
from measuring import as_categories, loss_of, print_table, read_encoded

BARE = boosters.Settings(None, None, None, None, None, own_defaults=True)
STOPPED = dataclasses.replace(BARE, trees=2000, stops_early=True)


def measure(library: Any, settings: boosters.Settings, splits: Any) -> tuple[float, int, float]:
    """Test log loss or RMSE, the number of rounds kept, and the seconds taken."""
    fit, start = library(settings), time.perf_counter()
    fitted = fit(splits["train"], splits["valid"] if settings.stops_early else None)
    seconds, (x, y) = time.perf_counter() - start, splits["test"]
    return loss_of(y, fitted.predict(x), settings.classes), fitted.num_rounds, seconds


def without_dates(splits: dict[str, tuple[Any, Any]]) -> dict[str, tuple[Any, Any]]:
    """The peers take a date only as a number."""
    dates = dict.fromkeys(splits["train"][0].select_dtypes("datetime"), "int64")
    return {split: (x.astype(dates), y) for split, (x, y) in splits.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--tables", nargs="+")
    args = parser.parse_args()
    recorded = json.loads((args.data / "peer_losses.json").read_text())
    rows, ratios, times = [], [], []
    for name in args.tables or recorded:
        classes, splits = read_encoded(args.data, name)
        splits = as_categories(splits)
        bare, stopped = (dataclasses.replace(s, classes=classes) for s in (BARE, STOPPED))
        loss, trees, seconds = measure(boosters.tf_boosted, stopped, splits)
        slow = dataclasses.replace(stopped, learning_rate=0.05)
        plain, peers = without_dates(splits), (boosters.xgboost, boosters.lightgbm)
        times.append([seconds, measure(boosters.xgboost, slow, plain)[2]])
        ours = measure(boosters.tf_boosted, bare, splits)[0]
        theirs = [measure(peer, bare, plain)[0] for peer in peers]
        best = min(recorded[name], key=recorded[name].get)
        ratios.append([loss / recorded[name][best], *(ours / other for other in theirs)])
        rows.append([name, f"{loss:.5g}", str(trees), best])
    rows.append(["geometric mean; total", "", "", ""])
    ratios.append(np.exp(np.log(ratios).mean(axis=0)))
    times.append(np.sum(times, axis=0))
    print_table(
        [
            *("Table", "Test loss", "Trees", "Best peer", "Over its loss"),
            *("Seconds", "XGBoost's", "Bare, over XGBoost", "over LightGBM"),
        ],
        [
            [*row, f"{r[0]:.3f}", f"{t[0]:.1f}", f"{t[1]:.1f}", f"{r[1]:.3f}", f"{r[2]:.3f}"]
            for row, r, t in zip(rows, ratios, times, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
