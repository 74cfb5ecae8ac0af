"""Records the peers' test losses on real tables, as the JSON file that other benchmarks read.

Each library is stopped early on the validation rows. The harder peers get those rows to train on
too: LightGBM and CatBoost as the mean of five folds, and LightGBM tuned by random trials.
The folds are random, so they do not suit a table in time order.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import boosters
import numpy as np
import pandas as pd
from measuring import as_categories, loss_of, read_encoded, read_table

FOLDS, TRIALS = 5, 50
Splits = dict[str, tuple[Any, np.ndarray]]


def read_for_peers(folder: Path, name: str) -> tuple[int, Splits]:
    """With dates as seconds, and text as categories."""
    dates, (classes, splits) = (
        read_table(folder, name)[0].get("dates", []),
        read_encoded(folder, name),
    )

    def in_seconds(x: Any) -> Any:
        return x.assign(**{date: x[date].astype("datetime64[s]").astype("int64") for date in dates})

    return classes, as_categories({split: (in_seconds(x), y) for split, (x, y) in splits.items()})


def joined(splits: Splits) -> boosters.Data:
    x, y = zip(splits["train"], splits["valid"], strict=True)
    return pd.concat(x), np.concatenate(y)


def _fit(library: str, settings: boosters.Settings) -> boosters.Fit:
    rate = None if library == "catboost" else 0.05
    return boosters.PEERS[library](dataclasses.replace(settings, learning_rate=rate))


def stopped(library: str, settings: boosters.Settings, splits: Splits) -> np.ndarray:
    return _fit(library, settings)(splits["train"], splits["valid"]).predict(splits["test"][0])


def bagged(library: str, settings: boosters.Settings, splits: Splits) -> np.ndarray:
    (x, y), fit = joined(splits), _fit(library, settings)
    folds = np.random.default_rng(0).permutation(len(y)) % FOLDS
    sides = ([(x[rows], y[rows]) for rows in (folds != k, folds == k)] for k in range(FOLDS))
    return np.mean([fit(*pair).predict(splits["test"][0]) for pair in sides], axis=0)


def tuned(library: str, settings: boosters.Settings, splits: Splits) -> np.ndarray:
    """The best trial on the validation rows, fitted again on both for a tenth more rounds."""
    rng, trials = np.random.default_rng(0), []

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    for _ in range(TRIALS):
        own = dataclasses.replace(
            settings, leaves=round(between(4, 256)), learning_rate=between(0.02, 0.2)
        )
        more = {
            "min_data_in_leaf": round(between(1, 100)),
            "lambda_l2": between(0.01, 30),
            "feature_fraction": rng.uniform(0.4, 1),
            "bagging_fraction": rng.uniform(0.6, 1),
            "bagging_freq": 1,
            "extra_trees": rng.random() < 0.25,
            "cat_smooth": between(1, 100),
        }
        fitted, (x, y) = (
            boosters.lightgbm(own, **more)(splits["train"], splits["valid"]),
            splits["valid"],
        )
        trials.append(
            (loss_of(y, fitted.predict(x), settings.classes), fitted.num_rounds, own, more)
        )
    _, rounds, own, more = min(trials, key=lambda trial: trial[0])
    refit = boosters.lightgbm(dataclasses.replace(own, trees=round(1.1 * rounds)), **more)
    return refit(joined(splits), None).predict(splits["test"][0])


PEERS: dict[str, Callable[[str, boosters.Settings, Splits], np.ndarray]] = {
    "xgboost": stopped,
    "lightgbm": stopped,
    "catboost": stopped,
    "lightgbm bagged": bagged,
    "catboost bagged": bagged,
    "lightgbm tuned": tuned,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("output", type=Path, help="a JSON file; what it holds already is kept")
    parser.add_argument("--tables", nargs="+", help="by default, all")
    parser.add_argument("--peers", nargs="+", default=list(PEERS)[:3], choices=PEERS)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    recorded = json.loads(args.output.read_text()) if args.output.exists() else {}
    described = json.loads((args.data / "datasets.json").read_text())
    for name in args.tables or [info["name"] for info in described]:
        classes, splits = read_for_peers(args.data, name)
        settings = boosters.Settings(
            2000, None, None, None, classes=classes, stops_early=True, threads=args.threads
        )
        for peer in (peer for peer in args.peers if peer not in recorded.setdefault(name, {})):
            predictions = PEERS[peer](peer.split()[0], settings, splits)
            recorded[name][peer] = float(f"{loss_of(splits['test'][1], predictions, classes):.5g}")
            args.output.write_text(json.dumps(recorded, indent=1) + "\n")
        print(name, recorded[name], flush=True)


if __name__ == "__main__":
    main()
