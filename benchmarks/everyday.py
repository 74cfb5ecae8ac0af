"""Times the fit that most people run: a real table, with validation and early stopping.

The libraries take turns in one process, from the DataFrame, and times are medians.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import json
import math
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import boosters
import numpy as np
from measuring import as_categories, loss_of, print_table, processor, read_encoded

EQUAL = boosters.Settings(300, None, 31, None, 0.05, metric=True)
DEFAULTS = boosters.Settings(
    2000, None, None, None, None, stops_early=True, own_defaults=True, clocked=True
)


class Timed(NamedTuple):
    fitted: boosters.Fitted
    seconds: float
    round_ends: np.ndarray  # In seconds from the start.
    loss: float


def take_turns(fits: list[boosters.Fit], splits: Any, classes: int, repeats: int) -> list[Timed]:
    runs: list[list[tuple[boosters.Fitted, float, np.ndarray]]] = [[] for _ in fits]
    for _ in range(repeats):
        for fit, own in zip(fits, runs, strict=True):
            start = time.perf_counter()
            fitted = fit(splits["train"], splits["valid"])
            own.append((fitted, time.perf_counter() - start, np.subtract(fitted.round_ends, start)))
    x, y = splits["test"]
    return [
        Timed(
            fitted[0],
            statistics.median(seconds),
            np.median(ends, axis=0),
            loss_of(y, fitted[0].predict(x), classes),
        )
        for fitted, seconds, ends in (zip(*own, strict=True) for own in runs)
    ]


def equal_work(splits: Any, classes: int, repeats: int) -> list[float]:
    settings = dataclasses.replace(EQUAL, classes=classes)
    own = functools.partial(boosters.tf_boosted, min_examples_per_leaf=20)
    fits = [library(settings) for library in (own, boosters.lightgbm, boosters.xgboost)]
    ours, lightgbm, xgboost = take_turns(fits, splits, classes, repeats)
    speed_up = min(lightgbm.seconds, xgboost.seconds) / ours.seconds
    return [ours.seconds, lightgbm.seconds, xgboost.seconds, speed_up, ours.loss / lightgbm.loss]


def at_defaults(splits: Any, classes: int, repeats: int) -> list[float]:
    settings = dataclasses.replace(DEFAULTS, classes=classes)
    slow = dataclasses.replace(settings, learning_rate=0.05)
    fits = [boosters.tf_boosted(settings), boosters.lightgbm(slow)]
    ours, peer = take_turns(fits, splits, classes, repeats)
    (x, y), kept = splits["test"], ours.fitted.num_rounds
    rounds = np.unique(np.geomspace(1, kept, 200).round().astype(int)).tolist()
    losses = ((n, loss_of(y, ours.fitted.predict(x, num_trees=n), classes)) for n in rounds)
    reached = next((ours.round_ends[n - 1] for n, loss in losses if loss <= peer.loss), math.inf)
    at_best = peer.round_ends[peer.fitted.num_rounds - 1]
    return [ours.seconds, peer.seconds, ours.loss / peer.loss, reached, at_best]


def plain_tables(folder: Path) -> list[str]:
    """Those with two classes or one number to predict, and neither dates nor free text."""
    return [
        info["name"]
        for info in json.loads((folder / "datasets.json").read_text())
        if info["task"] in ("binary", "regression") and not (info.get("dates") or info.get("text"))
    ]


def _figure(value: float, digits: int) -> str:
    return f"{value:.{digits}f}" if value < math.inf else "never"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--defaults", action="store_true", help="in place of equal work")
    args = parser.parse_args()
    labels, rows = [], []
    for name in args.tables or plain_tables(args.data):
        classes, splits = read_encoded(args.data, name)
        compare = at_defaults if args.defaults else equal_work
        labels.append([name, f"{len(splits['train'][1]):,}"])
        rows.append(compare(as_categories(splits), classes, args.repeats))
    means = np.exp(np.log(rows).mean(axis=0)).tolist()
    if args.defaults:
        header = ["Loss ratio", "We reach its loss, s", "It does, s"]
        digits, means = (2, 2, 3, 2, 2), means[:3]
    else:
        header, digits = ["XGBoost, s", "Faster by", "Loss ratio"], (2, 2, 2, 2, 3)
    print(processor())
    print_table(
        ["Table", "Rows", "Ours, s", "LightGBM, s", *header],
        [
            [*label, *map(_figure, row, digits)]
            for label, row in zip([*labels, ["geometric mean", ""]], [*rows, means], strict=True)
        ],
    )


if __name__ == "__main__":
    main()
