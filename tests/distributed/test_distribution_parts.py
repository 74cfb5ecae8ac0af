"""The parts of distributed training and of reading data that need no cluster."""

import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import Ranker, Regressor, fitted, numeric
from worker_scenarios import batched, queries

from tf_boosted import LearnerConfig
from tf_boosted._native.booster import Booster
from tf_boosted.data.batches import streams
from tf_boosted.data.table import read_table
from tf_boosted.distribute.team import Team
from tf_boosted.features.inference import infer_schema
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.training.dataset import binning, copies


class Threads(Team):
    def __init__(self, rank, board, barrier):
        self.rank, self.size, self.board, self.barrier = rank, len(board), board, barrier

    def gather(self, value):
        self.board[self.rank] = value
        self.barrier.wait(60)
        values = list(self.board)
        self.barrier.wait(60)
        return values

    def sum(self, array):
        return np.sum(self.gather(np.asarray(array, float)), axis=0)


@given(
    st.integers(0, 99),
    st.lists(st.integers(0, 3000), min_size=2, max_size=2),
    st.floats(0.01, 0.99),
)
def test_pooled_statistics_are_those_of_all_rows(seed, edges, level):
    rng = np.random.default_rng(seed)
    values = (rng.standard_cauchy(3000) + 1e6 * (seed % 2)).round(seed % 4)
    weights = rng.integers(1, 5, 3000)

    def statistics(team, rows):
        own = values[rows]
        quantiles = team.quantile(own, level), team.quantile(own, level, weights[rows])
        return team.total(own), *quantiles, team.sample(own, 100).tolist()

    board, barrier = [None] * 3, threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        teams = [Threads(rank, board, barrier) for rank in range(3)]
        found = list(pool.map(statistics, teams, np.split(np.arange(3000), sorted(edges))))
    assert found == [statistics(Team(), slice(None))] * 3
    assert found[0][0] == pytest.approx(math.fsum(values), rel=1e-15)
    for quantile, rows in zip(found[0][1:3], (values, np.repeat(values, weights)), strict=True):
        assert quantile == np.quantile(rows, level, method="inverted_cdf")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda pending: pending[1:], "combined must have"),
        (lambda pending: pending * np.nan, "not finite"),
        (lambda pending: np.r_[np.inf, pending[1:]], "beyond float32"),
        (None, "waiting for a reduction"),
    ],
)
def test_a_paused_step_refuses_what_is_not_its_answer(answer, message, monkeypatch):
    def boost(booster, data, rate, reduce):
        arguments = {"dataset": data.id, "learning_rate": rate, "shared": True}
        paused = booster._run("boost", combined=[], **arguments)
        while not paused["pending_maxima"]:
            paused = booster._run("boost", combined=paused["pending"], **arguments)
        pending = paused["pending"]
        if answer is None:
            booster.accumulate(data)
        booster._run("boost", combined=answer(pending), **arguments)

    monkeypatch.setattr(Booster, "boost", boost)
    with pytest.raises(ValueError, match=message):  # With dropout, each round is a call of `boost`.
        fitted(Regressor(num_trees=1, dropout_probability=0.1), *numeric())


def endless_streams():
    x, y = numeric(50)
    return [itertools.repeat((x, y)), batched(x, y).repeat().filter(lambda *_: True)]


@pytest.mark.parametrize("index", range(2))
def test_an_endless_stream_is_refused_at_a_bound(index, monkeypatch):
    model = Regressor(num_trees=1)
    monkeypatch.setattr(streams, "MOST_BATCHES", 20)
    with pytest.raises(ValueError, match=r"not ended after 20 batches.*steps_per_epoch"):
        fitted(model, endless_streams()[index])
    fitted(model, endless_streams()[index], steps_per_epoch=30)
    with pytest.raises(ValueError, match=r"not ended after 20 batches.*Pass steps "):
        model.evaluate(endless_streams()[index], verbose=0)
    monkeypatch.setattr(streams, "memory_bytes", lambda: 9000)
    with pytest.raises(ValueError, match="after 4 batches, which would fill the memory"):
        fitted(Regressor(), endless_streams()[index])


@pytest.mark.filterwarnings("error::tf_boosted.BoostedTreesWarning")
def test_a_query_in_several_parts_is_reported_unless_it_is_put_together():
    x, y = queries()
    rows = tf.data.Dataset.from_tensor_slices((dict(x), y))
    scattered, settings = (
        rows.shuffle(600, seed=0).batch(64),
        {"query_column": "query", "num_trees": 1, "max_tree_depth": 6},
    )
    model = fitted(Ranker(**settings), scattered)
    assert model.evaluate(x, y, verbose=0)[1] > 0.9
    fitted(Ranker(None, 600, **settings), rows.repeat().batch(64))
    with pytest.warns(UserWarning, match="are not adjacent"):
        model.evaluate(scattered, verbose=0)
    with pytest.warns(UserWarning, match="are not adjacent"):
        fitted(Ranker(None, 600, **settings), scattered)


def on_workers(job, values, edges):
    """What `job(team, shard)` gives on each of several workers."""
    shards = np.split(values, edges)
    board, barrier = [None] * len(shards), threading.Barrier(len(shards))
    with ThreadPoolExecutor(len(shards)) as pool:
        return list(
            pool.map(lambda r: job(Threads(r, board, barrier), shards[r]), range(len(shards)))
        )


@pytest.mark.parametrize("edges", [[], [0, 120], [100, 101]])
def test_copies_are_numbered_across_workers(edges, monkeypatch):
    monkeypatch.setattr(copies, "_MOST_GATHERED_KEYS", 16)
    keys = np.random.default_rng(0).integers(0, 60, 300).astype(np.uint64)
    found = on_workers(lambda t, own: copies.copy_numbers(copies.mixed(own, 0), t), keys, edges)
    assert np.concatenate(found).tolist() == [sum(keys[:i] == keys[i]) for i in range(300)]


def test_every_worker_gets_cuts_for_the_values_that_the_sample_missed(monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 1024)
    x = np.zeros((40_000, 3))
    x[[5, 39_000], 0], x[30_000, 1], x[:, 2] = (1, 2), np.nan, np.arange(40_000)

    def cuts(team, own):
        table = read_table(own)
        schema = infer_schema(table, None, None, True)
        sketches = binning.sketch_whole(EncodedTable(schema, table), None, LearnerConfig(), team)
        return sketches.cuts(255).by_feature()

    alone = cuts(Team(), x)
    np.testing.assert_allclose(alone[0], [0.5, 1.5], rtol=1e-6)
    assert alone[1].tolist() == [np.inf]
    for found in on_workers(cuts, x, [0, 25_000]):
        np.testing.assert_equal(found, alone)
