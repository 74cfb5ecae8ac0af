"""ParameterServerStrategy, with real processes, against the same scenarios in one."""

import time

import numpy as np
import pytest
import tensorflow as tf
from clusters import TIME_LIMIT, Cluster
from server_scenarios import SCENARIOS, losing_a_worker
from worker_scenarios import Place


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, deadline = tmp_path_factory.mktemp("servers"), time.monotonic() + TIME_LIMIT
    with Cluster({"chief": 1, "worker": 2, "ps": 1}, "server_scenarios.py", folder) as cluster:
        while not (folder / "kill").exists() and cluster.processes["chief0"].poll() is None:
            assert time.monotonic() < deadline, cluster.log("chief0")[-4000:]
            time.sleep(0.01)
        cluster.processes["worker1"].kill()
        cluster.wait("worker1")
        (folder / "dead").touch()
        found = cluster.results("chief0")

    def of(name):
        if isinstance(found[name], str):
            pytest.fail(found[name], pytrace=False)
        return found[name]

    return of


@pytest.mark.parametrize("run", [*SCENARIOS.values(), losing_a_worker], ids=lambda f: f.__name__)
def test_the_model_is_that_of_one_process(results, run, tmp_path):
    found, alone = results(run.__name__), run(Place(tf.distribute.get_strategy(), tmp_path))
    assert len(alone["arrays"]["nodes"]) > 5
    np.testing.assert_allclose(found["predictions"], alone["predictions"], atol=1e-5)
    # Each node's weight would show a batch that was counted twice, or not at all.
    for name in ("node_stats", "global_step"):
        np.testing.assert_allclose(found["arrays"][name], alone["arrays"][name], rtol=1e-5)
    assert list(found["history"]) == list(alone["history"])


@pytest.mark.parametrize("name", ["quantiles", "a_flat_loss_behind_a_modifier"])
def test_the_workers_log_the_loss_of_one_process(results, name, tmp_path):
    alone = SCENARIOS[name](Place(tf.distribute.get_strategy(), tmp_path))
    assert results(name)["history"]["loss"][-1] == pytest.approx(alone["history"]["loss"][-1])


def test_retried_and_stale_contributions_are_not_counted(results):
    assert results("stamps") == [[10], [11], [], [13]]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("label", "A worker refused its data: y has a missing"),
        ("memory", "Set examples_per_layer"),
        ("ranker", "A ranker cannot be trained"),
        ("network", "A combined model cannot"),
        ("generator", "arrays or a tf.data.Dataset"),
    ],
)
def test_what_cannot_be_trained_is_refused(results, case, message):
    assert message in results("errors")[case]
