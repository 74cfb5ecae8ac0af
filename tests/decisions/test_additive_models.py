"""An additive model's shapes are a scorecard: looking rows up in them gives its logits."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from support import Classifier, Regressor, fitted, mixed, summary_of, three_classes

FRAME, TARGET = mixed(1500)
ADDITIVE = {
    "interaction_constraints": [],
    "num_trees": 40,
    "learning_rate": 0.3,
    "dtype": "float64",
}


def looked_up(table, values):
    effects = table.filter(like="effect").to_numpy()
    if "value" in table:
        places = pd.Index(table["value"][:-1]).get_indexer(values)
    else:
        places = np.where(pd.isna(values), -1, np.searchsorted(table["up_to"][:-1], values))
        assert list(table["above"][1:-1]) == list(table["up_to"][:-2])
    return effects[places]


@pytest.mark.parametrize(
    ("kind", "y", "settings"),
    [
        (Regressor, TARGET, {"category_statistics": True}),
        (Regressor, TARGET, {"preset": "accurate"}),
        (Classifier, three_classes(TARGET), {}),
    ],
)
def test_the_tables_give_the_logits(kind, y, settings):
    model = fitted(kind(**ADDITIVE, **settings), FRAME, y)
    model.calibrate(FRAME, y)
    x = mixed(300, seed=1)[0].replace("Oslo", "Bern")
    effects = [looked_up(model.column_shape(name), x[name]) for name in x]
    explained = model.explain(x, interactions=True)
    np.testing.assert_allclose(np.stack(effects, axis=1), explained.values, atol=1e-10)
    total = sum(effects) + explained.base_values
    np.testing.assert_allclose(total, model.predict_logits(x), atol=1e-10)
    assert not np.triu(explained.interaction_values[..., 0], 1).any()


def test_dates_and_sparse_numbers_have_shapes():
    rng = np.random.default_rng(0)
    days = pd.Series(pd.to_datetime("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, 1500), "D"))
    sparse = scipy.sparse.random(1500, 2, 0.5, format="csr", random_state=0)
    x, amounts = {"day": days, "s": sparse, "tags": [["a"], []] * 750}, sparse.toarray()[:, 1]
    y = 2 * (days.dt.day_of_week > 4) + days.dt.month + 3 * amounts + rng.normal(0, 0.1, 1500)
    for calendar in (False, True):
        model = fitted(Regressor(**ADDITIVE, calendar_parts=calendar), x, y)
        values = model.explain(x).values
        table = model.column_shape("day", x if calendar else None)
        dates = days if calendar else days.to_numpy("datetime64[ns]")
        if calendar:
            np.testing.assert_allclose(looked_up(table, dates), values[:, 0])
        else:
            places = np.searchsorted(table["up_to"][:-2].to_numpy(), dates)
            np.testing.assert_allclose(table["effect"].to_numpy()[places], values[:, 0, 0])
        np.testing.assert_allclose(looked_up(model.column_shape("s_1"), amounts), values[:, 2])
        assert model.plot_column_shape("day", x if calendar else None).get_xlabel() == "day"
    with pytest.raises(ValueError, match="Pass x"):
        model.column_shape("day")
    with pytest.raises(TypeError, match="has no shape"):
        model.column_shape("tags")


def test_the_defaults_give_small_trees_and_a_true_shape():
    model = fitted(Regressor(interaction_constraints=[]), FRAME, TARGET)
    assert "max_leaves=3" in summary_of(model)
    sizes = np.linspace(-1.5, 1.5, 50)
    table = model.column_shape("size")
    assert np.std(looked_up(table, sizes)[:, 0] - sizes) < 0.2 / 3  # A row's noise is 0.2.
    steps, missing = model.plot_column_shape("size").lines
    np.testing.assert_array_equal(
        steps.get_ydata()[1:], table["effect"][: len(steps.get_ydata()) - 1]
    )
    assert missing.get_ydata()[0] == table["effect"].iloc[-1]
    names = [label.get_text() for label in model.plot_column_shape("city").get_yticklabels()]
    assert set(names[:2]) == {"Lima", "Köln"}


def test_other_models_have_no_shapes():
    model = fitted(Regressor(num_trees=5), FRAME, TARGET)
    with pytest.raises(ValueError, match=r"interaction_constraints=\[\]"):
        model.column_shape("size")
    with pytest.raises(ValueError, match="Did you mean 'size'"):
        model.column_shape("sise")
