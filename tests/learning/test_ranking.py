import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics import ndcg_score
from support import Ranker, fitted, numeric

import tf_boosted as tfbt


def lists(seed=0, rows=1200):
    """Queries of 12 items. Each query shifts its grades, which a ranker has no need to learn."""
    x, y = numeric(rows, seed=seed)
    frame = pd.DataFrame(x, columns=list("abcd")).assign(query=np.arange(rows) // 12)
    return frame, np.digitize(y, [-1, 1, 3]) + frame["query"].to_numpy() % 2


def sklearn_ndcg(grades, scores, k):
    return ndcg_score(2.0 ** grades.reshape(-1, 12) - 1, scores.reshape(-1, 12), k=k)


@pytest.mark.parametrize("k", [3, None])
def test_ndcg_agrees_with_scikit_learn(k):
    frame, grades = lists()
    scores, order = frame["a"].to_numpy(), np.random.default_rng(0).permutation(len(frame))
    metric = tfbt.metrics.NDCG(k)
    metric.update_state(np.c_[grades, frame["query"]][order], scores[order])
    assert float(metric.result()) == pytest.approx(sklearn_ndcg(grades, scores, k), rel=1e-5)


@pytest.mark.parametrize("layer_size", [None, 600], ids=["memory", "streaming"])
def test_lambdamart_ranks_unseen_queries(layer_size):
    (frame, grades), (test, test_grades) = lists(), lists(seed=1)
    model = Ranker(None, layer_size, query_column="query", num_trees=80, max_tree_depth=3)
    stop = keras.callbacks.EarlyStopping("val_ndcg", patience=50, restore_best_weights=True)
    fitted(model, frame, grades, validation_data=(test, test_grades), callbacks=[stop])
    found = sklearn_ndcg(test_grades, model.predict(test.drop(columns="query")), 10)
    assert found > 0.97 > sklearn_ndcg(test_grades, test["a"].to_numpy(), 10)
    assert max(model.history.history["val_ndcg"]) == pytest.approx(found, abs=0.005)
    assert "query" not in model.feature_importances()


def test_the_rows_of_a_query_need_not_be_adjacent():
    frame, grades = lists()
    order = np.argsort(np.arange(len(frame)) % 12, kind="stable")
    tidy = fitted(Ranker(query_column="query", num_trees=3), frame, grades)
    scattered = frame.iloc[order].assign(query=lambda f: "q" + f["query"].astype(str))
    model = fitted(Ranker(query_column="query", num_trees=3), scattered, grades[order])
    np.testing.assert_array_equal(model.predict(frame), tidy.predict(frame))


@pytest.mark.parametrize("layer_size", [None, 600], ids=["memory", "streaming"])
def test_pairs_with_any_keys_and_shared_columns(layer_size):
    (first, first_worth), (second, second_worth) = numeric(600), numeric(600, seed=1)
    sign = np.where(np.arange(600) % 4, 1.0, -1.0)  # A quarter of the users want the opposite.
    labels = np.where(sign * (first_worth - second_worth) > 0, "left", "right")
    model = Ranker(
        None,
        layer_size,
        ranking_model_pair_keys=("left.item", "right"),
        label_keys=["right", "left"],
        num_trees=40,
    )
    model.compile(metrics=["accuracy"])
    x = {"left.item.x": first, "right.x": second, "taste": sign}
    _, accuracy = fitted(model, x, labels).evaluate(x, labels, verbose=0)
    scores = [model.predict({"x": items, "taste": sign})[:, 0] for items in (first, second)]
    assert accuracy == pytest.approx(((scores[0] > scores[1]) == (labels == "left")).mean())
    assert accuracy > 0.9


def test_a_ranker_predicts_scores_not_probabilities():
    x = {"a.v": np.arange(40.0) % 2, "b.v": 1 - np.arange(40.0) % 2}
    model = fitted(Ranker(ranking_model_pair_keys=["a", "b"], num_trees=20), x, x["a.v"])
    low, high = model.predict({"v": [0.0, 1.0]})[:, 0]
    assert low == pytest.approx(-high)
    assert high > 0.5


def test_missing_ranking_columns_are_named():
    frame, grades = lists()
    with pytest.raises(ValueError, match="lacks 'qid'"):
        fitted(Ranker(query_column="qid"), frame, grades)
    with pytest.raises(ValueError, match=r"'a.<name>' and 'b.<name>'"):
        fitted(Ranker(ranking_model_pair_keys=["a", "b"]), frame, grades > 1)


def test_batches_that_cut_through_queries_change_no_score():
    frame, grades = lists()
    model = fitted(Ranker(query_column="query", num_trees=3), frame, grades)
    dataset = tf.data.Dataset.from_tensor_slices((dict(frame), grades)).batch(100)
    expected = model.evaluate(frame, grades, verbose=0)
    assert model.evaluate(dataset, verbose=0) == pytest.approx(expected, rel=1e-5)
