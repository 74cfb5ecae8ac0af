"""Files from other releases of XGBoost and LightGBM. `recording.py` says how each was made."""

import json

import keras
import numpy as np
import pytest
from recording import CASES, RECORDED, new_rows, table
from runtimes import exported
from support import QuantileRegressor, fitted

import tf_boosted as tfbt

QUANTILES = RECORDED / "xgboost-3.4.1/quantiles.ubj"


def assert_recorded(found, path):
    expected = json.loads((path.parent / "predictions.json").read_text())[path.name]
    np.testing.assert_allclose(found, np.reshape(expected, (len(found), -1)), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in CASES for name in CASES[release]]
)
def test_a_recorded_model_predicts_what_its_release_did(release, name):
    path, rows = RECORDED / release / name, new_rows(CASES[release][name][0])
    model = (tfbt.from_xgboost if release.startswith("xgboost") else tfbt.from_lightgbm)(path)
    assert_recorded(model.predict(rows), path)
    explanation = model.explain(rows)
    logits = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(logits.ravel(), model.predict_logits(rows).ravel(), atol=1e-5)


def test_quantiles_that_xgboost_sorts_stay_sorted(tmp_path):
    tfbt.from_xgboost(QUANTILES).save(tmp_path / "model.keras")
    model, rows = keras.saving.load_model(tmp_path / "model.keras"), new_rows("numbers")
    assert isinstance(model, QuantileRegressor)
    assert (np.diff(model.predict_logits(rows)) < -1e-3).any()
    for format in ("tf_saved_model", "litert", "onnx", "json"):
        assert_recorded(exported(model, format, tmp_path)(rows)["predictions"], QUANTILES)
    grid, means = model.partial_dependence(rows, "b", num_points=5)
    expected = [model.predict(rows.assign(b=value)).mean(axis=0) for value in grid]
    np.testing.assert_allclose(means, expected, atol=1e-5)
    model.num_trees = 6
    assert (np.diff(fitted(model, *table("numbers")).predict(rows)) >= 0).all()


def test_names_that_an_earlier_xgboost_garbled_are_not_trusted(tmp_path):
    """XGBoost 3.4 keeps such a model's offsets, which count characters, when it saves it again."""
    source = RECORDED / "xgboost-3.4.1/categories.json"
    content = source.read_bytes().replace(b'"offsets":[0,3,7,13]', b'"offsets":[0,2,6,8]')
    (tmp_path / "model.json").write_bytes(content)
    with pytest.warns(tfbt.BoostedTreesWarning, match="'kind_0' has categories that are not ASCII"):
        model = tfbt.from_xgboost(tmp_path / "model.json")
    rows = new_rows("odd")
    assert_recorded(model.predict(rows.assign(kind_0=rows["kind_0"].cat.codes)), source)


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("lightgbm-2.1.2/binary.txt", b"feature importances:", b"", "cut short"),
        ("lightgbm-2.0.11/zeros.txt", b"feature importances:", b"", "cut short"),
        ("lightgbm-2.0.4/regression.txt", b"decision_type=0 0", b"decision_type=1 0", "2.0.5"),
    ],
)
def test_an_early_lightgbm_file_that_cannot_be_read_is_refused(path, old, new, message, tmp_path):
    (tmp_path / "model.txt").write_bytes((RECORDED / path).read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=message):
        tfbt.from_lightgbm(tmp_path / "model.txt")
