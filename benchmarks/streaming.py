"""The speed of streaming for several sizes of batch, and its memory for streams of two lengths."""

from __future__ import annotations

import argparse
import time
from typing import Any, NamedTuple

import numpy as np
from measuring import generated, in_new_process, log_loss, print_table, processor, watch_memory

COLUMNS, BATCH_ROWS = 28, 50_000


class Work(NamedTuple):
    rows: int  # Every layer takes all of them.
    batch_rows: int
    trees: int
    texts: int = 0  # With any such columns, a batch is a dict.


WORKS = [
    Work(100_000, 100_000, 100),
    Work(2_000_000, 50_000, 8),
    Work(200_000, 8192, 25),
    Work(50_000, 1024, 15),
    Work(50_000, 4096, 15, texts=8),
]


def seconds_for(work: Work, streams: bool) -> tuple[float, float]:
    import tensorflow as tf

    import tf_boosted as tfbt

    def table(rows: int, seed: int) -> tuple[Any, np.ndarray]:
        x, y = generated(rows, COLUMNS, seed)
        if not work.texts:
            return x, y
        texts = np.char.add("c", (4 * x[:, : work.texts]).astype(int).astype(str))
        return {f"x{i}": v for i, v in enumerate([*texts.T, *x.T[work.texts :]])}, y

    dataset = tf.data.Dataset.from_tensor_slices(table(work.rows, 0)).batch(work.batch_rows).cache()
    dataset.reduce(0, lambda count, _: count + 1)
    model = tfbt.GradientBoostedDecisionTreeClassifier(
        None, work.rows if streams else None, num_trees=work.trees, max_tree_depth=6
    )
    start = time.perf_counter()
    model.fit(dataset, verbose=0)
    seconds, (x, y) = time.perf_counter() - start, table(100_000, 1)
    return seconds, log_loss(y, model.predict(x))


def memory_for(num_rows: int) -> list[str]:
    import tensorflow as tf

    import tf_boosted as tfbt

    dataset = tf.data.Dataset.from_generator(
        lambda: (generated(BATCH_ROWS, COLUMNS, 2 + i) for i in range(num_rows // BATCH_ROWS)),
        output_signature=(tf.TensorSpec([None, COLUMNS]), tf.TensorSpec([None], tf.int32)),
    )
    added_memory = watch_memory()
    model = tfbt.GradientBoostedDecisionTreeClassifier(None, 2 * BATCH_ROWS)
    for x, y in dataset:
        model.train_on_batch(x, y)
    return [f"{num_rows:,}", str(model.num_rounds), f"{added_memory():.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(processor())
    table = []
    for work in WORKS:
        runs = [
            [in_new_process(seconds_for, work, streams) for streams in (True, False)]
            for _ in range(args.repeats)
        ]
        (streamed, loss), (in_memory, other_loss) = np.median(runs, axis=0)
        sizes = (f"{size:,}" for size in work)
        table.append([*sizes, f"{streamed:.1f}", f"{in_memory:.2f}", f"{loss / other_loss:.3f}"])
    header = ["Rows", "Batch", "Trees", "Text columns", "Streaming, s", "In memory, s"]
    print_table([*header, "Loss ratio"], table)
    rows = [in_new_process(memory_for, count) for count in (2_000_000, 20_000_000)]
    print_table(["Rows", "Trees", "Peak MB added"], rows)


if __name__ == "__main__":
    main()
