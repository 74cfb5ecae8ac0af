"""What each task of a parameter-server test cluster runs."""

import os
import sys
import time
import traceback
from pathlib import Path

import clusters
import keras
import numpy as np
import scipy.sparse
import tensorflow as tf
from support import Classifier, Estimator, QuantileRegressor, Ranker, Regressor
from worker_scenarios import (
    Place,
    batched,
    coarse,
    lifetimes,
    lookup_in_front,
    outcome,
    queries,
    table,
)

import tf_boosted as tfbt
from tf_boosted.training.servers.exchange import Exchange

# Every batch holds all of the rows, so a layer has the same rows whoever reads them.
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@scenario
def named_columns(place):
    x, y = table()
    weights = np.arange(len(y)) % 3 / 2
    model = place.make(Classifier, None, 1800, num_trees=2, metrics=lambda: ["accuracy"])
    data = batched(dict(x.fillna("")), y, weights, size=len(y))
    return outcome(model, data, class_weight={"rare": 2}, validation_data=(x, y), on=x)


@scenario
def sparse_arrays(place):
    x, y = coarse(24_000)  # More than the learner loads at once.
    features = {
        "s": scipy.sparse.csr_matrix(np.maximum(x, 0)),
        "w": np.arange(len(y)) % 4,
        "o": x[:, 0],
    }
    model = place.make(
        Regressor, None, 2 * len(y), num_trees=1, weight_column_name="w", offset_column_name="o"
    )
    return outcome(model, features, y, batch_size=len(y))


@scenario
def dataset_from_function(place):
    x, y = coarse()
    data = place.strategy.distribute_datasets_from_function(
        lambda context: batched(x, y > 0, size=600).repeat()
    )
    return outcome(place.make(Classifier, None, 1200, num_trees=2), data, steps_per_epoch=4, on=x)


@scenario
def text(place):
    x, y = coarse()
    notes = {"note": [f"Level{a:.0f}, level{a:.0f} side{b > 0}" for a, b in x[:, :2] + [2, 0]]}
    model = place.make(Regressor, None, 1200, num_trees=1, text_features=["note"])
    return outcome(model, notes, y, batch_size=len(y))


@scenario
def preprocessing(place):
    x, y = table()
    model = place.make(Classifier, None, 1200, num_trees=1, **lookup_in_front())
    return outcome(model, batched(dict(x.fillna("")), y, size=len(y)), on=x)


@scenario
def quantiles(place):
    x, y = coarse()
    model = place.make(QuantileRegressor, None, 1200, quantiles=[0.2, 0.9], num_trees=2)
    return outcome(model, batched(x, y, np.arange(600) % 3, size=600), on=x)


@scenario
def failure_times(place):
    x, y = lifetimes()
    model = place.make(Estimator, None, 1200, head=tfbt.heads.AFTHead(), num_trees=1)
    return outcome(model, batched(x, y, size=600), on=x)


@scenario
def a_flat_loss_behind_a_modifier(place):
    x, y = coarse()
    settings = {"logits_modifier_function": lambda logits, x: logits + x[:, 3:], "num_trees": 2}
    model = place.make(Regressor, None, 1200, loss="huber", **settings)
    return outcome(model, batched(x, y, np.arange(600) % 3, size=600), on=x)


@scenario
def several_targets_and_their_cross_terms(place):
    x, y = coarse()
    settings = {"multi_class_strategy": "full_hessian", "num_trees": 1}
    model = place.make(Regressor, None, 1200, loss="mean_absolute_error", **settings)
    return outcome(model, x, np.c_[y, x[:, 3] + y / 3], batch_size=600)


def errors(place):
    x, y = coarse()
    late = batched(x, y, size=600).repeat(12).concatenate(batched(x, y * np.nan, size=600))
    cases = {
        "label": lambda: place.make(Regressor, None, 4800, center_bias=False).fit(late, verbose=0),
        "memory": lambda: place.make(Regressor).fit(x, y),
        "ranker": lambda: place.make(Ranker, None, 600, query_column="query").fit(*queries()),
        "network": lambda: place.make(tfbt.DNNBoostedTreeCombinedRegressor).fit(x, y),
        "generator": lambda: place.make(Regressor, None, 600).fit(iter([(x, y)])),
    }
    found = {}
    for name, case in cases.items():
        try:
            case()
        except (ValueError, TypeError) as error:
            found[name] = str(error)
    return found


def stamps(place):
    """The counts that are collected after a retried contribution, and after a stale one."""
    exchange = Exchange(place.strategy, 2)

    def contribute(slot, stamp, count):
        exchange.contribute(tf.constant(slot), stamp, [np.ones(3), np.float64(1), np.int64(count)])
        return [found.num_examples for found in exchange.collect(2)]

    exchange.publish({})
    old, _ = exchange.read({})
    counts = [contribute(0, old, 10), contribute(0, old, 11)]
    exchange.publish({})
    new, _ = exchange.read({})
    return [*counts, contribute(1, old, 12), contribute(0, new, 13)]


def losing_a_worker(place):
    """On a cluster, asks the test to kill a worker, which it does while a layer is being summed."""
    x, y = coarse()

    def ask(step, logs):
        if model.num_rounds == 1:
            (place.folder / "kill").touch()

    def wait(step, logs):
        while model.num_rounds == 2 and place.size > 1 and not (place.folder / "dead").exists():
            time.sleep(0.05)

    model = place.make(Regressor, None, 600 * 40, num_trees=4, center_bias=False)
    callback = keras.callbacks.LambdaCallback(on_train_batch_begin=ask, on_train_batch_end=wait)
    return outcome(model, batched(x, y, size=600).repeat(), callbacks=[callback], on=x)


def main(folder):
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type != "chief":
        os.environ["GRPC_FAIL_FAST"] = "use_caller"
        tf.distribute.Server(
            resolver.cluster_spec(), resolver.task_type, resolver.task_id, "grpc"
        ).join()
    strategy = tf.distribute.experimental.ParameterServerStrategy(resolver)
    place, results = Place(strategy, Path(folder), size=2), {}
    for run in (*SCENARIOS.values(), errors, stamps, losing_a_worker):
        try:
            results[run.__name__] = run(place)
            print(run.__name__, "done at", round(time.process_time()), "s of CPU time", flush=True)
        except Exception:  # The other scenarios can still run.
            results[run.__name__] = traceback.format_exc()
    clusters.report(folder, results)


if __name__ == "__main__":
    main(*sys.argv[1:])
