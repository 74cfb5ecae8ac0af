"""Light categories, rare values, first-seen gaps, and rows that are copies of each other."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score
from support import PLAIN, Classifier, Ranker, Regressor, assert_same_bytes, fitted, numeric

from tf_boosted.training.dataset import binning


def coin(rng, logits):
    return (rng.random(len(logits)) < 1 / (1 + np.exp(-np.asarray(logits)))).astype(int)


def named(codes):
    return np.array([f"c{code}" for code in codes], object)


@pytest.mark.parametrize("count", [9, 12, 47, 100])
@pytest.mark.parametrize("layer_size", [None, 4000], ids=["memory", "stream"])
def test_light_categories_that_decide_the_label_are_learned(count, layer_size):
    codes = np.repeat(np.arange(count), 20)
    x, y = {"c": named(codes)}, codes % 2 * (codes > 1)
    model = Classifier(None, layer_size, num_trees=12, max_tree_depth=2, learning_rate=0.3)
    assert (fitted(model, x, y).predict_classes(x) == y).all()


@pytest.mark.parametrize("common", [0, 0.5], ids=["all light", "beside a heavy one"])
def test_light_categories_win_over_noise_where_the_label_is_rare(common):
    rng = np.random.default_rng(0)
    codes = np.where(rng.random(14_000) < common, 0, rng.integers(1, 31, 14_000))
    logits = -3.7 + np.r_[0, 1.2 * rng.standard_normal(30)][codes]
    x = pd.DataFrame(rng.standard_normal((14_000, 3)), columns=list("abc"))
    x, y = x.assign(state=named(codes)), coin(rng, logits)
    found = fitted(Classifier(num_trees=40), x[:4000], y[:4000]).predict(x[4000:])
    assert roc_auc_score(y[4000:], found) > roc_auc_score(y[4000:], logits[4000:]) - 0.05


def test_light_categories_that_say_nothing_do_little_harm():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.standard_normal(6600), "c": named(rng.integers(0, 40, 6600))})
    y = coin(rng, x.a)
    losses = [
        fitted(Classifier(num_trees=40), x[names][:600], y[:600]).evaluate(x, y, verbose=0)
        for names in (["a", "c"], ["a"])
    ]
    assert losses[0] < 1.02 * losses[1]


@pytest.mark.parametrize("method", ["uniform", "gradient"])
@pytest.mark.parametrize("layer_size", [None, 20_000], ids=["memory", "stream"])
def test_sampling_keeps_each_rate_among_repeated_rows(method, layer_size):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 3, (20_000, 1))
    y = rng.random(20_000) < 0.05 + 0.03 * x[:, 0]
    options = {"subsample": 0.5, "sampling_method": method, "max_tree_depth": 2}
    model = fitted(
        Classifier(None, layer_size, num_trees=30, learning_rate=0.15, **options), x, y, 5000
    )
    rates = [y[x[:, 0] == value].mean() for value in range(3)]
    np.testing.assert_allclose(model.predict(np.arange(3))[:, 0], rates, atol=0.004)


def test_the_sample_of_repeated_rows_does_not_depend_on_their_order():
    x, y = numeric(3000)
    x, y, weights = np.sign(x), np.sign(y), 1 + np.arange(3000) % 3
    first, second = (
        fitted(Regressor(num_trees=5, subsample=0.5), x[rows], y[rows], sample_weight=weights[rows])
        for rows in (slice(None), np.random.default_rng(0).permutation(3000))
    )
    assert_same_bytes(first, second)


def test_nor_on_the_order_of_queries_that_share_items():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"f": rng.integers(0, 4, 1200), "q": np.arange(1200) // 6})
    y = (x.f.to_numpy() + rng.integers(0, 3, 1200)) // 2
    first, second = (
        fitted(Ranker(query_column="q", num_trees=3, subsample=0.5), x.iloc[rows], y[rows])
        for rows in (slice(None), np.arange(1200).reshape(-1, 6)[::-1].ravel())
    )
    assert_same_bytes(first, second)


def with_useless_id(rng, rows, ids):
    x = pd.DataFrame(rng.standard_normal((rows, 3)), columns=list("abc"))
    return x.assign(id=named(rng.integers(0, ids, rows))), coin(rng, 1.5 * x.a - x.b - 2.5)


@pytest.mark.parametrize("ids", [800, 3000])
@pytest.mark.parametrize("how", ["thrice", "bootstrap", "oversampled", "class_weight"])
def test_target_statistics_leak_no_label_through_copies_or_weights(how, ids):
    rng = np.random.default_rng(2)
    (x, y), (new_x, new_y) = with_useless_id(rng, 2000, ids), with_useless_id(rng, 5000, ids)
    rows = {
        "thrice": np.tile(np.arange(2000), 3),
        "bootstrap": rng.integers(0, 2000, 6000),
        "oversampled": np.r_[:2000, rng.choice(np.flatnonzero(y), 1400)],
        "class_weight": np.arange(2000),
    }[how]
    weights = {0: 1, 1: 6} if how == "class_weight" else None
    with_id, without = (
        fitted(Classifier(num_trees=40), x[names].iloc[rows], y[rows], class_weight=weights)
        for names in (list(x), list("abc"))
    )
    areas = [roc_auc_score(new_y, model.predict(new_x)) for model in (with_id, without)]
    assert areas[0] > areas[1] - 0.015


@pytest.mark.parametrize("case", ["noisy labels", "a town and its region", "two crossed columns"])
def test_rows_that_only_happen_to_agree_are_no_copies(case):
    rng = np.random.default_rng(0)
    towns, shops = rng.integers(0, 400, 12_000), rng.integers(0, 3, 12_000)
    is_crossed = case == "two crossed columns"
    x = {"town": named(towns), "other": named(shops if is_crossed else towns % 5)}
    truth = rng.integers(0, 2, (400, 3))[towns, shops * is_crossed]
    y = truth ^ (rng.random(12_000) < 0.1 * (case == "noisy labels"))
    assert (fitted(Classifier(num_trees=40), x, y).predict_classes(x) == truth).mean() > 0.95


@pytest.mark.parametrize("form", ["dense", "frame", "sparse", "stream"])
def test_values_that_the_sample_for_cuts_misses_are_learned(form, monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 1024)
    rng = np.random.default_rng(27)
    rare = np.zeros((6, 6))
    rare[:, 4], rare[:, 5] = 7, np.nan
    usual = rare[0].copy()
    np.fill_diagonal(rare, [1, -1, 0.37, np.nan, 0, 3])
    x, y = np.tile(usual, (60_000, 1)), rng.standard_normal(60_000) / 10
    rows = rng.choice(60_000, 12, replace=False)
    x[rows], y[rows] = np.tile(rare, (2, 1)), 1000
    convert = {"frame": pd.DataFrame, "sparse": scipy.sparse.csr_matrix}.get(form, np.asarray)
    options = {"num_trees": 4, "learning_rate": 0.7, "max_tree_depth": 6, **PLAIN}
    model = Regressor(None, 60_000 if form == "stream" else None, **options)
    assert fitted(model, convert(x), y, 60_000).predict(convert(rare)).min() > 800


@pytest.mark.parametrize("kind", ["normal", "oblivious"])
@pytest.mark.parametrize("share", [0.2, 0.8])
def test_a_first_missing_number_follows_the_heavier_child(kind, share):
    x = np.arange(100.0)
    model = Regressor(num_trees=1, max_tree_depth=1, weak_learner_type=kind)
    missing, middle = fitted(model, x, 3.0 * (x < 100 * share)).predict([np.nan, 50])
    assert missing == middle


def test_heavier_means_by_weight_and_seen_gaps_keep_their_side():
    x, stump = np.arange(100.0), {"num_trees": 1, "max_tree_depth": 1}
    y = 3.0 * (x < 20)
    weighted = fitted(Regressor(**stump), x, y, sample_weight=1 + 9 * (x < 20))
    with_gaps = fitted(Regressor(**stump), np.where(x < 3, np.nan, x), y)
    for model in (weighted, with_gaps):
        missing, low = model.predict([np.nan, 10])
        assert missing == low


def test_an_unseen_category_follows_a_heavy_one_among_many_light_ones():
    codes = np.r_[np.zeros(300, int), np.arange(1, 31)]
    model = fitted(Regressor(num_trees=1, max_tree_depth=1), {"c": named(codes)}, 3.0 * (codes > 0))
    unseen, heavy = model.predict({"c": ["new", "c0"]})
    assert unseen == heavy


def test_a_stream_takes_as_many_categories_as_are_promised():
    ids = named(np.repeat(np.arange(65_533), 2))
    y = np.random.default_rng(0).random(len(ids))
    model = fitted(
        Regressor(None, len(ids), num_trees=1, max_tree_depth=1), {"id": ids}, y, len(ids)
    )
    assert model.num_rounds == 1
    assert model._as_trained().schema.num_categories.tolist() == [65_533]
