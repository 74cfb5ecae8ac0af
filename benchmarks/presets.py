"""Test loss and time of the presets and the combined models, beside the default and the peers.

Each model gets the training and validation rows together, and no other argument. Losses are over
the best early-stopped peer's, and times over that of one early-stopped fit of our trees.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import time
from pathlib import Path
from typing import Any

import accuracy
import boosters
import numpy as np
from measuring import loss_of, print_table, read_encoded, read_table
from peers import joined, read_for_peers

MODELS = {
    "trees": ("GradientBoostedDecisionTree", None),
    "trees, accurate": ("GradientBoostedDecisionTree", "accurate"),
    "combined": ("DNNBoostedTreeCombined", None),
    "combined, accurate": ("DNNBoostedTreeCombined", "accurate"),
}
CATBOOST = "catboost, default"
HARDER_PEERS = Path(__file__).with_name("harder_peers.json")  # From peers.py, for the plain tables.


def measure(folder: Path, name: str, kind: str, seed: int) -> tuple[float, float]:
    """The test loss, and the seconds taken."""
    import tf_boosted as tfbt

    classes, splits = (read_for_peers if kind == CATBOOST else read_encoded)(folder, name)
    (x, y), (x_test, y_test), start = joined(splits), splits["test"], time.perf_counter()
    if kind == CATBOOST:
        model: Any = boosters.catboost(dataclasses.replace(accuracy.BARE, classes=classes))(
            (x, y), None
        )
    else:
        prefix, preset = MODELS[kind]
        model = getattr(tfbt, prefix + ("Classifier" if classes else "Regressor"))(
            preset=preset, seed=seed
        )
        model.fit(x, y, verbose=0)
    seconds = time.perf_counter() - start
    return loss_of(y_test, model.predict(x_test), classes), seconds


def _ratios(args: argparse.Namespace, name: str, best: float) -> tuple[np.ndarray, np.ndarray]:
    """For each model the loss, then the seconds, then the seconds over an early-stopped fit's."""
    classes, splits = read_encoded(args.data, name)
    stopped, found, units = dataclasses.replace(accuracy.STOPPED, classes=classes), [], []
    for seed in args.seeds:
        units.append(accuracy.measure(stopped, splits, seed=seed)[2])
        once = found[0] if found else None  # CatBoost has no other seeds here.
        found.append(
            [
                once[at] if once and kind == CATBOOST else measure(args.data, name, kind, seed)
                for at, kind in enumerate(args.models)
            ]
        )
    losses, seconds = np.mean(found, axis=0)[:, 0], np.median(found, axis=0)[:, 1]
    return losses / best, np.array([seconds, seconds / np.median(units)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--models", nargs="+", default=[*MODELS, CATBOOST])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    recorded = json.loads((args.data / "peer_losses.json").read_text())
    harder = json.loads(HARDER_PEERS.read_text())
    peers, kinds = list(next(iter(harder.values()))), dict[str, list[Any]]()
    print_table(["Table", *args.models, *peers], [])
    dated = [name for name in recorded if read_table(args.data, name)[0].get("dates")]
    plain = [name for name in harder if name in recorded] or sorted(recorded.keys() - dated)
    for name in args.tables or [*plain, *dated]:
        best = min(recorded[name].values())
        losses, times = _ratios(args, name, best)
        losses = np.r_[losses, [harder.get(name, {}).get(peer, np.nan) / best for peer in peers]]
        print("| " + " | ".join([name, *(f"{loss:.3f}" for loss in losses)]) + " |", flush=True)
        kinds.setdefault("dated" if name in dated else "plain", []).append((losses, *times))
    for kind, found in kinds.items():
        losses, seconds, longer = (
            np.exp(np.log(each).mean(0)) for each in zip(*found, strict=True)
        )
        worst, blanks = np.max([each[0] for each in found], axis=0), [""] * len(peers)
        rows = [
            ["geometric mean", *(f"{loss:.3f}" for loss in losses)],
            ["worst", *(f"{loss:.3f}" for loss in worst)],
            ["seconds", *(f"{value:.1f}" for value in seconds), *blanks],
            ["times an early-stopped fit", *(f"{value:.1f}" for value in longer), *blanks],
        ]
        print()
        print_table([f"{len(found)} {kind} tables", *args.models, *peers], rows)


if __name__ == "__main__":
    main()
