"""How much memory streaming adds to a process, for streams of different lengths."""

from __future__ import annotations

import argparse
import time

from measuring import generated, in_new_process, log_loss, print_table, watch_memory

COLUMNS, BATCH_ROWS = 28, 50_000


def measure(num_rows: int, examples_per_layer: int) -> list[str]:
    import tensorflow as tf

    import tf_boosted as tfbt

    dataset = tf.data.Dataset.from_generator(
        lambda: (generated(BATCH_ROWS, COLUMNS, 2 + i) for i in range(num_rows // BATCH_ROWS)),
        output_signature=(tf.TensorSpec([None, COLUMNS]), tf.TensorSpec([None], tf.int32)),
    )
    added_memory, start = watch_memory(), time.perf_counter()
    model = tfbt.GradientBoostedDecisionTreeClassifier(None, examples_per_layer)
    for x, y in dataset:
        model.train_on_batch(x, y)
    seconds, memory = time.perf_counter() - start, added_memory()
    x, y = generated(100_000, COLUMNS, 1)
    loss = log_loss(y, model.predict(x))
    return [
        f"{num_rows:,}",
        str(model.num_rounds),
        f"{seconds:.1f}",
        f"{memory:.0f}",
        f"{loss:.4f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--examples-per-layer", type=int, default=100_000)
    args = parser.parse_args()
    rows = [in_new_process(measure, count, args.examples_per_layer) for count in args.rows]
    print_table(["Rows", "Trees", "Seconds", "Peak MB added", "Test loss"], rows)


if __name__ == "__main__":
    main()
