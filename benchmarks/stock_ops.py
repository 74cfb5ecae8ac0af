"""Times the default SavedModel, of stock ops, beside LightGBM's `predict` on real tables.

Ours has 300 trees at its defaults, and LightGBM as many trees of as many leaves. The last row is
LightGBM's own model of adult, imported. Each runtime is given rows that are ready for it: tensors,
or a matrix with categories as codes. An empty signature with the same inputs shows what a call
costs. The runtimes take turns, and the table gives each one's median.

A second table gives the cost of exporting and loading 2,000 trees of 128 leaves on 200 columns.
"""

from __future__ import annotations

import argparse
import functools
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lightgbm as lgb
import numpy as np
import tensorflow as tf
from measuring import (
    as_categories,
    generated,
    in_new_process,
    print_table,
    processor,
    read_encoded,
    watch_memory,
)

import tf_boosted as tfbt

TREES, ROWS = 300, 10_000


def as_codes(frame: Any) -> np.ndarray:
    coded = {name: frame[name].cat.codes for name in frame.select_dtypes("category")}
    return frame.assign(**coded).to_numpy(np.float64)


def peer_of(train: tuple[Any, np.ndarray], classes: int, leaves: int) -> lgb.Booster:
    """With several classes, a round has a tree for each."""
    trees_a_round = classes if classes > 2 else 1
    objective = "multiclass" if classes > 2 else "binary"
    settings = {"objective": objective, "num_class": trees_a_round, "num_leaves": leaves}
    return lgb.train(settings | {"verbose": -1}, lgb.Dataset(*train), round(TREES / trees_a_round))


def signatures_of(model: Any, x: Any, folder: Path) -> tuple[list[Any], dict[str, tf.Tensor]]:
    """Its export and an empty one, loaded, and the rows as their inputs."""
    model.export(folder / "trees", verbose=False)
    inputs = json.loads((folder / "trees/assets.extra/columns.json").read_text())
    feeds = {i["input"]: tf.constant(x[i["column"]].tolist(), i["dtype"]) for i in inputs}
    specs = [tf.TensorSpec([None], tensor.dtype, name) for name, tensor in feeds.items()]
    empty = tf.function(lambda *_: {"predictions": tf.zeros([1, 1])}).get_concrete_function(*specs)
    tf.saved_model.save(tf.Module(), folder / "empty", empty)
    return [tf.saved_model.load(folder / name) for name in ("trees", "empty")], feeds


def call(loaded: Any, feeds: dict[str, tf.Tensor]) -> np.ndarray:
    return loaded.signatures["serving_default"](**feeds)["predictions"].numpy()


def median_ms(jobs: Sequence[Callable[[], Any]], turns: int, calls: int) -> list[float]:
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(turns):
        for job, own in zip(jobs, times, strict=True):
            job()  # Warms the caches, and outlasts the last runtime's spinning threads.
            for _ in range(calls):
                start = time.perf_counter()
                job()
                own.append(time.perf_counter() - start)
    return [float(np.median(own)) * 1e3 for own in times]


def compare(model: Any, peer: lgb.Booster, x: Any, codes: np.ndarray, args: Any) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        loaded, feeds = signatures_of(model, x, Path(folder))
    error = abs(call(loaded[0], feeds) - model.predict(x)).max()
    jobs = [lambda: call(loaded[0], feeds), lambda: peer.predict(codes, num_threads=args.threads)]
    ours, theirs = median_ms(jobs, args.repeats, 1)
    row = {name: tensor[:1] for name, tensor in feeds.items()}
    one, empty = median_ms([functools.partial(call, e, row) for e in loaded], 20 * args.repeats, 4)
    times = f"{ours:.0f} {theirs:.0f} {ours / theirs:.2f} {one:.2f} {empty:.2f} {error:.0e}"
    return times.split()


def large_export(folder: str) -> list[str]:
    """In a process of its own, so that the memory is its own."""
    import keras

    model = keras.saving.load_model(f"{folder}/large.keras")
    x, added, start = generated(ROWS, 200, 1)[0], watch_memory(), time.perf_counter()
    model.export(f"{folder}/large", verbose=False)
    written = time.perf_counter()
    loaded = tf.saved_model.load(f"{folder}/large")
    seconds = written - start, time.perf_counter() - written
    call(loaded, {f"c{at}": tf.constant(column) for at, column in enumerate(x.T)})
    return [*(f"{part:.1f}" for part in seconds), f"{added():.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--large-trees", type=int, default=2000)
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(args.threads)
    tf.config.threading.set_inter_op_parallelism_threads(args.threads)
    rows, imported = [], []
    for name in ("adult", "flights", "covertype"):
        classes, splits = read_encoded(args.data, name)
        model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=TREES)
        model.fit(*splits["train"], verbose=0)
        x, train = splits["train"][0][:ROWS], as_categories(splits)["train"]
        leaves = round(np.mean([len({*tree}) for tree in model.predict_leaf_index(train[0]).T[1:]]))
        peer, codes = peer_of(train, classes, leaves), as_codes(train[0][:ROWS])
        rows.append([name, str(leaves), *compare(model, peer, x, codes, args)])
        if name == "adult":
            found = compare(tfbt.from_lightgbm(peer), peer, x, codes, args)
            imported.append(["adult, imported", str(leaves), *found])
    print(f"{processor()}; {args.threads} threads. Times are in ms.")
    header = ["Table", "Leaves", f"{ROWS:,} rows", "LightGBM", "Ratio", "1 row", "Empty signature"]
    print_table([*header, "Largest difference"], rows + imported)

    x, y = generated(20_000, 200, 0)
    model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=args.large_trees, max_leaves=128)
    model.fit({f"c{at}": column for at, column in enumerate(x.T)}, y, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/large.keras")
        print()
        header = ["Export, s", "Load, s", f"Memory added, with a call on {ROWS:,} rows, MB"]
        print_table(header, [in_new_process(large_export, folder)])


if __name__ == "__main__":
    main()
