"""MultiWorkerMirroredStrategy, with real processes, against the same scenarios in one."""

import functools
import os
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from clusters import Cluster
from support import run_python
from worker_scenarios import SCENARIOS, Place, coarse

STREAMS = [name for name in SCENARIOS if name.startswith("stream")]
INEXACT = ["interleaved_shards", "built_in_network", "blended_network", "own_network", "errors"]
EXACT = [name for name in SCENARIOS if name not in STREAMS + INEXACT]
JOBS = {2: {"worker": 2}, 3: {"chief": 1, "worker": 2}}
# Collectives are slow, so most run on one of the clusters. The larger has a chief with no rows.
ON_TWO = ["bare_fit_of_sorted_rows", "cross_validated", "accurate_preset", "counted_collectives"]
ON_TWO += ["sampled_copies", "outputs_of_two_scales", "quantiles", "common_arrays", "files"]
ON_THREE = [*(name for name in EXACT if name not in ON_TWO), "blended_network"]
SIZE_FOR = dict.fromkeys(ON_TWO, 2) | dict.fromkeys(ON_THREE, 3)


def for_size(size, names):
    is_all = os.environ.get("TF_BOOSTED_TEST_ALL") and size == 2
    return [name for name in names if is_all or SIZE_FOR.get(name, size) == size]


@pytest.fixture(scope="module")
def backups(tmp_path_factory):
    """A folder in which a cluster has lost a worker in the middle of its fourth tree."""
    folder = tmp_path_factory.mktemp("two")
    with Cluster(JOBS[2], "worker_scenarios.py", folder, "dying") as cluster:
        assert cluster.wait("worker1") == -signal.SIGKILL, cluster.log("worker1")[-4000:]
        assert cluster.processes["worker0"].wait(60) != 0
        assert "UNAVAILABLE" in cluster.log("worker0").upper()
    return folder


@pytest.fixture(scope="module")
def results(backups, tmp_path_factory):
    """By the number of workers and the scenario, a result for each worker."""

    @functools.cache
    def of_cluster(size):
        folder = backups if size == 2 else tmp_path_factory.mktemp("three")
        extra = ["resumed", "unbroken", "interrupted_stream"] if size == 2 else []
        names = for_size(size, [*SCENARIOS, *extra])
        with Cluster(JOBS[size], "worker_scenarios.py", folder, *names) as cluster:
            return [cluster.results(task) for task in cluster.processes]

    @functools.cache
    def of(size, name):
        if size == 1:
            return [
                SCENARIOS[name](Place(tf.distribute.get_strategy(), tmp_path_factory.mktemp("one")))
            ]
        found = [worker[name] for worker in of_cluster(size)]
        if failures := [result for result in found if isinstance(result, str)]:
            pytest.fail("\n".join(failures), pytrace=False)
        return found

    return of


def assert_same_arrays(first, second):
    for name, array in first["arrays"].items():
        assert array.tobytes() == second["arrays"][name].tobytes(), name


def assert_workers_agree(workers):
    for worker in workers[1:]:
        assert_same_arrays(workers[0], worker)
        np.testing.assert_equal(worker["history"], workers[0]["history"])


def assert_close_history(found, alone):
    assert list(found["history"]) == list(alone["history"])
    for name, values in alone["history"].items():
        np.testing.assert_allclose(found["history"][name], values, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(("name", "size"), [(n, s) for s in JOBS for n in for_size(s, EXACT)])
def test_in_memory_any_number_of_workers_gives_the_same_bytes(results, name, size):
    (alone,), workers = results(1, name), results(size, name)
    assert len(alone["arrays"]["nodes"]) > 5
    assert_workers_agree(workers)
    assert_same_arrays(workers[0], alone)
    assert_close_history(workers[0], alone)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("name", [*STREAMS, "own_network"])
def test_streaming_agrees_given_the_same_rows_in_each_layer(results, name, size):
    (alone,), workers = results(1, name), results(size, name)
    assert len(alone["arrays"]["nodes"]) > 5
    assert_workers_agree(workers)
    np.testing.assert_allclose(workers[0]["predictions"], alone["predictions"], atol=1e-5)
    assert_close_history(workers[0], alone)


@pytest.mark.parametrize("size", [2, 3])
def test_merged_cuts_lose_nothing(results, size):
    (alone,), workers = results(1, "interleaved_shards"), results(size, "interleaved_shards")
    assert_workers_agree(workers)
    assert workers[0]["loss"] == pytest.approx(alone["loss"], rel=0.002)


@pytest.mark.parametrize("size", [2, 3])
def test_the_built_in_network_trains_on_uneven_shards(results, size):
    (alone,), workers = results(1, "built_in_network"), results(size, "built_in_network")
    assert_workers_agree(workers)
    for worker in workers:
        np.testing.assert_array_equal(worker["predictions"], workers[0]["predictions"])
    assert workers[0]["history"]["loss"][-1] == pytest.approx(alone["history"]["loss"][-1], rel=0.1)


def test_a_blended_network_is_that_of_one_process(results):
    (alone,), workers = results(1, "blended_network"), results(3, "blended_network")
    assert_workers_agree(workers)
    np.testing.assert_allclose(workers[0]["predictions"], alone["predictions"], atol=1e-3)


def test_a_tree_takes_a_collective_for_each_layer_and_three_more(results):
    assert results(2, "counted_collectives")[0]["collectives"] == 4 + 3  # Sample, grid and loss.


def test_only_the_chief_writes_files(results, backups):
    chief, other = results(2, "files")
    assert (chief["files"], other["files"]) == (["backup", "log.csv", "model.keras"], [])
    loaded = keras.saving.load_model(backups / "files0/model.keras")
    np.testing.assert_array_equal(loaded.predict(coarse()[0]), chief["predictions"])


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize(
    ("case", "parts"),
    [
        ("label", ["ValueError", "y must be finite, but row 5"]),
        ("late label", ["ValueError", "y must be finite, but row 5"]),
        ("evaluated label", ["ValueError", "y must be finite, but row 5"]),
        ("columns", ["ValueError", "disagree on the columns", "'e'"]),
        ("kind", ["ValueError", "disagree on column 'a'"]),
        ("setting", ["ValueError", "disagree on l2: worker 0 has 1.0"]),
        ("trees", ["ValueError", "disagree on the number of trees"]),
        ("callback", ["KeyError", "from a callback"]),
        ("extra call", ["out of step"]),
        ("rate", ["different trees"]),
        ("cache", ["cannot keep its files in '/proc'"]),
        ("no rows", ["x has no rows"]),
        ("endless", ["never ends"]),
        ("unseeded", ["shuffled without a seed"]),
    ],
)
def test_one_workers_fault_is_an_error_on_all(results, case, parts, size):
    for worker in results(size, "errors"):
        assert all(part in worker[case] for part in parts), worker[case]


def test_after_a_worker_is_killed_a_restart_ends_as_an_unbroken_run(results):
    resumed, unbroken = results(2, "resumed"), results(2, "unbroken")
    assert_workers_agree(resumed)
    assert resumed[0]["history"]["loss"] == unbroken[0]["history"]["loss"][3:]
    assert_same_arrays(resumed[0], unbroken[0])


def test_a_stream_resumes_in_the_middle_of_a_layer(results):
    for worker in results(2, "interrupted_stream"):
        assert worker["resumed"]["history"]["loss"] == worker["unbroken"]["history"]["loss"][7:]
        assert_same_arrays(worker["resumed"], worker["unbroken"])


def test_mirrored_replicas_give_the_model_of_one(tmp_path):
    code = """
        import pathlib, sys
        import numpy as np, tensorflow as tf
        cpu = tf.config.list_physical_devices("CPU")[0]
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        from worker_scenarios import SCENARIOS, Place, Regressor, batched, coarse, outcome

        def distributed(place):
            x, y = coarse()
            data = place.strategy.experimental_distribute_dataset(batched(x, y, size=200).repeat())
            return outcome(place.make(Regressor, None, 400), data, steps_per_epoch=3, on=x)

        strategies = (
            tf.distribute.get_strategy(),
            tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]),
        )
        for run in [distributed, *map(SCENARIOS.get, sys.argv[2:])]:
            alone, mirrored = (run(Place(s, pathlib.Path(sys.argv[1]))) for s in strategies)
            np.testing.assert_equal(mirrored, alone)
            print("same")
    """
    names = ["early_stopping", "dataset_from_function", "own_network"]
    assert run_python(code, tmp_path, *names).split() == ["same"] * 4
