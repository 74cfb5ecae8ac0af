"""Test loss on real tables, straight from the DataFrame, with no tuning.

One fit stops early on the validation rows, as the peers did for their recorded losses. The other
is a bare `fit(x, y)` of the training and validation rows together.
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
import pandas as pd
from measuring import loss_of, print_table, read_encoded, read_table

BARE = boosters.Settings(None, None, None, None, None, own_defaults=True)
STOPPED = dataclasses.replace(BARE, trees=2000, stops_early=True)
_LARGE_LEADS = ("letter", "covertype", "flights")  # They would flatter the mean.


def measure(settings: boosters.Settings, splits: Any, **options: Any) -> tuple[float, int, float]:
    """Test log loss or RMSE, the number of rounds kept, and the seconds taken."""
    fit, (train, valid) = (
        boosters.tf_boosted(settings, **options),
        map(splits.get, ("train", "valid")),
    )
    if not settings.stops_early:
        train, valid = (pd.concat([train[0], valid[0]]), np.r_[train[1], valid[1]]), None
    start = time.perf_counter()
    fitted = fit(train, valid)
    seconds, (x, y) = time.perf_counter() - start, splits["test"]
    return loss_of(y, fitted.predict(x), settings.classes), fitted.num_rounds, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    recorded = json.loads((args.data / "peer_losses.json").read_text())
    rows, kinds = [], dict[str, list[list[float]]]()
    for name in args.tables or recorded:
        info, (classes, splits) = read_table(args.data, name)[0], read_encoded(args.data, name)
        fits = [dataclasses.replace(s, classes=classes) for s in (STOPPED, BARE)]
        found = [
            [measure(fit, splits, seed=seed, text_features=info.get("text")) for fit in fits]
            for seed in args.seeds
        ]
        losses, (_, trees, seconds) = np.mean(found, axis=0)[:, 0], np.median(found, axis=0).T
        best = min(recorded[name], key=recorded[name].get)
        ratios = [*losses / recorded[name][best], seconds[1] / seconds[0]]
        stopped, bare = (
            [f"{ratios[k]:.3f}", f"{trees[k]:.0f}", f"{seconds[k]:.2f}"] for k in (0, 1)
        )
        rows.append([name, best, *stopped, *bare, f"{ratios[2]:.1f}"])
        if not (info.get("text") or name in _LARGE_LEADS):
            kinds.setdefault("dated" if info.get("dates") else "plain", []).append(ratios)
    for kind, each in kinds.items():
        early, alone, longer = np.exp(np.log(each).mean(axis=0))
        means = [f"{early:.3f}", "", "", f"{alone:.3f}", "", "", f"{longer:.1f}"]
        rows.append([f"geometric mean, {len(each)} {kind}", "", *means])
    header = ["Stopped early", "Trees", "Seconds", "Bare", "Trees", "Seconds", "Times as long"]
    print_table(["Table", "Best peer", *header], rows)


if __name__ == "__main__":
    main()
