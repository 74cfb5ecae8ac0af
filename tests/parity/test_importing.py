"""Imported models against the libraries that trained them."""

import json
import pickle
import sys

import keras
import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
import xgboost as xgb
from native import readers
from runtimes import exported
from support import Classifier, Ranker, fitted, mixed, numeric, three_classes

import tf_boosted as tfbt

X, TARGET = numeric(300)
X[::7, 1] = np.nan
X[::5, 2] = 0
NEW = numeric(200, seed=1)[0].astype(np.float64)
NEW[np.random.default_rng(0).random(NEW.shape) < 0.15] = np.nan
NEW[np.random.default_rng(1).random(NEW.shape) < 0.15] = 0
POSITIVE, BINARY, CLASSES = np.exp(TARGET / 3), (TARGET > 0.5) * 1, three_classes(TARGET)
PAIR = np.column_stack([TARGET, X[:, 3]])
GROUPS = [10] * 30
XGBOOST_RELEASE = tuple(map(int, xgb.__version__.split(".")[:2]))


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, np.reshape(theirs, (len(ours), -1)), rtol=1e-5, atol=1e-5)


def xgboost_of(parameters, y=TARGET, x=X, rounds=4, **data):
    parameters = {"nthread": 1, "max_depth": 4, **parameters}
    return xgb.train(parameters, xgb.DMatrix(x, y, enable_categorical=True, **data), rounds)


def lightgbm_of(parameters, y=TARGET, x=X, rounds=4, **data):
    small = {"min_data_in_leaf": 5, "min_data_per_group": 5, "cat_smooth": 1, "num_leaves": 12}
    parameters = {"num_threads": 1, "verbose": -1, **small, **parameters}
    return lgb.train(parameters, lgb.Dataset(x, y, **data), rounds)


def traced(model, x):
    return tf.function(model)(tf.nest.map_structure(tf.constant, x)).numpy()


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def assert_trains_on(model, x, y):
    rounds, before, loss = model.num_rounds, model.predict(x), model.evaluate(x, y, verbose=0)
    model.num_trees = rounds + 2
    fitted(model, x, y)
    assert model.num_rounds == rounds + 2
    assert model.evaluate(x, y, verbose=0) < loss
    np.testing.assert_array_equal(model.predict(x, num_trees=rounds), before)


def categorical_frame(seed=0):
    frame, target = mixed(300, seed)
    frame["city"] = frame["city"].replace("Köln", "Bonn").astype("category")
    frame["count"] = (frame["count"] * 10 - 20).astype("category")
    return frame, target


XGBOOST = [
    ({"objective": "reg:squarederror", "base_score": 3.5}, TARGET),
    ({"objective": "reg:absoluteerror"}, TARGET),
    ({"objective": "reg:squaredlogerror"}, POSITIVE),
    ({"objective": "reg:pseudohubererror", "huber_slope": 3}, TARGET),
    ({"objective": "reg:quantileerror", "quantile_alpha": 0.3}, TARGET),
    ({"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}, TARGET),
    ({"objective": "reg:gamma"}, POSITIVE),
    ({"objective": "reg:tweedie", "tweedie_variance_power": 1.2}, POSITIVE),
    ({"objective": "count:poisson"}, POSITIVE),
    ({"objective": "reg:logistic"}, POSITIVE / (1 + POSITIVE)),
    ({"objective": "binary:logistic"}, BINARY),
    ({"objective": "binary:logistic"}, (PAIR > 0.5) * 1),
    ({"objective": "binary:logitraw"}, BINARY),
    ({"objective": "multi:softprob", "num_class": 2}, BINARY),
    ({"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}, CLASSES),
    (
        {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
        CLASSES,
    ),
    ({}, PAIR),
    ({"multi_strategy": "multi_output_tree"}, PAIR),
    ({"booster": "dart", "rate_drop": 0.5}, TARGET),
    ({"tree_method": "exact", "gamma": 30, "max_depth": 6}, TARGET),
    ({"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40}, TARGET),
]
LIGHTGBM = [
    ({"objective": "regression"}, TARGET),
    ({"objective": "regression_l1"}, TARGET),
    ({"objective": "mape"}, POSITIVE),
    ({"objective": "huber"}, TARGET),
    ({"objective": "fair"}, TARGET),
    ({"objective": "quantile", "alpha": 0.2}, TARGET),
    ({"objective": "poisson"}, POSITIVE),
    ({"objective": "gamma"}, POSITIVE),
    ({"objective": "tweedie"}, POSITIVE),
    ({"objective": "binary", "sigmoid": 0.7}, BINARY),
    ({"objective": "cross_entropy"}, POSITIVE / (1 + POSITIVE)),
    ({"objective": "multiclass", "num_class": 3}, CLASSES),
    ({"objective": "multiclassova", "num_class": 3, "sigmoid": 2}, CLASSES),
    ({"objective": lambda scores, data: (scores - TARGET, np.ones(len(X)))}, TARGET),
    ({"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}, TARGET),
    ({"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1, "objective": "binary"}, BINARY),
    ({"zero_as_missing": True}, TARGET),
    ({"use_missing": False}, TARGET),
    ({"min_gain_to_split": 1e9}, TARGET),
]


@pytest.mark.parametrize(("parameters", "y"), XGBOOST)
def test_xgboost_models_predict_alike(parameters, y, tmp_path):
    booster = xgboost_of(parameters, y)
    expected = booster.predict(xgb.DMatrix(NEW))
    booster.save_model(tmp_path / "model.ubj")
    for source in (booster, tmp_path / "model.ubj"):
        model = tfbt.from_xgboost(source)
        assert_close(model.predict(NEW), expected)
    early = booster.predict(xgb.DMatrix(NEW), iteration_range=(0, 2))
    assert_close(model.predict(NEW, num_trees=2), early)


@pytest.mark.skipif(XGBOOST_RELEASE >= (3, 4), reason="It sorts them.")
def test_quantiles_that_xgboost_lets_cross_stay_as_they_are():
    booster = xgboost_of({"objective": "reg:quantileerror", "quantile_alpha": [0.5, 0.45, 0.55]})
    assert_close(tfbt.from_xgboost(booster).predict(NEW), booster.inplace_predict(NEW))


@pytest.mark.parametrize(("parameters", "y"), LIGHTGBM)
def test_lightgbm_models_predict_alike(parameters, y, tmp_path):
    booster = lightgbm_of(parameters, y)
    booster.save_model(tmp_path / "model.txt")
    model = tfbt.from_lightgbm(str(tmp_path / "model.txt"))
    assert_close(model.predict(NEW), booster.predict(NEW))


@pytest.mark.parametrize("case", [0, 5, 6, 12, 14, 17])
def test_an_imported_model_saves_and_trains_on(case, tmp_path):
    parameters, y = XGBOOST[case]
    model = tfbt.from_xgboost(xgboost_of(parameters, y), learning_rate=0.1, subsample=1.0)
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW))
    assert_trains_on(loaded, X, y)


def test_rankers_score_alike_and_train_on():
    booster = xgboost_of({"objective": "rank:ndcg"}, CLASSES, group=GROUPS)
    assert_close(tfbt.from_xgboost(booster).predict(NEW), booster.inplace_predict(NEW))
    booster = lightgbm_of({"objective": "lambdarank"}, CLASSES, group=GROUPS)
    model = tfbt.from_lightgbm(booster, query_column="search")
    assert isinstance(model, Ranker)
    assert_close(model.predict(NEW), booster.predict(NEW))
    frame = pd.DataFrame(X).assign(search=np.repeat(np.arange(30), 10))
    assert_trains_on(model, frame, CLASSES)


def rows_around(thresholds):
    """Each column takes every threshold, its float32 neighbours, and the ties between them."""
    single = np.array([*thresholds, 0, 1e-35, -1e-35], np.float32)
    below, above = (np.nextafter(single, np.float32(end)) for end in (-np.inf, np.inf))
    values = np.concatenate([thresholds, single, below, above, (single.astype(float) + below) / 2])
    values = np.concatenate([values, np.nextafter(values, -np.inf), np.nextafter(values, np.inf)])
    values = values[(np.abs(values) > 1e-37) | (values == 0)]
    rng = np.random.default_rng(0)
    return np.column_stack([rng.permutation(np.tile(values, 3)) for _ in range(X.shape[1])])


def test_values_on_and_beside_thresholds_take_the_same_branch():
    booster = xgboost_of({})
    rows = rows_around(booster.trees_to_dataframe()["Split"].dropna())
    cases = [(tfbt.from_xgboost(booster), booster.inplace_predict, rows)]
    booster = lightgbm_of({}, TARGET + 3 * (X[:, 2] == 0))
    rows = rows_around(booster.trees_to_dataframe()["threshold"].dropna().astype(float))
    rows[:20:2], rows[1:20:2] = np.inf, -np.inf
    cases.append((tfbt.from_lightgbm(booster), booster.predict, rows))
    for model, predict, rows in cases:
        assert_close(model.predict(rows), predict(rows))
        assert_close(traced(model, rows), predict(rows))
        assert_close(model.predict(rows.astype(np.float32)), predict(rows.astype(np.float32)))


@pytest.mark.parametrize("width", [6, 5000])
def test_absent_entries_mean_what_they_did(width):
    rng = np.random.default_rng(0)
    x = scipy.sparse.lil_matrix((300, width))
    x[:, [1, 3, width - 1]] = rng.standard_normal((300, 3)) * (rng.random((300, 3)) < 0.6)
    x = x.tocsr()
    y = x.sum(axis=1).A1 + 2 * (x[:, 1].toarray()[:, 0] == 0)
    booster = xgboost_of({}, y, x)
    cases = [(tfbt.from_xgboost(booster), booster.inplace_predict)]
    for flag in (False, True):
        booster = lightgbm_of({"zero_as_missing": flag}, y, x)
        cases.append((tfbt.from_lightgbm(booster), booster.predict))
    for model, predict in cases:
        assert_close(model.predict(x), predict(x))
        assert_close(model.predict(x[:20].toarray()), predict(x[:20].toarray()))
        assert_trains_on(model, x, y)


def test_pandas_categories_are_matched_by_value(tmp_path):
    frame, y = categorical_frame()
    new = categorical_frame(seed=1)[0]
    booster, other = xgboost_of({}, y, frame), lightgbm_of({}, y, frame)
    booster.save_model(tmp_path / "model.ubj")
    plain = new.astype({"city": object, "count": int})[["city", "size", "count"]]
    for model, expected in (
        (tfbt.from_xgboost(booster), booster.inplace_predict(new)),
        (tfbt.from_xgboost(tmp_path / "model.ubj"), booster.inplace_predict(new)),
        (tfbt.from_lightgbm(other), other.predict(new)),
    ):
        assert_close(model.predict(new), expected)
        assert_close(model.predict(plain), expected)
    new["city"] = new["city"].cat.rename_categories({"Lima": "Quito"})
    assert_close(model.predict(new), other.predict(new))
    assert_trains_on(model, new, categorical_frame(seed=1)[1])


@pytest.mark.parametrize("parameters", [{}, {"zero_as_missing": True}])
def test_lightgbm_columns_of_ordered_categories_and_of_codes(parameters):
    frame, y = categorical_frame()
    rng = np.random.default_rng(0)
    frame.insert(0, "flag", rng.integers(0, 2, 300))
    grades = rng.integers(-1, 4, 300)
    frame.insert(1, "grade", pd.Categorical.from_codes(grades, list("DCBA"), ordered=True))
    frame["count"] = frame["count"].cat.codes.astype(int) * 30000
    y = y + grades % 3 + frame["flag"]
    booster = lightgbm_of(parameters, y, frame, categorical_feature=["count", "city"])
    model = tfbt.from_lightgbm(booster)
    assert model.feature_importances()["grade"] > 0
    assert_close(model.predict(frame), booster.predict(frame))


def coded_rows():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(0, 9, 300), rng.integers(0, 3, 300), X[:, 0]])
    x[rng.random(x.shape) < 0.1] = np.nan
    y = np.nan_to_num(x % 3, nan=2).sum(axis=1)
    new = x.copy()
    new[:120, :2] = rng.choice([-1, -7, 9, 40, 70000, 2**25, np.nan], (120, 2))
    return x, y, new


def test_xgboost_codes_that_are_unseen_negative_or_fractional(tmp_path):
    x, y, new = coded_rows()
    new[120:160, :2] += 0.5
    new[160:170, :2] = -0.5
    booster = xgboost_of({}, y, x, feature_types=["c", "c", "q"])
    model, expected = reloaded(tfbt.from_xgboost(booster), tmp_path), booster.inplace_predict(new)
    assert_close(model.predict(new), expected)
    assert_close(model.predict(pd.DataFrame(new)), expected)
    assert_close(traced(model, new), expected)
    assert_trains_on(model, x, y)


@pytest.mark.parametrize("parameters", [{}, {"zero_as_missing": True}])
def test_lightgbm_codes_that_are_unseen_or_negative(parameters):
    x, y, new = coded_rows()
    booster = lightgbm_of(parameters, y, x, categorical_feature=[0, 1])
    model = tfbt.from_lightgbm(booster)
    for rows in (new, scipy.sparse.csr_matrix(new)):
        assert_close(model.predict(rows), booster.predict(rows))


@pytest.mark.skipif(XGBOOST_RELEASE >= (3, 4), reason="It no longer loses them.")
def test_categories_whose_names_xgboost_lost_must_come_as_codes():
    frame, y = mixed(300)
    frame["city"] = frame["city"].astype("category")
    booster = xgboost_of({}, y, frame)
    with pytest.warns(tfbt.BoostedTreesWarning, match="'city' has categories that are not ASCII"):
        model = tfbt.from_xgboost(booster)
    with pytest.raises(TypeError, match=r"'city' holds categories.*only their codes"):
        model.predict(frame)
    codes = frame.assign(city=frame["city"].cat.codes.replace(-1, np.nan))
    assert_close(model.predict(codes), booster.inplace_predict(frame))


def test_wrappers_bring_their_labels_and_missing_value():
    labels = np.array(["low", "mid", "high"])[CLASSES]
    wrapper = lgb.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1).fit(X, labels)
    model = tfbt.from_lightgbm(wrapper)
    assert isinstance(model, Classifier)
    np.testing.assert_array_equal(model.predict_classes(X), wrapper.predict(X))
    assert_trains_on(model, X, labels)

    wrapper = xgb.XGBRFClassifier(n_estimators=3, n_jobs=1, missing=-999.9)
    wrapper.fit(np.nan_to_num(X, nan=-999.9), CLASSES)
    marked = np.nan_to_num(NEW, nan=-999.9)
    assert_close(tfbt.from_xgboost(wrapper).predict(marked), wrapper.predict_proba(marked))


@pytest.mark.parametrize(
    ("objective", "y"),
    [
        ("multiclassova", np.array(["low", "mid", "high"])[CLASSES]),
        ("multiclassova", CLASSES * 10 - 10),
        ("cross_entropy", np.array(["no", "yes"])[BINARY]),
        ("cross_entropy", BINARY > 0),
    ],
)
def test_a_wrapper_keeps_its_labels_when_each_has_a_sigmoid(objective, y, tmp_path):
    wrapper = lgb.LGBMClassifier(objective=objective, n_estimators=3, verbose=-1, n_jobs=1)
    model = reloaded(tfbt.from_lightgbm(wrapper.fit(X, y)), tmp_path)
    x, expected = NEW.astype(np.float32), wrapper.predict(NEW.astype(np.float32))
    np.testing.assert_array_equal(model.predict_classes(x), expected, strict=True)
    assert exported(model, "onnx", tmp_path)(x)["classes"].tolist() == expected.tolist()
    assert_trains_on(model, X, y)


def test_one_versus_all_takes_classes_or_a_column_for_each():
    booster = lightgbm_of({"objective": "multiclassova", "num_class": 3}, CLASSES)
    first, second = (
        fitted(tfbt.from_lightgbm(booster, num_trees=6, subsample=1.0), X, y)
        for y in (CLASSES, np.eye(3)[CLASSES])
    )
    np.testing.assert_array_equal(first.predict(NEW), second.predict(NEW))
    with pytest.raises(ValueError, match="label 3, which is not among the model's classes"):
        first.evaluate(X, CLASSES + 1)


@pytest.mark.parametrize(
    ("parameters", "y"),
    [
        ({"objective": "binary:logistic"}, np.column_stack([BINARY, BINARY * 0, BINARY * 0 + 1])),
        ({"objective": "binary:logistic"}, BINARY * 0),
        ({"objective": "reg:logistic"}, BINARY * 0 + 1),
        ({"objective": "binary:logistic", "base_score": 1e-9}, BINARY),
        ({"objective": "multi:softprob", "num_class": 3}, BINARY),
        ({"objective": "count:poisson"}, np.column_stack([POSITIVE, POSITIVE * 0])),
    ],
)
def test_a_base_score_at_the_end_of_its_range(parameters, y):
    booster = xgboost_of(parameters, y)
    found, expected = tfbt.from_xgboost(booster).predict(NEW), booster.inplace_predict(NEW)
    np.testing.assert_allclose(found, expected.reshape(found.shape), rtol=1e-5)


@pytest.mark.parametrize(
    "names",
    [
        ["CORP\\users", "a\\\\u", "sales\\u2024", "ends\\"],
        ['"quoted"', "tab\tand\nline", "\x01/\b", "größe 😀"],
    ],
)
def test_xgboost_column_names_with_escapes(names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    booster = xgboost_of({}, x=frame)
    booster.save_model(tmp_path / "model.json")
    booster.save_model(tmp_path / "model.ubj")
    for source in (booster, tmp_path / "model.json", tmp_path / "model.ubj"):
        assert_close(tfbt.from_xgboost(source).predict(frame), booster.inplace_predict(frame))


def test_an_xgboost_file_that_another_program_rewrote_has_standard_escapes(tmp_path):
    frame = pd.DataFrame(X, columns=["größe", "b", "c", "d"])
    booster = xgboost_of({}, x=frame)
    (tmp_path / "model.json").write_text(json.dumps(json.loads(booster.save_raw("json"))))
    found = tfbt.from_xgboost(tmp_path / "model.json").predict(frame)
    assert_close(found, booster.inplace_predict(frame))


def test_lightgbm_column_names_with_backslashes():
    frame = pd.DataFrame(X, columns=["CORP\\users", "a\\n", "größe", "x=y"])
    booster = lightgbm_of({}, x=frame)
    assert_close(tfbt.from_lightgbm(booster).predict(frame), booster.predict(frame))


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_is_refused_with_the_remedy(protocol, tmp_path):
    for booster in (xgboost_of({}), lightgbm_of({})):
        (tmp_path / "model.pkl").write_bytes(pickle.dumps(booster, protocol))
        for importer in (tfbt.from_xgboost, tfbt.from_lightgbm):
            with pytest.raises(ValueError, match=r"Load a pickle.*save_model"):
                importer(tmp_path / "model.pkl")


def test_the_best_iteration_counts_where_the_source_counts_it(tmp_path):
    data = {"X": X[:150], "y": TARGET[:150], "eval_set": [(X[150:], TARGET[150:])]}
    wrapper = xgb.XGBRegressor(learning_rate=0.9, early_stopping_rounds=3, n_jobs=1)
    wrapper.fit(**data, verbose=False).save_model(tmp_path / "model.json")
    for source in (wrapper, tmp_path / "model.json"):
        model = tfbt.from_xgboost(source)
        assert model.num_rounds == wrapper.best_iteration + 1
        assert_close(model.predict(NEW), wrapper.predict(NEW))
    booster = wrapper.get_booster()
    assert_close(tfbt.from_xgboost(booster).predict(NEW), booster.predict(xgb.DMatrix(NEW)))

    booster = lgb.train(
        {"learning_rate": 0.9, "early_stopping_round": 3, "verbose": -1, "num_threads": 1},
        lgb.Dataset(X[:150], TARGET[:150]),
        valid_sets=[lgb.Dataset(X[150:], TARGET[150:])],
        keep_training_booster=True,
    )
    model = tfbt.from_lightgbm(booster)
    assert model.num_rounds == booster.best_iteration < booster.current_iteration()
    assert_close(model.predict(NEW), booster.predict(NEW))


def test_gains_are_kept():
    booster = xgboost_of({})
    expected = {name[1:]: gain for name, gain in booster.get_score("", "total_gain").items()}
    found = tfbt.from_xgboost(booster).feature_importances()
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    booster = lightgbm_of({})
    found = tfbt.from_lightgbm(booster).feature_importances()
    assert [found[name] for name in "0123"] == pytest.approx(
        booster.feature_importance("gain"), rel=1e-5
    )


def test_a_large_offset_loses_no_precision():
    booster = lightgbm_of({}, TARGET + 1e6)
    found = tfbt.from_lightgbm(booster, dtype="float64").predict(NEW)
    np.testing.assert_allclose(found[:, 0], booster.predict(NEW), rtol=0, atol=1e-6)


def test_what_has_no_equivalent_is_refused_by_name():
    for parameters, y, name in (
        ({"booster": "gblinear", "max_depth": None}, TARGET, "gblinear"),
        ({"objective": "binary:hinge"}, BINARY, "binary:hinge"),
    ):
        with pytest.raises(ValueError, match=f"XGBoost model cannot be imported.*{name}"):
            tfbt.from_xgboost(xgboost_of(parameters, y))
    for parameters, y, name in (
        ({"linear_tree": True}, TARGET, "linear_tree"),
        ({"reg_sqrt": True}, TARGET, "reg_sqrt"),
        ({"objective": "cross_entropy_lambda"}, BINARY, "cross_entropy_lambda"),
    ):
        with pytest.raises(ValueError, match=f"LightGBM model cannot be imported.*{name}"):
            tfbt.from_lightgbm(lightgbm_of(parameters, y))
    with pytest.raises(TypeError, match="received lightgbm"):
        tfbt.from_xgboost(lightgbm_of({}))
    with pytest.raises(ValueError, match="fit"):
        tfbt.from_lightgbm(lgb.LGBMRegressor())
    with pytest.raises(ValueError, match="sparse_absent is settled"):
        tfbt.from_xgboost(xgboost_of({}), sparse_absent="zero")


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("left_children", 0, "tree 0 has a cycle"),
        ("right_children", 10**6, "tree 0 has a child that is not among"),
        ("split_indices", 4, "split_indices in tree 0 must be below num_feature"),
        ("split_type", 1, "categories_nodes in tree 0 must list every"),
        ("split_conditions", "1", "split_conditions in tree 0 must hold numbers"),
        ("split_conditions", np.nan, "NaN threshold"),
    ],
)
def test_a_malformed_xgboost_file_is_refused(field, value, message, tmp_path):
    document = json.loads(xgboost_of({}).save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0][field][0] = value
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        tfbt.from_xgboost(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("end of trees", "", "cut short"),
        ("version=v4", "version=v5", "version in the header"),
        ("num_leaves=12", "num_leaves=2000000000", "leaf_value in tree 0 must have length"),
        ("feature_infos=", "", "lacks feature_infos"),
        ("\nTree=1", "\n", "tree_sizes"),
        ("pandas_categorical:null", "pandas_categorical:[[1, 2]]", "does not tell which"),
    ],
)
def test_a_malformed_lightgbm_file_is_refused(old, new, message, tmp_path):
    (tmp_path / "model.txt").write_text(lightgbm_of({}).model_to_string().replace(old, new))
    with pytest.raises(ValueError, match=message):
        tfbt.from_lightgbm(tmp_path / "model.txt")


def test_columns_that_lightgbm_leaves_in_doubt_are_refused():
    codes = np.random.default_rng(0).integers(0, [3, 5], (300, 2))
    frame = pd.DataFrame({"kind": codes[:, 0], "floor": pd.Categorical(codes[:, 1] * 10)})
    booster = lightgbm_of({}, codes.sum(axis=1), frame, categorical_feature=["kind"])
    with pytest.raises(ValueError, match="does not tell which columns"):
        tfbt.from_lightgbm(booster)


def test_files_need_neither_library_and_may_be_of_earlier_releases(tmp_path, monkeypatch):
    parameters = {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}
    booster, other = xgboost_of({**parameters, "base_score": 0.5}, CLASSES), lightgbm_of({})
    expected = booster.predict(xgb.DMatrix(NEW)), other.predict(NEW)
    document = json.loads(booster.save_raw("json"))
    settings = document["learner"]["learner_model_param"]
    saved = document["learner"]["gradient_booster"]["model"]
    settings["base_score"] = "5E-1"
    del saved["iteration_indptr"], saved["cats"], settings["num_target"]
    for tree in saved["trees"]:
        tree["default_left"] = [bool(flag) for flag in tree["default_left"]]
        del tree["split_type"]
    (tmp_path / "model.json").write_text(json.dumps(document, indent=1))
    (tmp_path / "model.txt").write_text(other.model_to_string(), newline="\r\n")
    monkeypatch.setitem(sys.modules, "xgboost", None)
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    model = tfbt.from_xgboost(tmp_path / "model.json")
    assert model.num_rounds == 4
    assert_close(model.predict(NEW), expected[0])
    assert_close(tfbt.from_lightgbm(tmp_path / "model.txt").predict(NEW), expected[1])


@pytest.mark.parametrize("target", readers.TARGETS)
def test_mutated_files_are_refused_or_predict(target):
    outcomes = readers.run(target, range(200))
    assert outcomes["faults"] == 0
    assert min(outcomes["accepted"], outcomes["refused"]) > 15


def test_explanations_are_those_of_the_source():
    booster, other = xgboost_of({}), lightgbm_of({})
    for model, expected in (
        (tfbt.from_xgboost(booster), booster.predict(xgb.DMatrix(NEW), pred_contribs=True)),
        (tfbt.from_lightgbm(other), other.predict(NEW, pred_contrib=True)),
    ):
        explanation = model.explain(NEW)
        assert_close(explanation.values.reshape(len(NEW), -1), expected[:, :-1])
        np.testing.assert_allclose(explanation.base_values.ravel(), expected[:, -1], atol=1e-5)


def test_compiling_metrics_keeps_the_objective(tmp_path):
    x = np.random.default_rng(0).standard_normal((200, 3))
    source = xgb.XGBRegressor(n_estimators=3, objective="reg:absoluteerror").fit(x, x[:, 0])
    tfbt.from_xgboost(source).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.compile(metrics=["mae"])
    loss, error = model.evaluate(x, x[:, 0], verbose=0)
    assert loss == pytest.approx(error, rel=1e-5)
