"""A trained model reads a wide DataFrame in one piece, and must give what its columns would."""

import numpy as np
import pandas as pd
import pytest
from support import Regressor, fitted

ROWS = 300


def wide(seed, extras=True):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((ROWS, 20))
    values[rng.random(values.shape) < 0.05] = np.nan
    columns = {f"x{i}": column for i, column in enumerate(values.T)}
    target = np.nansum(values, axis=1)
    if extras:
        own = {
            "tags": [list(rng.choice(["a", "b", "c"], n)) for n in rng.integers(0, 3, ROWS)],
            "city": rng.choice(["Oslo", "Lima", "Pune"], ROWS),
            "large": 2**60 + rng.integers(0, 4, ROWS),
            "flag": rng.random(ROWS) < 0.5,
            "count": rng.integers(0, 9, ROWS, np.int8),
            "base": rng.standard_normal(ROWS).astype(np.float32),
        }
        target += 3 * ((own["city"] == "Lima") + own["large"] % 2 + own["flag"] + own["count"] % 2)
        target += [4 * ("a" in tags) for tags in own["tags"]]
        columns = dict(sorted((columns | own).items(), key=lambda _: rng.random()))
    return pd.DataFrame(columns), target


CHANGES = {
    "none": lambda x: x,
    "reversed": lambda x: x.iloc[::-1, ::-1],
    "one row": lambda x: x[:1],
    "no rows": lambda x: x[:0],
    "extra column": lambda x: x.assign(other="text"),
    "float32": lambda x: x.astype({f"x{i}": "float32" for i in range(20)}),
    "nullable": lambda x: x.astype({"x3": "Float64"}),
    "objects": lambda x: x.astype({"x3": object}),
}


@pytest.fixture(scope="module", params=[False, True])
def trained(request):
    options = {"offset_column_name": "base", "category_statistics": True} if request.param else {}
    model = fitted(Regressor(num_trees=30, **options), *wide(0, request.param))
    return model, wide(1, request.param)[0]


@pytest.mark.parametrize("change", CHANGES)
def test_it_predicts_as_a_dict_of_its_columns_does(trained, change):
    model, frame = trained[0], CHANGES[change](trained[1])
    is_plain = change not in ("nullable", "objects")
    assert (model._as_trained().read_for_trees(frame).plain is not None) == is_plain
    for method in (model.predict, model.predict_leaf_index):
        np.testing.assert_array_equal(method(frame), method(dict(frame)))


@pytest.mark.parametrize("change", [name for name in CHANGES if name != "no rows"])
def test_it_is_explained_and_evaluated_as_a_dict_of_its_columns_is(trained, change):
    model, frame = trained[0], CHANGES[change](trained[1])
    whole, apart = model.explain(frame), model.explain(dict(frame))
    for name in ("values", "base_values", "feature_names", "_data"):
        np.testing.assert_array_equal(getattr(whole, name), getattr(apart, name))
    # Rows without a weight or a label are taken out.
    labels = np.where(np.arange(len(frame)) % 3 == 1, np.nan, 1.0)
    given = {"y": labels, "sample_weight": np.nan_to_num(labels), "verbose": 0}
    assert model.evaluate(frame, **given) == model.evaluate(dict(frame), **given)


def test_a_missing_or_repeated_column_is_still_named(trained):
    model, frame = trained
    with pytest.raises(ValueError, match="x7"):
        model.predict(frame.drop(columns="x7"))
    with pytest.raises(ValueError, match="x7"):
        model.predict(pd.concat([frame, frame["x7"]], axis=1))
