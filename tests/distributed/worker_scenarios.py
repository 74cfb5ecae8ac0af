"""What the workers of a test cluster run. The tests run the same scenarios alone, to compare."""

import dataclasses
import os
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import clusters
import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse
import tensorflow as tf
from spilling import in_batches, lower_limits
from support import Classifier, Estimator, QuantileRegressor, Ranker, Regressor, arrays_of, numeric

import tf_boosted as tfbt

SMALL = {"num_trees": 3, "max_tree_depth": 3, "learning_rate": 0.3}
SCENARIOS = {}


@dataclasses.dataclass
class Place:
    strategy: tf.distribute.Strategy
    folder: Path
    rank: int = 0
    size: int = 1

    def make(self, kind, *arguments, metrics=list, loss=None, **settings):
        with self.strategy.scope():
            model = kind(*arguments, **{**SMALL, **settings})
            model.compile(loss=loss, metrics=metrics())
        return model

    def rows(self, count):
        """Uneven shards. Of three workers, the chief has nothing."""
        edges = {1: [0, 1], 2: [0, 0.8, 1], 3: [0, 0, 0.3, 1]}[self.size]
        return slice(int(edges[self.rank] * count), int(edges[self.rank + 1] * count))

    def own(self, *arrays):
        return [array[self.rows(len(array))] for array in arrays]


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def coarse(rows=600, seed=0):
    """So few distinct values that any number of workers finds the same cuts."""
    x, target = numeric(rows, seed=seed)
    return np.round(np.clip(x, -2, 2) * 4) / 4, target


def table(rows=600):
    """Only the last rows have one of the classes, one of the towns, and any value of `late`."""
    x, target = coarse(rows)
    last = np.arange(rows) >= rows - 40
    frame = pd.DataFrame(x, columns=list("abcd"))
    frame["town"] = np.where(last, "Kobe", np.where(x[:, 3] > 0, "Lima", "Oslo"))
    frame["late"] = pd.Series(np.where(x[:, 1] > 0, "up", "down")).where(last, None)
    return frame, np.where(last, "rare", np.where(target > 0, "high", "low"))


def queries(count=60):
    x, target = coarse(count * 10)
    frame = pd.DataFrame(x, columns=list("abcd")).assign(query=np.arange(len(x)) // 10)
    return frame, np.digitize(target, [-1, 0, 1])


def outcome(model, x, *data, on=None, **arguments):
    history = model.fit(x, *data, verbose=0, **arguments).history
    predictions = model.predict(x if on is None else on)
    return {"arrays": arrays_of(model), "history": history, "predictions": predictions}


def batched(*arrays, size=100):
    return tf.data.Dataset.from_tensor_slices(arrays).batch(size)


@scenario
def common_arrays(place):
    x, target = coarse(50_000)  # Enough for 16-bit statistics.
    return outcome(place.make(Classifier, subsample=0.8), x, target > 0)


@scenario
def leaf_wise_with_noise_and_sampling(place):
    x, target = coarse(20_000)
    options = {"max_leaves": 12, "max_tree_depth": 6, "subsample": 0.5, "num_trees": 12}
    model = place.make(Regressor, sampling_method="gradient", **options)
    return outcome(model, *place.own(x, target), on=x)


@scenario
def uneven_shards(place):
    x, y = table()
    model = place.make(Classifier, multi_class_strategy="full_hessian")
    weights = np.linspace(0.5, 3, len(y))
    own = place.own(x, y, weights)
    return outcome(model, *own[:2], sample_weight=own[2], class_weight="balanced", on=x)


def lifetimes():
    x, target = coarse()
    return x, np.c_[np.ceil(np.exp(target / 2) * 3), x[:, 3] < 1]


@scenario
def cox_with_ties_across_workers(place):
    x, y = lifetimes()
    model = place.make(Estimator, head=tfbt.heads.CoxHead(), metrics=lambda: ["concordance"])
    return outcome(model, *place.own(x, y), validation_data=tuple(place.own(x, y)), on=x)


@scenario
def failure_times(place):
    x, y = lifetimes()
    return outcome(place.make(Estimator, head=tfbt.heads.AFTHead()), *place.own(x, y), on=x)


@scenario
def calibrated_normal(place):
    x, y = coarse()
    model = place.make(Estimator, head=tfbt.heads.NormalHead())
    found = outcome(model, *place.own(x, y), on=x)
    model.calibrate(*place.own(x, y))
    return found | {"arrays": arrays_of(model)}


def lookup_in_front():
    inputs = {"a": keras.Input((), name="a"), "town": keras.Input((), dtype="string", name="town")}
    outputs = {
        "a": keras.layers.Normalization(None, 1.0, 4.0)(inputs["a"]),
        "town": keras.layers.StringLookup(vocabulary=["Kobe", "Lima"])(inputs["town"]),
    }
    return {"preprocessing": keras.Model(inputs, outputs), "categorical_features": ["town"]}


@scenario
def preprocessing(place):
    x, y = table()
    return outcome(place.make(Classifier, **lookup_in_front()), *place.own(x, y), on=x)


@scenario
def cached_shards_of_a_generator(place):
    x, y = visits()
    x, folder = x.drop(columns="note"), place.folder / "cache"
    with pytest.MonkeyPatch.context() as monkeypatch:
        lower_limits(monkeypatch)
        model = place.make(Regressor, subsample=0.8)
        found = outcome(model, in_batches(*place.own(x, y), size=70), cache=folder, on=x)
    name = f"training-{place.rank}-of-{place.size}.bins" if place.size > 1 else "training.bins"
    assert (folder / name).exists() == bool(len(place.own(y)[0]))
    return found


@scenario
def a_common_arrow_dataset(place):
    x, y = numeric(1500)  # Of many values, so the cuts depend on each row being read once.
    frame = pd.DataFrame(x, columns=list("abcd"))
    dataset = pa.dataset.dataset(pa.Table.from_pandas(frame.assign(y=y)).to_batches(400))
    return outcome(place.make(Regressor), dataset, "y", validation_data=dataset, on=frame)


@scenario
def counted_collectives(place):
    model = place.make(Classifier, max_tree_depth=4, num_trees=8, learning_rate=0.01)
    team, (x, y), counts = model._fitter.run.team, numeric(50_000), []

    def count(epoch, logs):
        counts.append(getattr(team, "num_collectives", 0))

    callback = keras.callbacks.History()  # Of a kind that is known never to stop a worker.
    callback.on_epoch_end = count
    found = outcome(model, x, y > 0, callbacks=[callback])
    # A round in which the sampling's level or the rounding's grid moves takes another.
    return found | {"collectives": int(np.diff(counts).min())}


@scenario
def many_categories(place):
    """Most occur twice, on different workers, and so are kept only if counts are added."""
    ids = np.r_[np.arange(1200), np.arange(1100)[::-1]]
    x, y = pd.DataFrame({"id": ids.astype(str), "a": ids % 7}), np.sin(ids) + ids % 7
    return outcome(place.make(Regressor, categorical_features=["id"]), *place.own(x, y), on=x)


@scenario
def sparse_columns(place):
    x, y = coarse()
    x[:-30, 3] = 0
    x, rows = scipy.sparse.csr_matrix(np.maximum(x, 0)), place.rows(len(y))
    return outcome(place.make(Regressor, growing_mode="layer_by_layer"), x[rows], y[rows], on=x)


@scenario
def quantiles(place):
    x, y = coarse(5000)
    return outcome(place.make(QuantileRegressor, quantiles=[0.1, 0.9]), *place.own(x, y), on=x)


@scenario
def keras_loss(place):
    x, y = coarse()
    return outcome(place.make(Regressor, loss="huber"), *place.own(x, y), on=x)


@scenario
def auto_sharded_dataset(place):
    x, y = coarse(601)
    return outcome(place.make(Regressor), batched(x, y).shuffle(7, seed=1), on=x)


@scenario
def dataset_from_function(place):
    x, y = table()

    def own(context):
        features, labels = place.own(x.fillna(""), y)
        return (
            batched({name: features[name].to_numpy(x[name].to_numpy().dtype) for name in x}, labels)
            if len(labels)
            else batched(dict(x.fillna("")), y).take(0)
        )

    dataset = place.strategy.distribute_datasets_from_function(own)
    return outcome(place.make(Classifier), dataset, on=x)


@scenario
def ranking(place):
    x, y = queries()
    model = place.make(Ranker, query_column="query")
    data = batched(dict(x), y, size=64)
    return outcome(model, data, validation_data=(x, y), on=x)


@scenario
def early_stopping(place):
    x, target = coarse()
    held_x, held_target = coarse(200, seed=1)
    model = place.make(
        Classifier,
        metrics=lambda: [
            keras.metrics.AUC(name="auc"),
            keras.metrics.F1Score(threshold=0.5),
            "acc",
        ],
        num_trees=50,
        learning_rate=1.5,
    )
    stop = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    validation = tuple(place.own(held_x, held_target > 0))
    with place.strategy.scope():
        found = outcome(model, x, target > 0, validation_data=validation, callbacks=[stop])
        found["history"]["final"] = model.evaluate(held_x, held_target > 0, verbose=0)[:2]
    return found


def visits(rows=900):
    """In time order, with groups, a category of many values, and text."""
    (x, y), at = coarse(rows), np.arange(rows)
    frame = pd.DataFrame(x, columns=list("abcd")).assign(
        when=pd.Timestamp("2024-01-01", tz="Europe/Oslo") + pd.to_timedelta(at // 9, "D"),
        who=[f"p{i}" for i in at * 7 % 50],
        shop=[f"s{i}" for i in at * 11 % 60],
        note=[f"Word{i % 5}, word{i % 7}" for i in at],
    )
    return frame, y + 4 * (at * 11 % 60 % 3) + (at % 7 == 2)


# Every round on every fold costs collectives, so these keep the rounds few and shallow.
BARE = {"num_trees": None, "text_features": ["note"], "learning_rate": 0.8, "max_tree_depth": 2}


def bare(place, left_out, **settings):
    x, y = visits()
    model = place.make(Regressor, **BARE, **settings)
    return outcome(
        model, *place.own(x.drop(columns=left_out), y), validation_split=0.2 * bool(settings), on=x
    )


@scenario
def bare_fit(place):
    return bare(place, ["when"])


@scenario
def bare_fit_of_sorted_rows(place):
    return bare(place, [])


@scenario
def bare_fit_by_time_and_group(place):
    return bare(place, [], time_column="when", group_column="who")


@scenario
def accurate_preset(place):
    x, y = coarse()
    model = place.make(Regressor, preset="accurate", num_trees=2, max_tree_depth=2)
    return outcome(model, *place.own(x, y + x[:, 0] * x[:, 1]), on=x)


@scenario
def cross_validated(place):
    x, y = visits()
    model = place.make(Regressor, **BARE, group_column="who")
    found = tfbt.cross_validate(model, *place.own(x.drop(columns="when"), y), 3)
    return {"arrays": arrays_of(found.model), "history": found.scores}


@scenario
def sampled_copies(place):
    x, target = coarse()
    model = place.make(Classifier, metrics=lambda: ["auc", "average_precision"], subsample=0.5)
    return outcome(model, *place.own(np.sign(x), target > 0), on=np.sign(x))


@scenario
def oversampled_ids(place):
    x, target = coarse(3000)
    ids = np.random.default_rng(0).integers(0, 3000, 3000)
    frame = pd.DataFrame(x, columns=list("abcd")).assign(id=[f"k{i}" for i in ids])
    rows = np.r_[:3000, np.tile(np.flatnonzero(target > 3), 5)]
    return outcome(place.make(Classifier), *place.own(frame.iloc[rows], target[rows] > 3), on=frame)


@scenario
def outputs_of_two_scales(place):
    x, target = coarse()
    return outcome(place.make(Regressor), *place.own(x, np.c_[1e4 * target, x[:, 3] ** 2]), on=x)


@scenario
def stopped_by_one_worker(place):
    model = place.make(Regressor, num_trees=20)

    def stop(epoch, logs):
        model.stop_training = epoch == 1 and place.rank == place.size - 1

    return outcome(model, *coarse(), callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=stop)])


@scenario
def stream_of_arrays(place):
    model = place.make(Regressor, None, 400, metrics=lambda: ["mae"], num_trees=2)
    return outcome(model, *coarse(), batch_size=200)


@scenario
def stream_of_a_dataset(place):
    x, y = table()
    model = place.make(Classifier, None, 600, num_trees=2, max_tree_depth=2)
    return outcome(model, batched(dict(x.fillna("")), y, size=300), on=x)


@scenario
def stream_of_uneven_shards(place):
    x, y = coarse()
    model = place.make(Regressor, None, 600, num_trees=2, max_tree_depth=2)
    dataset = place.strategy.distribute_datasets_from_function(
        lambda context: batched(*place.own(x, y), size=250)
    )
    found = outcome(model, dataset, on=x)
    return {**found, "history": {}}  # The last batches of an epoch differ.


@scenario
def stream_of_single_steps(place):
    x, y = coarse()
    model = place.make(Regressor, None, 1200, num_trees=1, max_tree_depth=2)
    losses = []
    while not losses or not model.stop_training:
        losses.append(model.train_on_batch(*place.own(x, y)))
    return {
        "arrays": arrays_of(model),
        "history": {"loss": losses},
        "predictions": model.predict(x),
    }


@scenario
def stream_of_queries(place):
    model = place.make(Ranker, None, 600, query_column="query", num_trees=1)
    return outcome(model, *queries(), batch_size=300)


@scenario
def many_values(place):
    """More rows than the sketches sample, in shards that divide the sample's blocks."""
    x, target = numeric(150_000)
    x, y, weights = place.own(x, target, np.arange(len(x)) % 5 + 0.5)
    return outcome(place.make(Regressor), x, y, sample_weight=weights, on=numeric()[0])


@scenario
def interleaved_shards(place):
    """So that the sketches see the rows in another order, and the cuts differ."""
    x, target = numeric(100_000)
    y = target + np.random.default_rng(1).logistic(0, 2, len(x)) > 0
    model, rows = place.make(Classifier, num_trees=20), slice(place.rank, 50_000, place.size)
    found = outcome(model, x[rows], y[rows], on=x[:10])
    return {**found, "loss": model.evaluate(x[50_000:], y[50_000:], verbose=0)}


@scenario
def growth_options(place):
    x, y = table()
    options = {"max_leaves": 6, "max_tree_depth": None, "dropout_probability": 0.3}
    model = place.make(Classifier, multi_class_strategy="tree_per_class", **options)
    return outcome(model, *place.own(x, y), on=x)


@scenario
def continued_from_a_file(place):
    x, y = coarse()
    sets = tf.ragged.constant([["a", "b", "c"][: 1 + row % 3] for row in range(len(y))])
    x, y = {"x": x, "sets": sets}, y + np.arange(len(y)) % 3
    model, path = place.make(Regressor), place.folder / f"continued{place.rank}.keras"
    model.fit(batched(x, y), verbose=0)
    model.save(path)
    with place.strategy.scope():
        model = keras.saving.load_model(path)
    model.num_trees += 1
    return outcome(model, batched(x, y), on=x)


@scenario
def built_in_network(place):
    x, y = table()
    model = place.make(tfbt.DNNBoostedTreeCombinedClassifier, dnn_hidden_units=[8])
    return outcome(model, *place.own(x, y), epochs=2, batch_size=200, on=x)


@scenario
def blended_network(place):
    x, y = coarse(6000)  # Enough for a single fold.
    model = place.make(tfbt.DNNBoostedTreeCombinedRegressor, max_tree_depth=2)
    return outcome(model, *place.own(x, y), epochs=2, on=x)


@scenario
def own_network(place):
    keras.utils.set_random_seed(place.rank)
    with place.strategy.scope():
        dnn = keras.Sequential([keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
        dnn.build((None, 4))
        optimizer = keras.optimizers.SGD(0.05, momentum=0.5)
    model = place.make(
        tfbt.DNNBoostedTreeCombinedRegressor,
        dnn=dnn,
        dnn_optimizer=optimizer,
        tree_examples_per_layer=600,
        num_trees=1,
    )
    return outcome(model, *coarse(), epochs=2, batch_size=200)


@scenario
def files(place):
    folder = place.folder / f"files{place.rank}"
    folder.mkdir()
    callbacks = [
        keras.callbacks.ModelCheckpoint(folder / "model.keras"),
        keras.callbacks.CSVLogger(folder / "log.csv"),
        keras.callbacks.BackupAndRestore(folder / "backup", delete_checkpoint=False),
    ]
    found = outcome(place.make(Regressor), *coarse(), callbacks=callbacks)
    return {**found, "files": sorted(path.name for path in folder.iterdir())}


@scenario
def errors(place):
    """In each case only the last worker is at fault."""
    odd, (x, y) = place.rank == place.size - 1, coarse()
    frame, bad = pd.DataFrame(x, columns=list("abcd")), np.where(np.arange(600) == 5, np.nan, y)

    def fail(epoch, logs):
        if odd:
            raise KeyError("from a callback")

    def late_bad_label():
        yield from [(x, y)] * 9
        yield x, bad if odd else y

    def fit(*data, stream=None, callback=None, **settings):
        callbacks = callback and keras.callbacks.LambdaCallback(on_epoch_end=callback)
        place.make(Regressor, None, stream, **settings).fit(*data, verbose=0, callbacks=callbacks)

    def change_rate():
        schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 + 0.1 * odd)
        place.make(Regressor).fit(x, y, verbose=0, callbacks=[schedule])

    trained = place.make(Regressor, num_trees=1)
    trained.fit(x, y, verbose=0)
    cases = {
        "label": lambda: fit(x, bad if odd else y),
        "late label": lambda: fit(late_bad_label(), stream=600 * place.size),
        "evaluated label": lambda: trained.evaluate(x, bad if odd else y, verbose=0),
        "columns": lambda: fit(frame.rename(columns={"a": "e"}) if odd else frame, y),
        "kind": lambda: fit(frame.assign(a="text") if odd else frame, y),
        "setting": lambda: fit(x, y, l2=1.0 + odd),
        "trees": lambda: fit(x, y, num_trees=2 + odd),
        "callback": lambda: fit(x, y, callback=fail),
        "extra call": lambda: fit(
            x, y, callback=lambda *_: odd and trained.evaluate(x, y, verbose=0)
        ),
        "rate": change_rate,
        "cache": lambda: place.make(Regressor).fit(x, y, cache="/proc" if odd else place.folder),
        "no rows": lambda: fit(x[:0], y[:0]),
        "endless": lambda: fit(batched(x, y).repeat()),
        "unseeded": lambda: fit(batched(x, y).shuffle(6)),
    }
    found = {}
    tf.random.set_seed(None)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The dataset is shuffled")
        for name, case in cases.items():
            try:
                case()
            except Exception as error:
                found[name] = f"{type(error).__name__}: {error}"
    return found


class DyingTeam:
    """Stands between the learner and its team, to kill the process between two layers."""

    def __init__(self, team, model):
        self.team, self.model, self.layers = team, model, 0
        self.collective, team._collective = team._collective, self.sum_or_die

    def sum_or_die(self, kind, array):
        self.layers += self.model.num_rounds == 3 and np.size(array) > 256
        if self.layers == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return self.collective(kind, array)


def backed_up(place, name, examples_per_layer=None, dies=False):
    model = place.make(Regressor, None, examples_per_layer, num_trees=6, subsample=0.8)
    if dies and place.rank == 1:
        DyingTeam(model._fitter.run.team, model)
    backup = keras.callbacks.BackupAndRestore(place.folder / name)
    return outcome(model, *numeric(2000), callbacks=[backup], batch_size=1000)


def interrupted_stream(place):
    """An exception in the middle of a layer, and then a new model that resumes from the backup."""

    def fit(name, fail_at=None):
        def fail(epoch, logs):
            if epoch == fail_at:
                raise InterruptedError

        model = place.make(Regressor, None, 900, num_trees=2, max_tree_depth=2)
        callbacks = [
            keras.callbacks.BackupAndRestore(place.folder / name),
            keras.callbacks.LambdaCallback(on_epoch_begin=fail),
        ]
        return outcome(model, *numeric(600), callbacks=callbacks, batch_size=300)

    try:
        fit("stream", fail_at=7)
    except InterruptedError:
        return {"resumed": fit("stream"), "unbroken": fit("other stream")}


def main(folder, *names):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    jobs = strategy.cluster_resolver.cluster_spec().as_dict()
    tasks = [f"{job}{index}" for job in sorted(jobs) for index in range(len(jobs[job]))]
    place = Place(strategy, Path(folder), tasks.index(clusters.own_task()), len(tasks))
    runs = {
        **SCENARIOS,
        "dying": lambda place: backed_up(place, "backup", dies=True),
        "resumed": lambda place: backed_up(place, "backup"),
        "unbroken": lambda place: backed_up(place, "other backup"),
        "interrupted_stream": interrupted_stream,
    }
    results = {}
    for name in names:
        try:
            results[name] = runs[name](place)
            print(name, "done at", round(time.process_time()), "s of CPU time", flush=True)
        except tf.errors.OpError:
            raise
        except Exception:  # The other scenarios can still run.
            results[name] = traceback.format_exc()
    clusters.report(folder, results)


if __name__ == "__main__":
    main(*sys.argv[1:])
