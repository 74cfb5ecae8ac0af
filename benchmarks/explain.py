"""Times `explain` beside XGBoost's `pred_contribs`, on the same trees, rows and threads.

XGBoost trains each model and tf_boosted imports it. A time is a median, from array to values.
"""

from __future__ import annotations

import argparse
import time

import numpy as np
import tensorflow as tf
import xgboost
from measuring import generated, print_table

import tf_boosted as tfbt

SHAPES = {
    "Depth 3": {"max_depth": 3},
    "Depth 6": {"max_depth": 6},
    "Depth 10": {"max_depth": 10},
    "63 leaves, any depth": {"max_depth": 0, "max_leaves": 63, "grow_policy": "lossguide"},
}


def measure(shape: dict[str, object], args: argparse.Namespace) -> list[str]:
    settings = {"objective": "binary:logistic", "eta": 0.1, "nthread": args.threads, **shape}
    train = xgboost.DMatrix(*generated(args.training_rows, args.columns, 0))
    booster = xgboost.train(settings, train, args.trees)
    model, x = tfbt.from_xgboost(booster), generated(args.rows, args.columns, 1)[0]
    ours, theirs = [], []
    for _ in range(args.repeats):
        start = time.perf_counter()
        found = model.explain(x, interactions=args.interactions)
        ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        kind = "pred_interactions" if args.interactions else "pred_contribs"
        wanted = booster.predict(xgboost.DMatrix(x), **{kind: True})[:, :-1]
        theirs.append(time.perf_counter() - start)
    values = (found.interaction_values if args.interactions else found.values)[..., 0]
    wanted = wanted[:, :, :-1] if args.interactions else wanted
    own, other = np.median(ours), np.median(theirs)
    return [f"{own:.3f}", f"{other:.3f}", f"{other / own:.1f}", f"{abs(values - wanted).max():.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"rows": 2000, "training-rows": 100_000, "columns": 28, "trees": 100}
    for name, default in {**sizes, "threads": 2, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--interactions", action="store_true", help="time interaction values")
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(args.threads)
    print(f"{args.rows:,} x {args.columns}, {args.trees} trees, {args.threads} threads.")
    print_table(
        ["Trees", "tf_boosted, s", "XGBoost, s", "Ratio", "Largest difference"],
        [[name, *measure(shape, args)] for name, shape in SHAPES.items()],
    )


if __name__ == "__main__":
    main()
