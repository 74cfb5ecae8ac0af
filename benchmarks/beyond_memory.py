"""Times `fit` on rows from a generator, with and without a cache, beside arrays and XGBoost.

Every run grows 100 trees of depth 6 at a rate of 0.1, in a process of its own. Ours is otherwise at
its defaults, and XGBoost uses `ExtMemQuantileDMatrix`. The time that generating the rows takes is
left out for all. The runs of a case take turns, and the table gives each one's median.

In an "evicted" run, a thread keeps telling the system to drop the bins from its cache, so that each
pass reads them from the disk.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measuring import (
    generated,
    in_new_process,
    log_loss,
    peak_megabytes,
    print_table,
    processor,
    watch_memory,
)

BATCH_ROWS, TEST_ROWS = 100_000, 200_000
XGBOOST_BATCH_ROWS = 1_000_000  # A batch is one of its pages, and small pages slow it.


class Work(NamedTuple):
    way: str
    rows: int
    columns: int
    trees: int = 100


CASES = {
    "6M": [Work(way, 6_000_000, 30) for way in ("arrays", "generator", "cache")],
    "20M": [Work(way, 20_000_000, 28) for way in ("cache", "cache, all rows", "xgboost")],
    "100M": [Work("arrays", 10_000_000, 28), Work("cache", 100_000_000, 28)],
    "evicted": [Work("cache, evicted", 20_000_000, 28, 10)],
}


class Rows:
    """The same rows in batches of any size, and the time spent making them."""

    def __init__(self, work: Work) -> None:
        self.work, self.seconds = work, 0.0

    def batches(self, size: int = BATCH_ROWS) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for first in range(0, self.work.rows, size):
            start, count = time.perf_counter(), min(size, self.work.rows - first)
            x, y = np.empty((count, self.work.columns), np.float32), np.empty(count, np.int32)
            for at in range(0, count, BATCH_ROWS):
                part = slice(at, at + BATCH_ROWS)
                x[part], y[part] = generated(len(y[part]), self.work.columns, 1 + first + at)
            self.seconds += time.perf_counter() - start
            yield x, y


def keep_evicting(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        while True:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            time.sleep(0.02)


def ours(rows: Rows, folder: str, threads: int) -> Any:
    import keras
    import tensorflow as tf

    import tf_boosted as tfbt

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    way, settings = rows.work.way, {"max_tree_depth": 6, "learning_rate": 0.1}
    settings |= {"subsample": 1.0} if "all rows" in way else {}
    model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=rows.work.trees, **settings)
    data = next(rows.batches(rows.work.rows)) if way == "arrays" else (rows.batches(),)

    def train(on_first_round: Any) -> Any:
        def begin(logs: Any) -> None:
            if "evicted" in way:
                path = Path(folder, "training.bins")
                threading.Thread(target=keep_evicting, args=[path], daemon=True).start()
            on_first_round()

        callbacks = [keras.callbacks.LambdaCallback(on_train_begin=begin)]
        model.fit(*data, verbose=0, callbacks=callbacks, cache=folder if "cache" in way else None)
        return model.predict

    return train


def peer(rows: Rows, folder: str, threads: int) -> Any:
    import xgboost as xgb

    class Pages(xgb.DataIter):
        def reset(self) -> None:
            self.batches = rows.batches(XGBOOST_BATCH_ROWS)

        def next(self, input_data: Any) -> bool:
            if (batch := next(self.batches, None)) is not None:
                input_data(data=batch[0], label=batch[1])
            return batch is not None

    def train(on_first_round: Any) -> Any:
        pages = Pages(cache_prefix=os.path.join(folder, "pages"))
        pages.reset()
        matrix = xgb.ExtMemQuantileDMatrix(pages, nthread=threads)
        on_first_round()
        settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "nthread": threads}
        return xgb.train(settings, matrix, rows.work.trees).inplace_predict

    return train


def bytes_from_disk() -> int:
    fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(fields["read_bytes"])


def measure(work: Work, parent: str | None, threads: int) -> list[float]:
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        rows, marks = Rows(work), []
        train = (peer if work.way == "xgboost" else ours)(rows, folder, threads)
        added = watch_memory()

        def mark() -> None:
            marks.append((time.perf_counter() - rows.seconds, bytes_from_disk()))

        mark()
        predict = train(mark)
        mark()
        memory = added(), peak_megabytes()
    (start, _), (first_round, read_before), (end, read) = marks
    x, y = generated(TEST_ROWS, work.columns, 0)
    per_row = np.array([(end - start) * 1e9, read - read_before]) / work.rows / work.trees
    return [end - start, first_round - start, *per_row, *memory, log_loss(y, predict(x))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--folder", help="for the caches; 100M rows need 18 GB")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(f"{processor()}; {args.threads} threads.")
    table = []
    for works in map(CASES.__getitem__, args.cases):
        runs = [
            [in_new_process(measure, work, args.folder, args.threads) for work in works]
            for _ in range(args.repeats)
        ]
        for work, medians in zip(works, np.median(runs, axis=0), strict=True):
            digits = zip(medians, (1, 1, 1, 0, 0, 0, 4), strict=True)
            figures = [f"{value:,.{count}f}" for value, count in digits]
            table.append([f"{work.rows // 10**6}M x {work.columns}", work.way, *figures])
    header = ["Rows", "From", "fit, s", "Before the first tree, s", "ns a row and tree"]
    header += ["Bytes from disk a row and tree", "Added, MB", "Resident, MB", "Test log loss"]
    print_table(header, table)


if __name__ == "__main__":
    main()
