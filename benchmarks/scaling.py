"""One worker against two, each with one thread and only its own rows. Linux only.

python benchmarks/scaling.py [--rows 8000000] [--columns 28] [--trees 100]
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import socket
import time
from typing import Any

import numpy as np
from measuring import generated, print_table, watch_memory

PARTS = 2  # The table is made in so many parts, so that every cluster has the same rows.
TIME_LIMIT = 3600


def work(addresses: list[str], rank: int, options: argparse.Namespace) -> dict[str, float]:
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
    import keras
    import tensorflow as tf

    import tf_boosted as tfbt

    alone = len(addresses) == 1
    strategy = (
        tf.distribute.get_strategy() if alone else tf.distribute.MultiWorkerMirroredStrategy()
    )
    seeds = range(rank, PARTS, len(addresses))
    parts = (generated(options.rows // PARTS, options.columns, seed) for seed in seeds)
    x, y = map(np.concatenate, zip(*parts, strict=True))
    with strategy.scope():
        model = tfbt.GradientBoostedDecisionTreeClassifier(
            num_trees=options.trees, max_tree_depth=6, learning_rate=0.1, subsample=1.0
        )
    team: Any = model._fitter.run.team
    traffic: list[tuple[int, int]] = []

    def note(*_: Any) -> None:
        traffic.append((0, 0) if alone else (team.bytes_sent, team.num_collectives))

    meter = keras.callbacks.LambdaCallback(on_train_begin=note, on_train_end=note)
    team.count(0)  # So that all start together.
    added, start = watch_memory(), time.perf_counter()
    model.fit(x, y, verbose=0, callbacks=[meter])
    seconds, megabytes = time.perf_counter() - start, added()
    sent, collectives = np.subtract(traffic[1], traffic[0]) / model.num_rounds
    loss = model.evaluate(*generated(min(options.rows, 500_000), options.columns, PARTS), verbose=0)
    return {"s": seconds, "MB": megabytes, "sent": sent, "collectives": collectives, "loss": loss}


def measure(size: int, options: argparse.Namespace) -> dict[str, float]:
    """The largest of each figure over the workers."""
    held = [socket.create_server(("127.0.0.1", 0)) for _ in range(size)]
    addresses = [f"127.0.0.1:{free.getsockname()[1]}" for free in held]
    for free in held:
        free.close()
    with multiprocessing.get_context("spawn").Pool(size) as pool:
        jobs = [(addresses, rank, options) for rank in range(size)]
        found = pool.starmap_async(work, jobs, chunksize=1).get(TIME_LIMIT)
    return {name: max(worker[name] for worker in found) for name in found[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--columns", type=int, default=28)
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args()
    found = {size: measure(size, options) for size in (1, 2)}
    header = ["Workers", "fit, s", "Speed-up", "Memory added by each, MB"]
    header += ["Sent by each per tree, MB", "Collectives per tree", "Test log loss"]
    rows = [
        [
            str(size),
            f"{own['s']:.1f}",
            f"{found[1]['s'] / own['s']:.2f}",
            f"{own['MB']:.0f}",
            f"{own['sent'] / 1e6:.2f}",
            f"{own['collectives']:.0f}",
            f"{own['loss']:.5f}",
        ]
        for size, own in found.items()
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
