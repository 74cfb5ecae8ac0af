"""Trains one model on two worker processes of this machine: python examples/local_cluster.py

Run without TF_CONFIG, it starts a copy of itself for each worker. On a real cluster, run it on
each machine with that machine's TF_CONFIG.
"""

import json
import os
import socket
import subprocess
import sys


def work() -> None:
    import keras
    import numpy as np
    import tensorflow as tf

    import tf_boosted as tfbt

    def table(num_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        x = np.random.default_rng(seed).standard_normal((num_rows, 8))
        return x, x[:, 0] + x[:, 1] * x[:, 2] > 0

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    index = strategy.cluster_resolver.task_id
    x, y = table(20_000, seed=index)  # Each worker makes, or reads, only its own rows.
    with strategy.scope():
        model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=30, learning_rate=0.3)
        model.compile(metrics=[keras.metrics.BinaryAccuracy()])
    model.fit(x, y, verbose=0)
    _, accuracy = model.evaluate(*table(5000, seed=100 + index), verbose=0)
    if index == 0:
        print(f"Test accuracy {accuracy:.3f}")


def start_cluster() -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (one, two)]}
    workers = []
    try:
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            environment = {**os.environ, "TF_CONFIG": config}
            command = [sys.executable, __file__]
            workers.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
        for worker in workers:
            print(worker.communicate(timeout=600)[0].decode(), end="")
            if worker.returncode:
                sys.exit("A worker failed.")
    finally:
        for worker in workers:
            worker.kill()


if "TF_CONFIG" in os.environ:
    work()
else:
    start_cluster()
